"""Running the command line in a fork of a process that has imported the harness, and run nothing.

That is a process of its own, with its own variables, signals and exit status, and it saves the
imports, which take longer than most commands.
"""

import multiprocessing
import os
import pkgutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import vllm_series

_CONTEXT = multiprocessing.get_context("forkserver")
_OURS = [one.name for one in pkgutil.walk_packages(vllm_series.__path__, "vllm_series.")]
_CONTEXT.set_forkserver_preload(
    [
        *(name for name in _OURS if ".injected." not in name and not name.endswith("__main__")),
        *(
            "tools.__main__",
            "forked",
            "filelock",
            "platformdirs",
            "rich.table",
            "scipy.stats",
            "uv",
        ),
    ]
)


def _main(words, env, folder, output):
    from tools.__main__ import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    stream = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(stream, 1)
    os.dup2(stream, 2)
    sys.argv = ["vllm-series", *words]
    main()


@contextmanager
def _on_the_path():
    """The fork server starts from PYTHONPATH, and not from what pytest has added to the path."""
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        yield


def run(words, env):
    """Return the exit status, and all that was printed."""
    with tempfile.NamedTemporaryFile("r") as output:
        args = (list(map(str, words)), env, str(Path.cwd()), output.name)
        child = _CONTEXT.Process(target=_main, args=args)
        with _on_the_path():
            child.start()
        child.join()
        return child.exitcode, output.read()
