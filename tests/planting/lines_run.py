"""A pytest plugin that appends, to the file LINES_RUN, the lines that each passing test ran."""

import json
import os
import sys
from pathlib import Path

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    package = f"{item.config.rootpath}/vllm/"
    lines = set()

    def on_line(frame, _event, _arg):
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    sys.settrace(
        lambda frame, *_: on_line if frame.f_code.co_filename.startswith(package) else None
    )
    outcome = yield
    sys.settrace(None)
    if outcome.excinfo is None:
        places = [(path.removeprefix(f"{item.config.rootpath}/"), line) for path, line in lines]
        with Path(os.environ["LINES_RUN"]).open("a") as stream:
            stream.write(json.dumps([item.nodeid, places]) + "\n")
