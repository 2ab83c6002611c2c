"""The `check`, `eval` and `test-gpu` commands: their steps, and the report that those fill."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import msgspec

from vllm_series.checkout import apply, backup
from vllm_series.checkout.state import Checkout, ignored_in
from vllm_series.checks import by_patch, live, live_suite, saved, unit
from vllm_series.checks.accuracy import bisect, gate
from vllm_series.checks.accuracy import plan as planning
from vllm_series.checks.accuracy.observe import Observer
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.own_tests import own_tests
from vllm_series.commands.check_options import Options, gpu_options, options
from vllm_series.pins.pin import Engine
from vllm_series.pins.project import Project
from vllm_series.report import results, store, text
from vllm_series.report.results import Case, Report, Status, Step
from vllm_series.runtime import backends, gpu
from vllm_series.runtime.runtime import Runtime
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import console, files, process, slots
from vllm_series.system.errors import SeriesError, UsageError

__all__ = ["Options", "gpu_options", "options", "run"]


class _Run:
    def __init__(self, project: Project, options: Options, pool: Pool) -> None:
        self.pool = pool
        self.project, self.options, self.pin = project, options, project.pin
        self.checkout = Checkout(project)
        self.report = Report(results.FORMAT, project.pin.name, saved.now())
        self.store = saved.Store(options.fresh, lambda: not self.edited_meanwhile())
        self.ignored: list[str] = []
        self.ignored_key = ""
        # While steps run side by side, the folder of the slots that they share.
        self.slots = ""

    def add(self, name: str) -> Step:
        self.report.steps.append(step := Step(name))
        return step

    def step(self, name: str, work: Callable[[Step], None]) -> Step:
        return self.fill(self.add(name), work)

    def fill(self, step: Step, work: Callable[[Step], None]) -> Step:
        """Run and time a step. An error fails the step, and the run goes on."""
        started = time.monotonic()
        try:
            work(step)
        except SeriesError as error:
            step.error = results.Error(str(error), error.hint, isinstance(error, UsageError))
            step.status, step.summary = Status.FAILED, str(error).partition("\n")[0][:100]
            step.detail = f"{error}\n{error.hint}".strip()
        step.seconds = round(time.monotonic() - started, 1)
        return step

    def reusing(self, step: Step, key: str, work: Callable[[], None]) -> None:
        """Fill `step` by doing `work`, unless it passed before on the same files and `key`."""

        def run() -> Step:
            work()
            return step

        found, date = self.store.get(
            "steps",
            files.digest(step.name, self.report.tree, self.ignored_key, key),
            Step,
            run,
            worth_keeping=lambda done: done.status == Status.PASSED,
            logs=self.logs(step),
        )
        for name, value in msgspec.structs.asdict(found).items():
            setattr(step, name, value)
        step.reused = date

    def logs(self, step: Step) -> Path:
        return self.project.report / "logs" / "-".join(step.name.replace(",", "").split())

    def edited_meanwhile(self) -> list[str]:
        """Return the files that have changed since the run began. Tests may add files."""
        repo = self.checkout.git
        edited = repo.changed(self.report.tree, backup.snapshot(repo), "--diff-filter=a")
        same = files.digest_files(repo.path, self.ignored) == self.ignored_key
        return edited + ([] if same else self.ignored)

    @cached_property
    def patched(self) -> Runtime:
        return backends.build(self.pin, self.checkout.git, self.options.backend)

    @cached_property
    def unpatched(self) -> Runtime:
        return backends.build(self.pin, apply.unpatched(self.checkout), self.patched.backend)

    def all(self) -> None:
        if self.step("apply", self.apply).error or self.step("build", self.build).error:
            return
        if self.can_overlap():
            self.side_by_side()
        else:
            self.one_by_one()
        if self.options.bisect and (gated := self.report.steps[-1]).status == Status.FAILED:
            self.step("bisect", partial(self.bisect, gated))
        if self.options.thorough and (slow := self.pin.config.live.thorough):
            self.step("thorough live tests", partial(self.live_tests, Engine({}), slow, False))
        for name, engine in self.pin.config.live.all_engines.items() if self.options.gpu else ():
            if self.report.rehearsal and not engine.rehearsal:
                why = "needs a GPU, and the pin has no way to rehearse it"
                self.report.steps.append(Step(f"{name} engine", Status.SKIPPED, why))
            else:
                self.engine(f", {name} engine", engine)
        if edited := self.edited_meanwhile():
            why = f"{console.some(edited)} changed during the run"
            self.report.steps.append(Step("same files throughout", Status.INCONCLUSIVE, why))

    def can_overlap(self) -> bool:
        options = self.options
        if not options.tests or options.gpu or options.more_accuracy or self.patched.capacity() < 2:
            return False
        try:
            _ = self.unpatched  # Making it takes the pin's lock, which only this thread holds.
        except SeriesError:
            return False  # Each step that needs it meets the error again, and reports it.
        return True

    def side_by_side(self) -> None:
        """Run the tests and the gate at once, so that no core waits for the end of a step."""
        engine, cases = Engine({}), live_suite.cases(self.project)
        units, lives, gated = map(self.add, ("unit tests", "live tests", "accuracy"))
        with (
            slots.provide(self.patched.capacity()) as self.slots,
            process.in_background(
                partial(self.fill, units, self.unit_tests),
                partial(self.fill, gated, partial(self.accuracy, self.options.accuracy, engine)),
            ),
        ):
            self.fill(lives, partial(self.live_tests, engine, cases, self.options.compare))
        self.slots = ""

    def one_by_one(self) -> None:
        if self.options.tests:
            self.step("unit tests", self.unit_tests)
            if self.options.gpu and self.pin.config.unit.gpu:
                only = ", collected only" if self.report.rehearsal else ""
                self.step(f"GPU unit tests{only}", self.gpu_tests)
        self.engine("", Engine({}))

    def apply(self, step: Step) -> None:
        repo = apply.current(self.project).git
        self.report.differences = self.checkout.differences()
        self.report.tree = backup.snapshot(repo)
        self.ignored = ignored_in(repo)
        self.ignored_key = files.digest_files(repo.path, self.ignored)
        step.summary = console.count(len(self.checkout.commits()), "patch")
        step.status = Status.PASSED

    def build(self, step: Step) -> None:
        step.summary = self.report.backend = self.patched.name
        self.report.rehearsal = self.options.gpu and not self.patched.on_gpu
        if self.options.findings:
            step.summary += f", on {self.options.findings.card.name}"
        step.status = Status.PASSED

    def unit_tests(self, step: Step) -> None:
        def work() -> None:
            own = own_tests(self.checkout.git, self.checkout.synced.base, self.report.tree)
            tests = [*own, *self.pin.config.unit.upstream]
            with console.progress("Unit tests"):
                warm = self.pool.runtime(msgspec.structs.replace(self.patched, slots=self.slots))
                _record(step, unit.run_shared_out(self.pin, warm, tests, self.logs(step)))
            skipped = [case.id for case in unit.unexcused_skips(step.cases, own)]
            if skipped and step.status == Status.PASSED:
                step.status = Status.INCONCLUSIVE
                step.detail = (
                    f"The series' own {console.some(skipped)} did not run. If that is right here, "
                    f"list it under [unit] in {self.pin.file}, as `gpu` or `unavailable`."
                )

        self.reusing(step, saved.setting(self.pin, self.patched), work)

    def gpu_tests(self, step: Step) -> None:
        ruled_out = self.options.findings.ruled_out if self.options.findings else {}
        cases: list[Case] = []
        for index, test in enumerate(self.pin.config.unit.gpu):
            log = self.logs(step) / f"{index}.log"  # One process each, so that memory is freed.
            if self.report.rehearsal:
                cases.append(unit.collect(self.pin, self.patched, test, log))
            else:
                cases += unit.run(
                    self.pin, self.patched, [test], log, gpu=True, ruled_out=ruled_out
                )
        _record(step, cases)
        if self.report.rehearsal:
            step.status = Status.of(not results.failures(cases))

    def for_engine(self, runtime: Runtime, engine: Engine) -> Runtime:
        runtime = msgspec.structs.replace(runtime, slots=self.slots).with_variables(engine.env)
        if self.report.rehearsal:
            runtime = runtime.like_a_card()
        if self.report.rehearsal and engine.rehearsal:
            plugin = str(self.pin.folder / engine.rehearsal)
            runtime = msgspec.structs.replace(runtime, test_path=[*runtime.test_path, plugin])
        if self.card:
            free, total = self.card.free_gib, self.card.total_gib
            runtime = runtime.sized_for(free, total, counts_others=engine.memory_counts_others)
        return runtime

    @cached_property
    def card(self) -> gpu.Gpu | None:
        if self.options.findings:
            return self.options.findings.card
        return next(iter(gpu.visible()), None) if self.patched.device == "cuda" else None

    def engine(self, suffix: str, engine: Engine) -> None:
        if self.options.tests:
            cases, compare = live_suite.cases(self.project), self.options.compare
            self.step(f"live tests{suffix}", partial(self.live_tests, engine, cases, compare))
        for index, chosen in enumerate([self.options.accuracy, *self.options.more_accuracy]):
            task = f", {chosen.dataset.name}" if index else ""
            if chosen.file and self.options.more_accuracy:
                task = f", {chosen.file.path.stem}"
            self.step(f"accuracy{task}{suffix}", partial(self.accuracy, chosen, engine))

    def live_tests(self, engine: Engine, cases: list[str], compare: bool, step: Step) -> None:
        project, logs = self.project, self.logs(step)
        ours, title = self.for_engine(self.patched, engine), step.name[0].upper() + step.name[1:]

        def work() -> None:
            with console.progress(title):
                warm = self.pool.runtime(ours)
                _record(step, live.run(project, warm, cases, logs, traits=engine.traits))

        self.reusing(step, live.inputs(project, ours, cases, engine.traits), work)
        if compare and step.cases:
            theirs = self.for_engine(self.unpatched, engine)
            with console.progress(f"{title}, unpatched"):
                step.unpatched, step.unpatched_reused = live.on_release(
                    project, theirs, cases, logs / "unpatched", self.store, engine.traits, self.pool
                )
            step.summary += f" (unpatched: {results.tally(step.unpatched)})"

    def observer(self, chosen: Plan, engine: Engine, step: Step) -> tuple[Observer, list[str]]:
        declared, notes = planning.declared(self.pin, chosen, self.checkout.git, self.report.tree)
        traits = [*self.pin.config.live.traits, *engine.traits]
        logs = self.logs(step)
        return Observer(self.project, chosen, declared, logs, self.store, traits, self.pool), notes

    def bisect(self, gated: Step, step: Step) -> None:
        """It works in a tree of its own. Uncommitted changes count as one last patch."""
        commits, engine = self.checkout.commits(), Engine({})
        subjects = [commit.subject for commit in commits]
        uncommitted = self.report.tree != self.checkout.git("rev-parse", "HEAD^{tree}")
        subjects += ["the changes that are not committed"] * uncommitted
        tree = apply.scratch_tree(self.checkout, "bisect")

        def built_at(number: int) -> Runtime:
            tree("checkout", "-q", "--force", "--detach", commits[number - 1].id)
            return self.for_engine(backends.build(self.pin, tree, self.patched.backend), engine)

        observer = self.observer(self.options.accuracy, engine, step)[0]
        release = self.for_engine(self.unpatched, engine)
        found = (
            gated.accuracy
            and subjects
            and bisect.run(observer, gated.accuracy, subjects, release, built_at)
        )
        if not found:
            step.status, step.summary = Status.SKIPPED, "there is no failed comparison to bisect"
            return
        named = [f'patch {number}, "{subjects[number - 1]}"' for number in found.suspects]
        step.status, step.summary = Status.FAILED, f"the gate first fails at {' or '.join(named)}"
        lines = [*found.notes, text.headline(found.claim), *text.evidence(found.claim)]
        step.detail = "\n".join([f"\nBisected: {step.summary}", *(f"  {line}" for line in lines)])

    def accuracy(self, chosen: Plan, engine: Engine, step: Step) -> None:
        observer, notes = self.observer(chosen, engine, step)
        ours = self.for_engine(self.patched, engine)

        def work() -> None:
            step.accuracy = gate.run(observer, self.for_engine(self.unpatched, engine), ours, notes)
            step.status = gate.verdict(step.accuracy)
            held = [claim.verdict == Status.PASSED for claim in step.accuracy.claims if claim.gated]
            step.summary = f"{step.accuracy.task}: {sum(held)} of {len(held)} claims hold"

        key = files.digest(saved.setting(self.pin, ours), observer.inputs, repr(chosen))
        self.reusing(step, key, work)


def _record(step: Step, cases: list[Case]) -> None:
    step.cases, step.summary = cases, results.tally(cases) if cases else "no test ran"
    step.status = Status.of(results.all_passed(cases))


def run(project: Project, options: Options) -> Report:
    """Run the steps, replace the report folder, and return the report whether it passed or not."""
    with project.locked(), Pool(project.report / "logs") as pool:
        files.remove(project.report)
        current = _Run(project, options, pool)
        current.all()
        report = current.report
        report.passed = results.overall(step.status for step in report.steps) == Status.PASSED
        if report.tree:
            report.patches = by_patch.rows(current.checkout.git, current.checkout.commits(), report)
        store.save(report, project.report)
    return report
