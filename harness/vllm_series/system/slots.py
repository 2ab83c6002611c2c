"""A limit on how many workers run at once, shared by the threads and processes of one run.

A slot is a file in a folder, and a worker holds it with a lock that the system releases if the
worker dies. A worker never asks for a second slot, so none can wait for ever on another.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from vllm_series.system import files
from vllm_series.system.errors import SeriesError

# Each worker that is waiting, and is not patient, holds a shared lock on this file.
_QUEUE = "queue"
# A dozen workers may wait for minutes, and each look takes time from those that run.
_POLL_SECONDS = 0.2


@contextmanager
def provide(number: int) -> Iterator[str]:
    """Yield a folder of `number` slots. Once the block ends, no worker can take one."""
    with files.temporary() as folder:
        for name in (_QUEUE, *(f"slot-{index}" for index in range(number))):
            (folder / name).touch()
        yield str(folder)


def count(folder: str) -> int:
    return len(_slots(folder))


def _slots(folder: str) -> list[Path]:
    if found := sorted(Path(folder).glob("slot-*")):
        return found
    raise SeriesError("the run has ended")


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _nobody_waits(queue: IO[bytes]) -> bool:
    free = _try_lock(queue)
    fcntl.flock(queue, fcntl.LOCK_UN)
    return free


@contextmanager
def take(folder: str, *, patient: bool = False) -> Iterator[None]:
    """Wait for a free slot, and hold it. With "" for a folder there is no limit.

    A `patient` worker lets the others go first. That suits one whose work comes in small pieces,
    which can fill the gaps that the long jobs leave at the end of a run.
    """
    with ExitStack() as stack:
        if folder:
            slots = [stack.enter_context(path.open("rb")) for path in _slots(folder)]
            with Path(folder, _QUEUE).open("rb") as queue:
                if not patient:
                    fcntl.flock(queue, fcntl.LOCK_SH)
                while (patient and not _nobody_waits(queue)) or not any(map(_try_lock, slots)):
                    time.sleep(_POLL_SECONDS)
                    _slots(folder)  # Raises if the run has ended meanwhile.
        yield
