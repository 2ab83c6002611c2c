"""The harness's own commands, each run as a user runs it, in a scratch project."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from vllm_series.checkout import apply
from vllm_series.commands.bench.measure import Comparison, in_turns, timed
from vllm_series.patchfiles import series
from vllm_series.pins import download
from vllm_series.pins.project import INSTALLED, SHIPPED, Project
from vllm_series.system import cache, files, process
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git

_ROUNDS = 5


def _copy(project: Project, root: Path, *, patches: bool = True) -> Project:
    skip = None if patches else shutil.ignore_patterns("*.patch")
    shutil.copytree(project.pin.folder, root / "patches" / project.pin.name, ignore=skip)
    return Project.find(root, project.pin.name)


def _command(project: Project, name: str) -> list[str]:
    program = (
        [sys.executable, "-m", "vllm_series"] if INSTALLED else [f"{SHIPPED}/scripts/vllm-series"]
    )
    return [*program, name, "--root", str(project.root), "--pin", project.pin.name]


def _runner(project: Project, name: str) -> Callable[[], object]:
    return lambda: process.run(_command(project, name))


def _plain_apply(project: Project, folder: Path) -> Callable[[], float]:
    if project.pin.config.sdist is None:
        raise UsageError("this benchmark needs a pin with an sdist")
    sdist = shlex.quote(str(download.fetch(project.pin, project.pin.config.sdist)))
    patches = [str(project.pin.folder / patch.name) for patch in series.load(project.pin.folder)]
    script = (
        f"tar xf {sdist} --strip-components=1 && git init -q && git add -Af && git commit -qm base"
    )
    script += f" && git am -qk {shlex.join(patches)}" if patches else ""

    def empty() -> None:
        files.remove(folder)
        folder.mkdir()

    return timed(lambda: process.run(["sh", "-c", script], cwd=folder, env=Git(folder).env), empty)


def applying(original: Project, scratch: Path) -> list[Comparison]:
    project = _copy(original, scratch / "project")
    run, own_cache = _runner(project, "apply"), scratch / "cache" / "vllm-series"
    own_cache.mkdir(parents=True)
    for kind in ("downloads", "harness"):
        (own_cache / kind).symlink_to(cache.root() / kind)

    def forget_all_but_the_sdist() -> None:
        files.remove(project.work)
        files.remove(own_cache / "bases")

    def with_own_cache() -> object:
        env = {**os.environ, "XDG_CACHE_HOME": str(own_cache.parent)}
        return process.run(_command(project, "apply"), env=env)

    samplers = [
        _plain_apply(original, scratch / "plain"),
        timed(with_own_cache, forget_all_but_the_sdist),
        timed(run, lambda: files.remove(project.work)),
        timed(run),
    ]
    plain, first, again, idle = in_turns(samplers, _ROUNDS)
    return [
        Comparison("apply from a cached sdist / tar, commit, am", first, plain, "at most 1.5"),
        Comparison("apply in a second clone / the same", again, plain),
        Comparison("apply with nothing to do / the same", idle, plain, "at most 0.5"),
    ]


def building(original: Project, scratch: Path) -> list[Comparison]:
    project = _copy(original, scratch / "project")
    module = apply.ensure(project).path / "vllm" / "__init__.py"

    def edit() -> None:
        module.write_text(module.read_text() + "# An edit.\n")

    samplers = [timed(_runner(project, "build"), edit), _plain_apply(original, scratch / "plain")]
    build, plain = in_turns(samplers, _ROUNDS)
    return [Comparison("build after a Python edit / tar, commit, am", build, plain, "at most 1")]


def scaling(original: Project, scratch: Path) -> list[Comparison]:
    samplers = [s for size in (100, 10) for s in _sized(original, scratch / str(size), size)]
    apply_100, export_100, apply_10, export_10 = in_turns(samplers, 3)
    return [
        Comparison("apply, 100 patches / 10", apply_100, apply_10, "at most 10"),
        Comparison("export, 100 patches / 10", export_100, export_10, "at most 10"),
    ]


def _sized(original: Project, root: Path, size: int) -> list[Callable[[], float]]:
    """Samplers of apply, and of an export in which every patch is new."""
    project = _copy(original, root, patches=False)
    repo = apply.ensure(project).git
    for number, name in enumerate(repo.names("ls-files", "vllm/*.py")[:size]):
        with (repo.path / name).open("a") as module:
            module.write(f"# Patch {number}.\n")
        repo("commit", "-q", "-m", f"Patch {number}", "--", name)
    _runner(project, "export")()

    def unexport() -> None:
        tip = repo("rev-parse", "HEAD")
        series.store(project.pin.folder, [])
        apply.apply(project)
        repo("reset", "-q", "--hard", tip)

    return [
        timed(_runner(project, "apply"), lambda: files.remove(project.work)),
        timed(_runner(project, "export"), unexport),
    ]
