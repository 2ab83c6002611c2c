"""A pytest plugin for vLLM's own environment, so it can import nothing of the harness.

It leaves out exactly the tests that it is told to, where pytest's --deselect would also leave out
every test whose name merely starts the same. And it writes down which tests were to run.
"""

from __future__ import annotations

import json
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--series-leave-out", action="append", default=[])
    parser.addoption("--series-collected")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    names = config.getoption("series_leave_out")
    within = tuple(name + mark for name in names for mark in ("::", "[", "/"))
    left_out = {item for item in items if item.nodeid in names or item.nodeid.startswith(within)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish(session: pytest.Session) -> None:
    path = Path(session.config.getoption("series_collected"))
    path.write_text(json.dumps([item.nodeid for item in session.items]))
