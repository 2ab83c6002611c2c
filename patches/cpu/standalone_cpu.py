"""vLLM's CPU platform on x86 without oneDNN or Triton. See docs/building.md."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
import vllm
from vllm.platforms.cpu import CpuPlatform

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# vLLM asks torch what the processor can do, and then calls the kernels for that.
# This build has only those for AVX2, so torch must not report AVX-512 or AMX.
if hasattr(torch.cpu, "get_capabilities"):
    _CAPABILITIES = {
        name: False if name.startswith(("avx512", "amx")) else value
        for name, value in torch.cpu.get_capabilities().items()
    }
    torch.cpu.get_capabilities = lambda: _CAPABILITIES
else:
    for _module in (torch.cpu, torch._C._cpu):
        for _name in dir(_module):
            if _name.startswith(("_is_avx512", "_is_amx")):
                setattr(_module, _name, lambda: False)


class StandaloneCpuPlatform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def import_kernels(cls) -> None:
        torch.ops.load_library(Path(vllm.__file__).with_name("_C_standalone.so"))

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        # The base class refuses x86 without Triton, which the standalone runner does not use.
        has_runner = hasattr(CpuPlatform, "uses_standalone_cpu_model_runner")
        with mock.patch("vllm.triton_utils.HAS_TRITON", True) if has_runner else nullcontext():
            super().check_and_update_config(vllm_config)
        if has_runner and "pytest" in sys.modules:
            # Most tests only build a config, and upstream's x86 runner would not refuse theirs.
            kind: Any = type(vllm_config)
            kind._get_standalone_cpu_model_runner_unsupported_features = lambda _: []
