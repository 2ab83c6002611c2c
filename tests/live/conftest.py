"""Black-box tests of a real vLLM. `make check` runs them; see checks/live/ in the harness.

Tests are grouped by the server that they name, and each worker runs one server at a time.
"""

import re
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from client import Client
from setups import SMALL_CONTEXT, Setup
from vllm_series import live
from vllm_series.live import target


def setup_of(item):
    marker = item.get_closest_marker("server")
    return marker.args[0] if marker else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def applies(item):
        traits = target().live.traits
        return all(mark.args[0] in traits for mark in item.iter_markers("only")) and not any(
            mark.args[0] in traits for mark in item.iter_markers("unless")
        )

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    order = list(dict.fromkeys(map(setup_of, items)))
    items[:] = sorted(filter(applies, items), key=lambda item: order.index(setup_of(item)))
    for item in filter(setup_of, items):
        item.add_marker(pytest.mark.xdist_group(setup_of(item).name))


def pytest_runtest_setup(item):
    for mark in item.iter_markers("cards"):
        if target().runtime.device == "cuda" and (have := live.gpu_count()) < mark.args[0]:
            pytest.skip(f"not run: needs {mark.args[0]} GPUs, and this machine has {have}")


def prepare(setup):
    """The working folder of a setup, with its files, and its model folder."""
    folder = Path(target().logs, setup.name)
    for name, data in setup.files.items():
        live.write_file(folder / name, data)
    if setup.model:
        folder.mkdir(parents=True, exist_ok=True)
        own = folder / setup.model
        return folder, own if own.is_dir() else live.fetch_model(setup.model)
    return folder, live.model_variant(Path(target().model), folder / "model", setup.model_file)


@contextmanager
def tool_server(folder):
    runtime, port, log = target().runtime, live.free_port(), folder / "tool-server.log"
    command = [runtime.python, Path(__file__).with_name("tool_server.py"), str(port)]
    with live.spawn(command, log, env=runtime.test_environ()) as child:
        while f":{port}" not in live.read_log(log):
            if child.poll() is not None:
                raise live.ServerError("the tool server exited", log)
            time.sleep(0.1)
        yield f"{live.HOST}:{port}"


def small_server_args():
    return [] if target().runtime.on_gpu else target().live.small_cpu_server_args


def runtime_of(setup):
    runtime = target().runtime
    return runtime.with_plugin(Path(__file__).with_name("plugin")) if setup.plugin else runtime


@contextmanager
def serving(setup):
    folder, model = prepare(setup)
    args = ["--max-model-len", str(setup.context), *setup.args]
    if not setup.model:  # With requests logged, 0.35.0 fails on any that holds an audio file.
        args += target().live.server_args
        args += small_server_args() if setup.context <= SMALL_CONTEXT else []
    if target().runtime.on_gpu and (setup.model or "dummy" in setup.args):
        args += target().live.small_gpu_server_args
    with ExitStack() as stack:
        if setup.tool_server:
            args += ["--tool-server", stack.enter_context(tool_server(folder))]
        log = folder / "server.log"
        started = live.start_server(runtime_of(setup), model, args, log, setup.env)
        yield Client(stack.enter_context(started), model)


class Slot:
    """The one running server. A failure to start is remembered, not tried again for each test."""

    def __init__(self):
        self.stack, self.setup, self.result = ExitStack(), None, None

    def get(self, setup):
        if setup is not self.setup:
            self.stack.close()
            self.setup = setup
            try:
                self.result = setup and self.stack.enter_context(serving(setup))
            except live.ServerError as error:
                self.result = error
        if isinstance(self.result, live.ServerError):
            raise pytest.fail.Exception(str(self.result), pytrace=False) from self.result
        return self.result


@pytest.fixture(scope="session")
def slot():
    slot = Slot()
    with slot.stack:
        yield slot


@pytest.fixture
def vllm(request, slot):
    """The server that the test's `server` mark names."""
    client = slot.get(setup_of(request.node))
    client.server.require_alive()
    return client


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """When a test fails because its server died, show the server's last lines."""
    try:
        return (yield)
    except Exception:
        if "vllm" in item.funcargs:
            item.funcargs["vllm"].server.require_alive()
        raise


def _name(request):
    return re.sub(r"\W+", "-", request.node.name).strip("-")[:80]


@pytest.fixture
def refusal(request, slot):
    """Start a server that must not start; returns its log."""
    slot.get(None)

    def start(**setup):
        with pytest.raises(live.ServerError) as raised, serving(Setup(_name(request), **setup)):
            pass
        assert "safetensors checkpoint" not in raised.value.output, "the weights were loaded"
        return raised.value.output

    return start


@pytest.fixture
def attempt(slot):
    """Start a server that may be refused. Returns its client and None, or None and its log."""
    slot.get(None)
    with ExitStack() as stack:

        def start(setup):
            try:
                return stack.enter_context(serving(setup)), None
            except live.ServerError as error:
                return None, error.output

        yield start


@pytest.fixture
def python(request, slot):
    """Run vLLM's Python in a setup's folder, where the model is `model`.

    Returns its output, or the file that it `writes`. Once that has its `lines`, the process need
    not end: on the CPU, upstream's 0.6.6.post1 can hang as it stops its workers.
    With `plugin` it starts as a server does, which is sooner: vLLM may be imported already.
    """
    slot.get(None)

    def run(*args, writes=None, lines=0, plugin=False, **fields):
        def written():
            return (folder / writes).exists() and (folder / writes).read_text().count("\n") >= lines

        setup = Setup(_name(request), plugin=plugin, **fields)
        folder, _ = prepare(setup)
        runtime = runtime_of(setup)
        log = folder / "python.log"
        command, deadline = [runtime.python, *args], time.monotonic() + 600
        with live.spawn(command, log, cwd=folder, env=runtime.test_environ()) as child:
            while child.poll() is None and not (writes and written()):
                assert time.monotonic() < deadline, f"it did not finish; see {log}"
                time.sleep(0.2)
            with suppress(subprocess.TimeoutExpired):
                if child.wait(10):
                    raise live.CommandError(command, child.returncode, live.read_log(log))
        return live.read_log(folder / writes if writes else log)

    return run


@pytest.fixture
def engine_args():
    """The flags that this backend needs in order to start."""
    runtime = target().runtime
    return [*runtime.serve_args, *runtime.test_serve_args, "--max-model-len", "512"]


@pytest.fixture
def small_engine_args(engine_args):
    """As `engine_args`, with the small context."""
    return [*engine_args[:-1], str(SMALL_CONTEXT), *small_server_args()]
