"""Upstream's tests for one patch or one branch, against the commit before it."""

from dataclasses import dataclass
from pathlib import Path

from vllm_series.checkout import scratch
from vllm_series.checks import saved
from vllm_series.checks.inputs import Inputs
from vllm_series.checks.own_tests import own_tests
from vllm_series.checks.upstream.runner import Runner
from vllm_series.checks.upstream.setup import UpstreamSetup
from vllm_series.checks.upstream.trial import Trial, Tried
from vllm_series.pins.defaults import Budget
from vllm_series.runtime import backends
from vllm_series.runtime.runtime import BackendChoice, Runtime
from vllm_series.runtime.warm.start import Pool
from vllm_series.system.git import Git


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
