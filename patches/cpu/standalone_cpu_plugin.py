"""Entry point of the CPU backend; it must not import vllm.platforms, which is calling it."""


def platform() -> str:
    return "vllm.platforms.standalone_cpu.StandaloneCpuPlatform"
