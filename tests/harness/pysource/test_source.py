"""Steps that run side by side read Python source at the same time."""

import gc
import time

from vllm_series.pysource import source
from vllm_series.system import process

MODULE = b"def f():\n    return [[[[[x + 1]]]]]\n" * 100


def test_threads_can_parse_at_once_while_the_collector_interrupts_them():
    def let_another_thread_run(*_):
        time.sleep(0.001)

    def parse(calls_deep):
        return parse(calls_deep - 1) if calls_deep else len(source.parse_strictly(MODULE).body)

    thresholds = gc.get_threshold()
    gc.set_threshold(500, 10**6)
    gc.callbacks.append(let_another_thread_run)
    try:
        assert process.in_parallel(parse, range(8), 4) == [100] * 8
    finally:
        gc.callbacks.remove(let_another_thread_run)
        gc.set_threshold(*thresholds)
