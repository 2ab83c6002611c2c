"""Slots limit the workers of a run, whichever thread or process they are in."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from vllm_series.system import process, slots
from vllm_series.system.errors import SeriesError


def test_as_many_work_at_once_as_there_are_slots_and_no_more():
    inside, seen, pair = set(), [], threading.Barrier(2, timeout=30)

    def work(number):
        with slots.take(folder, patient=number % 2):
            inside.add(number)
            pair.wait()
            time.sleep(0.1)
            seen.append(len(inside))
            pair.wait()
            inside.remove(number)

    with slots.provide(2) as folder:
        process.in_parallel(work, range(6), 6)
    assert seen == [2] * 6


def waiter(folder, order, name, **how):
    def wait():
        with slots.take(folder, **how):
            order.append(name)

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    time.sleep(0.2)
    return thread


def test_patient_workers_go_last_although_they_came_first():
    order = []
    with slots.provide(1) as folder:
        with slots.take(folder):
            threads = [waiter(folder, order, "patient", patient=True) for _ in range(3)]
            threads += [waiter(folder, order, "other") for _ in range(3)]
            assert order == []
        for thread in threads:
            thread.join(30)
    assert order == ["other"] * 3 + ["patient"] * 3


def test_the_slot_of_a_killed_process_is_free_again():
    hold = "import sys\nfrom vllm_series.system import slots\n"
    hold += "with slots.take(sys.argv[1]):\n    print(flush=True)\n    input()"
    order, pipe, harness = [], subprocess.PIPE, Path(slots.__file__).parents[2]
    with slots.provide(1) as folder:
        command = [sys.executable, "-c", hold, folder]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=harness) as child:
            assert child.stdout.readline() == b"\n"
            thread = waiter(folder, order, "next")
            assert order == []
            child.kill()
        thread.join(30)
    assert order == ["next"]


def test_a_waiting_worker_gives_up_when_the_run_ends():
    with ExitStack() as run:
        folder = run.enter_context(slots.provide(1))
        with slots.take(folder):
            threading.Timer(0.2, run.close).start()
            with pytest.raises(SeriesError, match="the run has ended"), slots.take(folder):
                pass
