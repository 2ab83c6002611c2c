"""A vLLM plugin with which a CPU multiplies matrices as a card does, for rehearsals.

A card adds in float32, rounds the sum to 16 bits, and splits the sum in a way that depends on the
size of the batch. So its results change with the batch. A CPU's own 16-bit code may give the same
bits in every batch, which would hide that noise, and it is several times slower.

From Ampere on, Triton also rounds the factors of a float32 product to TF32, unless told not to.

It runs in vLLM's own environment, so it can import nothing of the harness.
"""

from __future__ import annotations

import os

import torch

_plain_linear = torch.nn.functional.linear


def _as_tf32(values: torch.Tensor) -> torch.Tensor:
    """Keep 10 of the 23 bits after the point."""
    return (values.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


def _linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    if torch.compiler.is_compiling():  # The compiler cannot follow what is kept below.
        return _plain_linear(input, weight, bias)
    uses_tf32 = weight.dtype == torch.float32 and os.environ.get("TRITON_F32_DEFAULT") != "ieee"
    if not weight.is_cpu or not (uses_tf32 or weight.dtype in (torch.bfloat16, torch.float16)):
        return _plain_linear(input, weight, bias)
    if not hasattr(weight, "as_float32"):
        weight.as_float32 = weight.detach().t().float().contiguous()
    rows = input.reshape(-1, input.shape[-1]).float()
    if uses_tf32:
        rows = _as_tf32(rows)
    split = rows.shape[1] * (1 + len(rows) % 7) // 8
    total = rows[:, :split] @ weight.as_float32[:split]
    total += rows[:, split:] @ weight.as_float32[split:]
    if bias is not None:
        total += bias
    return total.to(input.dtype).reshape(*input.shape[:-1], len(weight))


def install() -> None:
    torch.nn.functional.linear = _linear
