"""The two sides of a comparison: a pin with its series, or a release or commit with none."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from vllm_series.changes.source.tree import Tree
from vllm_series.new_pin import init
from vllm_series.pins import download, target
from vllm_series.pins.pin import FILE_NAME, Download, Pin
from vllm_series.pins.project import Project, pins_in
from vllm_series.pins.shipped import SHIPPED
from vllm_series.pins.target import NewBase
from vllm_series.series.checkout import apply, backup, base
from vllm_series.system import files, hints
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Commit, Git


@dataclass(frozen=True)
class PinSide:
    project: Project

    @property
    def name(self) -> str:
        return self.project.pin.name

    @cached_property
    def _checkout(self) -> tuple[Git, str, list[Commit]]:
        checkout = apply.current(self.project)
        return checkout.git, backup.snapshot(checkout.git), checkout.commits()

    @property
    def commits(self) -> list[Commit]:
        return self._checkout[2]

    @cached_property
    def tree(self) -> Tree:
        return Tree(*self._checkout[:2])

    @cached_property
    def release(self) -> Tree:
        return Tree(base.repository(self.project.pin), base.TAG)


@dataclass(frozen=True)
class StockSide:
    """It gets a pin of its own only if a server of it is needed."""

    root: Path
    source: NewBase
    commits = ()

    @property
    def name(self) -> str:
        return self.source.version

    @cached_property
    def release(self) -> Tree:
        return Tree(base.repository(self.source.as_pin(self.root)), base.TAG)

    @property
    def tree(self) -> Tree:
        return self.release

    @cached_property
    def project(self) -> Project:
        key = files.digest(self.source.as_pin(self.root).base_key)
        root = self.root / "work" / ".releases" / key
        folder = root / "patches" / self.name
        with files.locked(root.with_suffix(".lock")):
            if not (folder / FILE_NAME).exists():
                init.for_source(self.source, folder)
        return Project(root, Pin.load(folder))


Side = PinSide | StockSide


def find(project: Project, to: str) -> Side:
    """A name that a pin has means that pin, with its series."""
    pins = pins_in(project.pin.folder.parent)
    if project.pin.folder.parent in (project.root / "patches", SHIPPED / "patches"):
        pins = pins_in(SHIPPED / "patches") | pins_in(project.root / "patches")
    if to == target.LATEST and to not in pins:
        to = download.latest_version()
    if to in pins:
        return PinSide(Project.find(project.root, to, pins[to]))
    return StockSide(project.root, target.find(to, project.pin.config.version))


@dataclass(frozen=True)
class Step:
    """A release or a commit between the two sides."""

    label: str
    # What `TO=` would call it.
    to: str


def between(old: PinSide, new: Side) -> list[Step]:
    """Return what lies between the two, in order, and last the new side itself."""
    config = old.project.pin.config
    if isinstance(new, StockSide) and new.source.clone:
        return _commits_between(old, new.source)
    ends = [Version(config.version), Version(_version_of(new))]
    if config.git or ends[1].local:
        raise UsageError(
            f"{hints.option('bisect')} needs two releases, or {hints.option('to', 'CLONE@REF')}"
        )
    inner = [v for v in download.releases() if min(ends) < v < max(ends)]
    ordered = sorted(inner, reverse=ends[0] > ends[1])
    return [*(Step(str(v), str(v)) for v in ordered), Step(new.name, "")]


def _version_of(side: Side) -> str:
    return side.name if isinstance(side, StockSide) else side.project.pin.config.version


def _commits_between(old: PinSide, to: NewBase) -> list[Step]:
    assert to.clone and not isinstance(to.source, Download)
    clone = Git.open(to.clone)
    config = old.project.pin.config
    start = target.commit_of(clone, config.git.commit if config.git else f"v{config.version}")
    commits = clone.commits("--first-parent", f"{start}..{to.source.commit}")
    return [Step(commit.label, f"{to.clone}@{commit.id}") for commit in commits]
