"""A pytest plugin for the live tests: each worker waits for a slot before it starts a server."""

import os
from collections.abc import Generator

import pytest

from vllm_series.checks.live import SLOTS_VARIABLE
from vllm_series.system import slots


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    # The process that hands the tests out runs none, so it needs no slot.
    is_worker = hasattr(session.config, "workerinput")
    with slots.take(os.environ[SLOTS_VARIABLE] if is_worker else "", patient=True):
        return (yield)
