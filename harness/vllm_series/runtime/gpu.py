"""What NVIDIA hardware this machine has."""

import shutil
from dataclasses import dataclass

from vllm_series.system import process


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: str
    free_gib: float


def find() -> list[Gpu]:
    """The GPUs that the driver reports; none when there is no working driver."""
    if shutil.which("nvidia-smi") is None:
        return []
    query = "--query-gpu=name,driver_version,compute_cap,memory.free"
    done = process.run(["nvidia-smi", query, "--format=csv,noheader,nounits"], check=False)
    rows = [line.rsplit(", ", 3) for line in done.stdout.decode(errors="replace").splitlines()]
    return [
        Gpu(row[0], row[1], row[2], int(row[3]) / 1024 if row[3].isdigit() else float("inf"))
        for row in rows
        if done.returncode == 0 and len(row) == 4
    ]
