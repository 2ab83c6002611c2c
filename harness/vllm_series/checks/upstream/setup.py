"""How a project runs upstream's tests on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from vllm_series.checks.upstream import choice
from vllm_series.checks.upstream.choice import Chosen
from vllm_series.engine.inputs import Inputs
from vllm_series.pins.defaults import Budget, UpstreamTests
from vllm_series.pins.project import Project, shipped_defaults
from vllm_series.system.git import Git
from vllm_series.testing import stand_ins
from vllm_series.testing.runner import Runner


@dataclass(frozen=True)
class UpstreamSetup:
    project: Project
    on_gpu: bool
    # Whether another step runs the tests that the pin lists, as in `check`.
    list_runs_anyway: bool = True

    @property
    def settings(self) -> UpstreamTests:
        found = self.project.defaults.upstream_tests or shipped_defaults().upstream_tests
        assert found
        return found

    def budget(self, *, thorough: bool) -> Budget:
        usual = self.settings.gpu if self.on_gpu else self.settings.cpu
        return replace(usual, seconds=0, per_file=0) if thorough else usual

    def choose(self, tree: Git, old: str, new: str) -> list[Chosen]:
        """Return the files to run, best first. `tree` holds `new`."""
        ranked = choice.rank(tree, old, new, () if self.on_gpu else self.settings.needs_card)
        skip = {*tree.changed(old, new, "--diff-filter=A"), *self._listed}
        return [chosen for chosen in ranked if chosen.path not in skip]

    @property
    def _listed(self) -> list[str]:
        """The tests that other steps run, and those that the pin rules out."""
        unit = self.project.pin.config.unit
        names = [*unit.gpu, *unit.unavailable]
        if self.list_runs_anyway:
            names += unit.upstream
        return [name.rstrip("/") for name in names]

    def variables(self, tree: Git, inputs: Inputs) -> dict[str, str]:
        """On a CPU, tests find stand-ins for models. On a GPU, they find what was downloaded."""
        if self.on_gpu:
            return {"HF_HUB_OFFLINE": "1"}
        return stand_ins.variables(self.project, tree, inputs)

    def runner(self, own_tests: Sequence[str], variables: dict[str, str]) -> Runner:
        folder = self.project.pin.config.unit.folder
        return Runner(folder, [*own_tests, *self._listed], variables)
