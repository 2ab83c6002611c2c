"""A pytest plugin for the live tests: each worker waits for a slot before it starts a server."""

import os
from collections.abc import Generator

import msgspec
import pytest

from vllm_series.checks.live import target
from vllm_series.system import slots


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    # The process that hands the tests out runs none, so it needs no slot.
    is_worker = not session.config.pluginmanager.has_plugin("dsession")
    wanted = msgspec.json.decode(os.environ[target.VARIABLE], type=target.Target)
    with slots.take(wanted.runtime.slots if is_worker else "", patient=True):
        return (yield)
