"""The `fetch` command: filling the cache for a host that has no network."""

from pathlib import Path

from vllm_series.checkout import apply, backup
from vllm_series.checks import lint, unit
from vllm_series.checks.own_tests import own_tests
from vllm_series.pins.project import Project
from vllm_series.report.results import failures
from vllm_series.runtime import backends, environment, models
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import cache, console, files


def fill(project: Project, backend: str | None, model: str | None = None) -> Path:
    """Get and build all that `check` and `prove` need, and return the cache's folder."""
    pin, logs = project.pin, project.work / "fetch"
    with project.locked(), Pool(logs) as pool:
        files.remove(logs)
        checkout = apply.current(project)
        built = backends.build(pin, checkout.git, backend)
        backends.build(pin, apply.unpatched(checkout), built.backend)
        environment.ensure(pin, "eval")
        lint.prepare(pin, checkout.path)
        for name in dict.fromkeys([project.model, *pin.config.live.models, model or project.model]):
            if not Path(name).expanduser().exists():
                with console.progress(f"Downloading {name}"):
                    models.download(name, models.fetched_hub())
        # Only running the unit tests tells which tokenizers and configs they load.
        tests = own_tests(checkout.git, checkout.synced.base, backup.snapshot(checkout.git))
        into_cache = built.with_variables({"HF_HUB_CACHE": str(models.fetched_hub())})
        with console.progress("Running the unit tests, for what they download"):
            tests += pin.config.unit.upstream
            cases = unit.run_shared_out(pin, pool.runtime(into_cache), tests, logs)
    if failed := [case.id for case in failures(cases)]:
        console.warn(f"{console.some(failed)} failed, and may lack files later; see {logs}")
    return cache.root()
