"""Upstream's tests for one patch or one branch, against the commit before it."""

from dataclasses import dataclass
from pathlib import Path

from vllm_series.build import backends
from vllm_series.build.runtime import BackendChoice, Runtime
from vllm_series.checks.upstream.setup import UpstreamSetup
from vllm_series.checks.upstream.trial import Trial, Tried
from vllm_series.engine import saved
from vllm_series.engine.inputs import Inputs
from vllm_series.pins.defaults import Budget
from vllm_series.pysource.own_tests import own_tests
from vllm_series.series.checkout import scratch
from vllm_series.serving.warm import Pool
from vllm_series.system.git import Git
from vllm_series.testing.runner import Runner


@dataclass(frozen=True)
class ChangeTester:
    setup: UpstreamSetup
    budget: Budget
    backend: BackendChoice
    inputs: Inputs
    store: saved.Store
    # A key for every input but the trees.
    setting: str
    pool: Pool

    def _built(self, tree: Git, runner: Runner) -> Runtime:
        built = backends.build(self.setup.project.pin, tree, self.backend)
        return self.pool.runtime(built, runner.variables)

    def run(self, tree: Git, old: str, new: str, logs: Path) -> Tried:
        """The scratch `tree` holds `new`. A second one is kept beside it, for `old`."""
        if not (chosen := self.setup.choose(tree, old, new)):
            return Tried([], {})
        variables = self.setup.variables(tree, self.inputs)
        runner = self.setup.runner(own_tests(tree, old, new), variables)
        beside = tree.path.with_name(f"{tree.path.name}-before")
        with scratch.tree(tree, beside, keep=True) as before:
            scratch.switch(before, old)
            key = self.setting + before("rev-parse", "HEAD^{tree}")
            trial = Trial(runner, self.budget, logs, self.store, self._built(before, runner), key)
            return trial.run(self._built(tree, runner), chosen)
