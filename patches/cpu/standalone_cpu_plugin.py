"""Entry points of the CPU backend. This must not import vllm.platforms, which is calling it."""

from typing import Any


def platform() -> str:
    return "vllm.platforms.standalone_cpu.StandaloneCpuPlatform"


def keep_seeds() -> None:
    """Sample a batch in which only some requests have a seed as other platforms do.

    The x86 sampler drops those seeds, so a reply would depend on what else is running.
    """
    from vllm.v1.sample.ops.topk_topp_sampler import TopKTopPSampler as Sampler

    if (own := Sampler.forward_cpu).__name__ == "forward_cpu":

        def forward(self: Any, logits: Any, generators: Any, *args: Any, **kwargs: Any) -> Any:
            way = Sampler.forward_native if 0 < len(generators) < len(logits) else own
            return way(self, logits, generators, *args, **kwargs)

        Sampler.forward_cpu = forward


def mend_slot_mapping() -> None:
    """Upstream took `block_size` from this Triton kernel, and not from its twin for a CPU."""
    from vllm.utils import cpu_triton_utils

    if (own := cpu_triton_utils._compute_slot_mapping_kernel_impl).__name__ != "mended":

        def mended(*args: Any) -> None:
            *first, slot_mapping, block_size = args[:8]
            own(*first, block_size, slot_mapping)

        cpu_triton_utils._compute_slot_mapping_kernel_impl = mended
