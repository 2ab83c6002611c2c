"""What `test-gpu` needs, checked before anything is downloaded."""

import psutil

from vllm_series.pins.pin import CudaCMake, CudaWheel, Pin
from vllm_series.runtime import gpu
from vllm_series.system import cache, files, hints
from vllm_series.system.errors import UsageError

UPSTREAM_ACCURACY = {"task": "gsm8k", "model": "Qwen/Qwen2-1.5B-Instruct"}

_GPU_GIB = 14
_MEMORY_GIB = 12
_DISK_GIB = 25


def require_gpu(pin: Pin, backend_name: str) -> None:
    backend = pin.backend(backend_name)
    if not isinstance(backend, CudaWheel | CudaCMake):
        return
    instead = f"{hints.command('check', backend='cpu')} runs the same tests on the CPU."
    cards = gpu.find()
    if not cards:
        raise UsageError("there is no NVIDIA GPU with a working driver here", instead)
    card, memory = cards[0], psutil.virtual_memory().available / files.GIB
    for found, needed, what in (
        (int(card.driver.partition(".")[0]), backend.min_driver, "NVIDIA driver version"),
        (float(card.capability), backend.min_capability, f"compute capability of {card.name}"),
        (card.free_gib, _GPU_GIB, f"free memory of {card.name}, in GiB,"),
        (memory, _MEMORY_GIB, "free system memory, in GiB,"),
    ):
        if found < needed:
            raise UsageError(f"the {what} is {found:.4g}, and {needed:g} is needed", instead)
    files.require_disk(cache.root(), _DISK_GIB, "The GPU run")
