"""vLLM's CPU platform on x86 without oneDNN or Triton. See docs/building.md."""

from pathlib import Path
from typing import TYPE_CHECKING
from unittest import mock

import torch
import vllm
from vllm.platforms.cpu import CpuPlatform

if TYPE_CHECKING:
    from vllm.config import VllmConfig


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
        with mock.patch("vllm.triton_utils.HAS_TRITON", True):
            super().check_and_update_config(vllm_config)
