"""The memory of running processes, in bytes."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def _total(processes: Iterable[psutil.Process], of_one: Callable[[psutil.Process], int]) -> int:
    total = 0
    for member in processes:
        with suppress(psutil.Error, OSError):  # It has ended meanwhile.
            total += of_one(member)
    return total


def proportional(pid: int) -> int:
    """That of a process and its descendants, with each shared page counted once."""
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        return _total((top, *top.children(recursive=True)), lambda p: p.memory_full_info().pss)
    return 0


def resident(processes: Iterable[psutil.Process]) -> int:
    return _total(processes, lambda member: member.memory_info().rss)


def peak(processes: Iterable[psutil.Process]) -> int:
    """Add up the most that each process has had resident, which the kernel records."""

    def high_water_mark(member: psutil.Process) -> int:
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path(f"/proc/{member.pid}/status").read_bytes())
        return int(found[1]) * 1024 if found else 0

    return _total(processes, high_water_mark)
