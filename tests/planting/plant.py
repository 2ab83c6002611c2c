"""Measure how well upstream's tests are chosen, for the figure in docs/regressions.md.

usage: tests/planting/plant.py PIN FOLDER SEED, run by the Python that `make test` uses.

1. It runs test files in a random order, and notes the lines that each test executes.
2. It makes a random mistake in one such line, and keeps it if one of those tests then fails.
3. It asks whether the tests that `check` chooses find that mistake, within the default budget.

The first two know nothing of the choice. FOLDER keeps each result, so a second run goes on.
"""

import json
import random
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import mistakes

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.insert(0, str(ROOT / "harness"))

from vllm_series.checkout import base, scratch  # noqa: E402
from vllm_series.checks.inputs import Inputs  # noqa: E402
from vllm_series.checks.upstream.runner import Ending, WantedFile  # noqa: E402
from vllm_series.checks.upstream.setup import UpstreamSetup  # noqa: E402
from vllm_series.checks.upstream.trial import Trial  # noqa: E402
from vllm_series.pins.defaults import Budget  # noqa: E402
from vllm_series.pins.project import Project  # noqa: E402
from vllm_series.report.results import failures  # noqa: E402
from vllm_series.runtime import backends  # noqa: E402
from vllm_series.runtime.warm.start import Pool  # noqa: E402

FAULTS = 16
AREAS = {
    "server": ("vllm/entrypoints/",),
    "scheduler": ("vllm/v1/core/",),
    "sampler": ("vllm/v1/sample/", "vllm/sampling_params.py"),
    "engine and detokenizer": ("vllm/v1/engine/", "vllm/tokenizers/"),
}
TEST_FOLDERS = [
    *("entrypoints", "detokenizer", "tokenizers_", "samplers"),
    *("v1/core", "v1/engine", "v1/sample", "v1/logits_processors", "v1/streaming_input"),
]
SURVEY = Budget(seconds=240, per_file=3, per_test=3)
MOST_WITNESSES = 12


class Planter:
    def __init__(self, project, folder, pool, tree, release):
        self.project, self.folder, self.pool, self.tree = project, folder, pool, tree
        self.setup = UpstreamSetup(project, on_gpu=False, list_runs_anyway=False)
        inputs = Inputs(folder / "inputs")
        self.runner = self.setup.runner([], self.setup.variables(release, inputs))
        budget = self.setup.budget(thorough=False)
        self.trial = Trial(
            self.runner, budget, folder, inputs.store(), self.built(release), "plant"
        )

    def built(self, tree):
        built = backends.build(self.project.pin, tree, "cpu")
        return self.pool.runtime(built, self.runner.variables)

    def survey(self):
        """Return the tests that execute each line of each file."""
        noted = self.folder / "lines.jsonl"
        if not noted.exists():
            # Each folder takes its turn, so that the largest does not use up the time.
            order = random.Random(0)
            turns = []
            for name in TEST_FOLDERS:
                files = self.tree.names("ls-files", f":(glob)tests/{name}/**/test_*.py")
                turns += enumerate(order.sample(files, len(files)))
            options = f"-o pythonpath={HERE} -p lines_run"
            variables = {"PYTEST_ADDOPTS": options, "LINES_RUN": str(noted)}
            runner = replace(self.runner, variables=self.runner.variables | variables)
            wanted = [WantedFile(path) for _, path in sorted(turns)]
            runner.run(self.built(self.tree), wanted, SURVEY, self.folder / "survey.log")
        tests = defaultdict(lambda: defaultdict(list))
        for test, places in map(json.loads, noted.read_text().splitlines()):
            for path, line in places:
                tests[path][line].append(test)
        return tests

    def plant(self, path, number, faulty):
        scratch.switch(self.tree, base.TAG)
        lines = (self.tree.path / path).read_text().splitlines()
        lines[number - 1] = faulty
        (self.tree.path / path).write_text("\n".join(lines) + "\n")
        self.tree("add", path)
        commit = self.tree("commit-tree", self.tree("write-tree"), "-p", "HEAD", "-m", "Mistake")
        scratch.switch(self.tree, commit)
        return self.built(self.tree)

    def failing_files(self, runtime, tests):
        found = self.runner.rerun(runtime, tests, SURVEY.per_test, self.folder / "witnesses.log")
        failed = [test for test, ran in found.tests.items() if ran.outcome is Ending.FAILED]
        # They passed among their neighbours, but may not pass alone.
        on_release = self.trial.repeat(self.trial.before, failed, "witnesses-before")
        return sorted({test.partition("::")[0] for test, bad in on_release.items() if not bad})

    def is_found(self, runtime, chosen, witnesses):
        """The files after a known witness need not run, if it fails in its first turn."""
        place = next((n for n, one in enumerate(chosen, 1) if one.path in witnesses), 0)
        if place and failures(self.trial.run(runtime, chosen[:place]).cases):
            lines = map(json.loads, (self.folder / "patched-0.jsonl").read_text().splitlines())
            turns = [line["outcome"] for line in lines if line["test"].startswith(tuple(witnesses))]
            if (
                Ending.CUT_SHORT
                not in turns[: turns.index("failed") if "failed" in turns else None]
            ):
                return place, True
        return place, bool(failures(self.trial.run(runtime, chosen).cases))

    def attempt(self, seed, area, tests):
        chance = random.Random(seed)
        path = chance.choice(sorted(path for path in tests if path.startswith(AREAS[area])))
        text = self.tree.read(base.TAG, path).decode()
        if not (possible := list(mistakes.in_lines(text, tests[path].keys()))):
            return {}
        kind, line, faulty = chance.choice(possible)
        covering = tests[path][line]
        runtime = self.plant(path, line, faulty)
        sample = chance.sample(covering, min(len(covering), MOST_WITNESSES))
        if not (witnesses := self.failing_files(runtime, sample)):
            return {}
        chosen = self.setup.choose(self.tree, base.TAG, "HEAD")
        place, found = self.is_found(runtime, chosen, witnesses)
        fault = {"area": area, "path": path, "line": line, "kind": kind, "faulty": faulty.strip()}
        return fault | {"witnesses": witnesses, "place": place, "found": found}


def main(pin, folder, seed):
    project = Project.open(ROOT, pin)
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "attempts.json"
    attempts = json.loads(file.read_text()) if file.exists() else []
    source = base.repository(project.pin)
    with (
        Pool(folder) as pool,
        scratch.tree(source, folder / "faulty", keep=True) as tree,
        scratch.tree(source, folder / "release", keep=True) as release,
    ):
        for one in (tree, release):
            scratch.switch(one, base.TAG)
        planter = Planter(project, folder, pool, tree, release)
        tests = planter.survey()
        while len(faults := list(filter(None, attempts))) < FAULTS:
            area = list(AREAS)[len(faults) % len(AREAS)]
            attempts.append(planter.attempt(f"{seed} {len(attempts)}", area, tests))
            file.write_text(json.dumps(attempts))
            print(attempts[-1] or "No test notices that mistake.", flush=True)
    print(f"Found {sum(fault['found'] for fault in faults)} of {FAULTS}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
