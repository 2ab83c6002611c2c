"""vLLM's CPU platform with the one function of IPEX that its prefill calls."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import torch
from vllm.platforms.cpu import CpuPlatform


class PagedAttention:
    @staticmethod
    def flash_attn_varlen_func(*args: Any) -> None:
        """Attend from each prompt's new tokens to all of its tokens in vLLM's own paged cache."""
        output, query, keys, values, query_starts, starts, _, _, scale, _, tables, alibi = args
        if alibi is not None:
            raise NotImplementedError("this CPU build has no ALiBi, which needs IPEX")
        heads, size = values.shape[1:3]
        for index, table in enumerate(tables.long()):
            first, last = map(int, query_starts[index : index + 2])
            length = int(starts[index + 1] - starts[index])
            blocks = table[: -(-length // values.shape[-1])]
            key = keys[blocks].permute(1, 0, 3, 2, 4).reshape(heads, -1, size)[:, :length]
            value = values[blocks].permute(1, 0, 3, 2).reshape(heads, -1, size)[:, :length]
            mask = torch.ones(last - first, length, dtype=torch.bool).tril(length - last + first)
            output[first:last] = torch.nn.functional.scaled_dot_product_attention(
                query[first:last].transpose(0, 1), key, value, mask, scale=scale, enable_gqa=True
            ).transpose(0, 1)


class StandaloneCpuPlatform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        backend: str = super().get_attn_backend_cls(*args, **kwargs)
        # Imported first, it finds no IPEX, and so keeps vLLM's own kernels for all else.
        importlib.import_module(backend.rpartition(".")[0])
        name, inner = "intel_extension_for_pytorch.llm.modules", {"PagedAttention": PagedAttention}
        while name:
            module = sys.modules.setdefault(name, module_from_spec(ModuleSpec(name, None)))
            vars(module).update(inner)
            name, _, last = name.rpartition(".")
            inner = {last: module}  # type: ignore[dict-item]
        return backend
