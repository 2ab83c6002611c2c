"""The `fetch` command: filling the cache for a host that has no network."""

from pathlib import Path

from vllm_series.build import backends, environment, models
from vllm_series.build.runtime import BackendChoice, Runtime
from vllm_series.checks.prove import lint
from vllm_series.engine.report.results import failures
from vllm_series.pins.pin import Needs
from vllm_series.pins.project import Project
from vllm_series.pysource.own_tests import own_tests
from vllm_series.series.checkout import apply, backup
from vllm_series.serving.warm import Pool
from vllm_series.system import cache, console, files, process
from vllm_series.testing import listed, sandbox

# Each argument is a path in vLLM's own store of test files.
_GET_ASSETS = """
import sys
from vllm.assets.base import get_vllm_public_assets
for folder, _, name in (path.rpartition("/") for path in sys.argv[1:]):
    get_vllm_public_assets(name, folder or None)
"""


def _models(project: Project, needs: list[Needs], own: str | None, *, on_gpu: bool) -> list[str]:
    names = [project.model, *project.pin.config.live.models, own or project.model]
    if on_gpu:
        names.append(project.defaults.gpu.model)
    names += [name for need in needs for name in need.downloads]
    return list(dict.fromkeys(names))


def _fetch_assets(built: Runtime, paths: list[str]) -> None:
    if paths:
        env = built.test_environ() | {"VLLM_ASSETS_CACHE": str(models.fetched_assets())}
        with console.progress(f"Downloading {console.count(len(paths), 'test file')}"):
            process.run([built.python, "-c", _GET_ASSETS, *paths], env=env)


def fill(project: Project, backend: BackendChoice, model: str | None = None) -> Path:
    """Get and build all that `check`, `prove` and `test-gpu` need. Return the cache's folder."""
    pin = project.pin
    logs = project.work / "fetch"
    with project.locked(), Pool(logs) as pool:
        files.remove(logs)
        checkout = apply.current(project)
        built = backends.build(pin, checkout.git, backend)
        backends.build(pin, apply.unpatched(checkout), built.choice)
        environment.ensure(pin, "eval")
        if sandbox.FIXTURES in pin.config.environments:
            environment.ensure(pin, sandbox.FIXTURES)
        lint.prepare(pin, checkout.path)
        needs = list(pin.config.unit.needs.values()) if built.on_gpu else []
        for name in _models(project, needs, model, on_gpu=built.on_gpu):
            if not Path(name).expanduser().exists():
                with console.progress(f"Downloading {name}"):
                    models.download(name, models.fetched_hub())
        _fetch_assets(built, [path for need in needs for path in need.assets])
        # Only running the unit tests tells which tokenizers and configs they load.
        tests = own_tests(checkout.git, checkout.synced.base, backup.snapshot(checkout.git))
        into_cache = built.with_variables({"HF_HUB_CACHE": str(models.fetched_hub())})
        with console.progress("Running the unit tests, for what they download"):
            tests += pin.config.unit.upstream
            cases = listed.run(pin, pool.runtime(into_cache), tests, logs / "pytest.log")
    if failed := [case.id for case in failures(cases)]:
        console.warn(f"{console.some(failed)} failed, and may lack files later; see {logs}")
    return cache.root()
