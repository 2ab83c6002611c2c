"""What `test-gpu` needs, checked before anything is downloaded."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import psutil

from vllm_series.build import backends, gpu, models
from vllm_series.build.gpu import Gpu
from vllm_series.pins.pin import Cuda, Needs, Pin
from vllm_series.system import cache, files, hints, process
from vllm_series.system.errors import UsageError

# What the live tests and the gate need. Each of upstream's tests has its own needs in the pin.
_GPU_GIB = 14
_MEMORY_GIB = 12
_KERNELS_GIB = 5


def _unmet(needs: Needs, card: Gpu) -> str:
    wanted = max(needs.gpu_gib, needs.gpu_share * card.total_gib if needs.gpu_share else 0)
    if card.free_gib < wanted:
        return f"needs {wanted:.0f} GiB of free GPU memory, and {card.name} has {card.free_gib:.0f}"
    if float(card.capability) < needs.min_capability:
        return f"needs capability {needs.min_capability}, and {card.name} has {card.capability}"
    if needs.gated and not models.has_token():
        return f"needs the gated model {needs.gated[0]}, and there is no Hugging Face token"
    return ""


def _header_of(version: str) -> Path | None:
    """Return where a Python should have Python.h. One that uv must download brings its own."""
    if version == "{}.{}".format(*sys.version_info):
        return Path(sysconfig.get_path("include"), "Python.h")
    if python := shutil.which(f"python{version}"):
        ask = "import sysconfig; print(sysconfig.get_path('include'))"
        if folder := process.run([python, "-c", ask], check=False).stdout.strip():
            return Path(os.fsdecode(folder), "Python.h")
    return None


def _missing_for_triton(pin: Pin) -> str:
    """Triton compiles a small C module when vLLM first uses it."""
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and there is no {' or '.join(compilers)} on PATH"
    header = _header_of(pin.config.python)
    if header and not header.exists():
        return (
            f"Triton needs {header}, which a package such as python{pin.config.python}-dev installs"
        )
    return ""


def _require_disk(pin: Pin, backend: Cuda, downloads: Mapping[str, float]) -> None:
    wanted = {cache.root(): pin.environment(backend.environment).disk_gib + _KERNELS_GIB}
    hub = models.hub_cache()
    wanted[hub] = sum(gib for name, gib in downloads.items() if not models.is_cached(name))
    if files.existing(hub).stat().st_dev == files.existing(cache.root()).stat().st_dev:
        wanted = {cache.root(): sum(wanted.values())}
    for folder, gib in wanted.items():
        files.require_disk(folder, gib, "The GPU run, with the models that it downloads,")


def examine(pin: Pin, backend_name: str, downloads: Mapping[str, float]) -> dict[str, str]:
    """Judge the card that would be used. With a CPU backend, rehearse that on a stand-in card.

    `downloads` are the gate's models, with their sizes in GiB. The result says why each of
    upstream's GPU tests that cannot run on this card cannot.
    """
    backend = pin.backend(backend_name)
    real = isinstance(backend, Cuda)
    program = gpu.PROGRAM if real else gpu.FAKE_PROGRAM
    if not real and (name := backends.first_named(pin, on_gpu=True)):
        backend = pin.backend(name)
    for_cpu = backends.first_named(pin, on_gpu=False)
    instead = f"{hints.command('check', backend=for_cpu)} runs on the CPU." if for_cpu else ""
    if isinstance(backend, Cuda) and (problem := gpu.why_unusable(backend, program)):
        raise UsageError(problem, instead)
    found = _ruled_out(pin, gpu.visible(program)[0], instead)
    needs = pin.config.unit.needs
    if real:
        assert isinstance(backend, Cuda)
        if problem := _missing_for_triton(pin):
            raise UsageError(problem, "Install it, then run this again.")
        if (memory := psutil.virtual_memory().available / files.GIB) < _MEMORY_GIB:
            raise UsageError(f"{memory:.1f} GiB of memory is free, and {_MEMORY_GIB} are needed")
        for test in needs.keys() - found.keys():
            downloads = {**needs[test].downloads, **downloads}
        _require_disk(pin, backend, downloads)
    return found


def examine_installed(pin: Pin, device: str) -> dict[str, str]:
    """An installed vLLM has its own kernels, so the pin's limits on cards do not apply to it.

    On another vendor's device there is nothing that we can ask about the card.
    """
    programs = {"cuda": gpu.PROGRAM, "cpu": gpu.FAKE_PROGRAM}
    cards = gpu.visible(programs[device]) if device in programs else []
    return _ruled_out(pin, cards[0], "") if cards else {}


def _ruled_out(pin: Pin, card: Gpu, instead: str) -> dict[str, str]:
    if card.free_gib < _GPU_GIB:
        message = f"{card.name} has {card.free_gib:.1f} GiB free, and {_GPU_GIB} are needed"
        raise UsageError(message, instead)
    needs = pin.config.unit.needs
    return {test: why for test in needs if (why := _unmet(needs[test], card))}
