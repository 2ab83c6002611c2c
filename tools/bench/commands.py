"""The harness's own commands, each run as a user runs it, in a scratch project."""

import itertools
import os
import shlex
from collections.abc import Callable
from pathlib import Path

from tools.bench.measure import Cost, Timing, cost, timed
from vllm_series.pins import download
from vllm_series.pins.project import Project
from vllm_series.pins.shipped import SHIPPED
from vllm_series.series import followers, patch_files
from vllm_series.series.checkout import apply, base
from vllm_series.system import cache, files, process
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git
from vllm_series.system.turns import in_turns

_ROUNDS = 5
_SIZES = (100, 1000)


def _copy(project: Project, root: Path, *, patches: bool = True) -> Project:
    folder = root / "patches" / project.pin.name
    followers.copy_whole(project.pin, folder)
    if not patches:
        patch_files.store(folder, [])
    return Project.find(root, project.pin.name)


def _command(project: Project, name: str) -> list[str]:
    return [
        f"{SHIPPED}/scripts/vllm-series",
        name,
        f"--root={project.root}",
        f"--pin={project.pin.name}",
    ]


def _runner(project: Project, name: str) -> Callable[[], object]:
    return lambda: process.run(_command(project, name))


def plain_apply(
    project: Project, folder: Path, patches_of: Path | None = None
) -> Callable[[], float]:
    """Time tar and git alone. `patches_of` is another pin, whose patches need not apply."""
    if project.pin.config.sdist is None:
        raise UsageError("this benchmark needs a pin with an sdist")
    sdist = shlex.quote(str(download.fetch(project.pin, project.pin.config.sdist)))
    source = patches_of or project.pin.folder
    patches = [str(source / patch.name) for patch in patch_files.load(source)]
    script = (
        f"tar xf {sdist} --strip-components=1 && git init -q && git add -Af && git commit -qm base"
    )
    if patches:
        script += f" && git am -qk {shlex.join(patches)}" + (" || true" if patches_of else "")

    def empty() -> None:
        files.remove(folder)
        folder.mkdir()

    return timed(lambda: process.run(["sh", "-c", script], cwd=folder, env=Git(folder).env), empty)


def applying(original: Project, scratch: Path) -> list[Timing]:
    project = _copy(original, scratch / "project")
    run = _runner(project, "apply")
    own_cache = scratch / "cache" / "vllm-series"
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
        plain_apply(project, scratch / "plain"),
        timed(with_own_cache, forget_all_but_the_sdist),
        timed(run, lambda: files.remove(project.work)),
        timed(run),
    ]
    plain, first, again, idle = in_turns(samplers, _ROUNDS)
    return [
        Timing("apply from a cached sdist / tar, commit, am", first, plain),
        Timing("apply in a second clone / the same", again, plain),
        Timing("apply with nothing to do / the same", idle, plain),
    ]


def building(original: Project, scratch: Path) -> list[Timing]:
    project = _copy(original, scratch / "project")
    module = apply.ensure(project).path / "vllm" / "__init__.py"

    def edit() -> None:
        module.write_text(module.read_text() + "# An edit.\n")

    samplers = [timed(_runner(project, "build"), edit), plain_apply(project, scratch / "plain")]
    build, plain = in_turns(samplers, _ROUNDS)
    return [Timing("build after a Python edit / tar, commit, am", build, plain)]


def _cost(project: Project, name: str, *options: str) -> Cost:
    return cost([*_command(project, name), *options], project.root / "bench.log", every=0.1)


def scaling(original: Project, scratch: Path) -> list[Timing]:
    small, large = _SIZES
    samplers = [_sized(original, scratch / str(size), size) for size in (large, small)]
    many, few = in_turns(samplers, 3, warm_up=False)

    def of(rounds: list[dict[str, Cost]], name: str, what: str = "seconds") -> list[float]:
        return [getattr(costs[name], what) for costs in rounds]

    found = []
    for name in many[0]:
        title = f"{name}, {large:,} patches / {small}"
        found.append(Timing(title, of(many, name), of(few, name)))
        memory = of(many, name, "gib"), of(few, name, "gib")
        found.append(Timing(f"peak memory of {title}", *memory, memory=True))
    for size, rounds in ((small, few), (large, many)):
        title = f"rebase / apply, {size:,} patches"
        found.append(Timing(title, of(rounds, "rebase"), of(rounds, "apply")))
    return found


def _sized(original: Project, root: Path, size: int) -> Callable[[], dict[str, Cost]]:
    """Return a sampler that takes `size` one-line patches through each command in turn."""
    project = _copy(original, root, patches=False)
    loose = root / "loose"
    names = apply.ensure(project).git.names("ls-files", "vllm/*.py")
    lengths = {name: (project.checkout / name).read_bytes().count(b"\n") for name in names}
    for number, name in zip(range(size), itertools.cycle(n for n in names if lengths[n])):
        hunk = f"@@ -{lengths[name]},0 +{lengths[name] + 1} @@\n+# Patch {number}.\n"
        files.write(loose / f"{number}.patch", f"--- a/{name}\n+++ b/{name}\n{hunk}")
        lengths[name] += 1
    upstream = base.repository(project.pin).clone(root / "upstream")
    upstream("checkout", "-q", "--detach", base.TAG)
    files.write(upstream.path / "NEWS", "A later commit.\n")
    upstream("add", "NEWS")
    upstream("commit", "-q", "-m", "Move on")

    def sample() -> dict[str, Cost]:
        patch_files.store(project.pin.folder, [])
        for folder in (project.work, project.folder_for("next")):
            files.remove(folder)
        apply.ensure(project)
        costs = {"import": _cost(project, "import", "--files", str(loose))}
        costs["export"] = _cost(project, "export")
        files.remove(project.work)
        costs["apply"] = _cost(project, "apply")
        costs["rebase"] = _cost(project, "rebase", "--to", str(upstream.path), "--name", "next")
        return costs

    return sample
