"""A pytest plugin that makes the cleanup between tests quick.

After each test, upstream's conftest thaws and collects all of Python's objects. Nearly all of
those are imported modules, so that takes far longer than most tests. This keeps what was imported
frozen. What a test makes is still collected, and so is everything once a test has itself frozen.
"""

from __future__ import annotations

import gc
from collections.abc import Generator

import pytest


class _Heap:
    def __init__(self) -> None:
        self._freeze = gc.freeze
        self._unfreeze = gc.unfreeze
        self._frozen_by_test = False
        self._at_start_of_file = True
        gc.freeze = self._freeze_for_test
        gc.unfreeze = self._unfreeze_for_test

    def _freeze_for_test(self) -> None:
        self._frozen_by_test = True
        self._freeze()

    def _unfreeze_for_test(self) -> None:
        if self._frozen_by_test:
            self._frozen_by_test = False
            self._unfreeze()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, None]:
        """Freeze only between files, when no fixture of a module holds an engine."""
        if self._at_start_of_file:
            gc.collect()
            self._freeze()
        yield
        self._at_start_of_file = nextitem is None or nextitem.path != item.path


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Heap())
