"""Upstream's tests for one patch or one branch, against the commit before it."""

from pathlib import Path

from vllm_series.build import backends
from vllm_series.build.runtime import BackendChoice
from vllm_series.checks.upstream import removed
from vllm_series.checks.upstream.choice import Ranker
from vllm_series.checks.upstream.search import Search, Tried
from vllm_series.engine.coverage import Coverage
from vllm_series.pysource.own_tests import own_tests
from vllm_series.series.checkout import scratch
from vllm_series.system.git import Git
from vllm_series.testing import listed
from vllm_series.testing.sandbox import Sandbox, settings_of


def run(
    sandbox: Sandbox, backend: BackendChoice, tree: Git, old: str, new: str, logs: Path
) -> Tried:
    """The scratch `tree` holds `new`. A second one is kept beside it, for `old`."""
    pin = sandbox.project.pin
    settings = settings_of(sandbox.project)
    with scratch.tree(tree, tree.path.with_name(f"{tree.path.name}-before"), keep=True) as before:
        scratch.switch(before, old)
        ranked = Ranker(before, settings.needs_card).rank(tree, old, new)
        built = backends.build(pin, tree, backend)
        coverage = Coverage(tree, old, [new], harness="")
        search = Search(
            {1: [one for one in ranked if (tree.path / one.path).exists()]},
            settings.each_file,
            lambda _: settings.each_patch,
            sandbox.per_test,
            [*own_tests(tree, old, new), *listed.barred(pin, gpu=False)],
            lambda result, _patch: bool(result.reached) or result.has_name,
        )
        coverage.install(built)
        with (
            sandbox.worker(coverage.recording(built, logs), logs / "patched.log") as patched,
            sandbox.worker(backends.build(pin, before, backend), logs / "unpatched.log") as release,
        ):
            tried = search.run([patched], release)
    return Tried([*removed.cases(pin, tree, old, [new]), *tried.cases], tried.left_out)
