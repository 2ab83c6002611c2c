"""Lock files: resolving a pin's environments into exact versions and hashes, and reading them."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vllm_series.build.uv import uv
from vllm_series.pins.pin import Environment, Pin
from vllm_series.pins.project import Project
from vllm_series.series.checkout import apply
from vllm_series.system import console, files, process
from vllm_series.system.errors import SeriesError

# Returns the text of a file in a tree, or None if the tree has no such file.
Reader = Callable[[str], str | None]

_MAX_LOCK_BYTES = 16 * files.MIB
_PLATFORM = "x86_64-manylinux_2_34"


def read(pin: Pin, name: str) -> str:
    return files.read_text(pin.lock_file(name), _MAX_LOCK_BYTES)


def versions(pin: Pin, name: str) -> dict[str, str]:
    """Return the version of each package in a lock file, by its normalised name."""
    return dict(re.findall(r"^([\w.-]+)==([^\s;]+)", read(pin, name), re.MULTILINE))


def lock(project: Project) -> list[Path]:
    """Resolve every environment of a pin against its checkout, then rewrite the lock files."""
    project.require_own_series()
    pin = project.pin
    with project.locked():
        tree = apply.ensure(project).path
        resolved = {
            pin.lock_file(name): resolve(pin, name, tree)
            for name in pin.config.environments
            if pin.lock_file(name).parent == pin.folder  # The others are those of its leader.
        }
        for path, text in resolved.items():
            files.write(path, text)
    return list(resolved)


def reader(tree: Path) -> Reader:
    return lambda name: files.read_text(tree / name) if (tree / name).is_file() else None


def requirements(file: str, read_file: Reader) -> Iterator[str]:
    """Yield the requirements in a file and in those that it includes, without pip's options.

    Upstream's options name package indexes, which must not get into a lock.
    """
    pending = [file]
    seen = set()
    while pending:
        seen.add(name := pending.pop())
        if (text := read_file(name)) is None:
            raise SeriesError(f"the tree has no {name}")
        for raw in text.replace("\\\n", " ").split("\n"):
            line = re.sub(r"(^|\s)#.*", "", raw).strip()
            if included := re.match(r"(?:-r|--requirement)[ =]*(\S+)", line):
                path = os.path.normpath(PurePosixPath(name).parent / included[1])
                if path not in seen:
                    pending.append(path)
            elif line and not line.startswith("-"):
                yield line


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def _with_versions(spec: Environment, tree: Path) -> list[str]:
    """Return the environment's packages, with what `versions_from` asks of those that are bare."""
    if not spec.versions_from:
        return spec.packages
    bare = {name_of(name) for name in spec.packages if re.fullmatch(r"[\w.-]+", name)}
    asked = requirements(spec.versions_from, reader(tree))
    return [*spec.packages, *(line for line in asked if name_of(line) in bare)]


def _as_tested(spec: Environment, tree: Path, wanted: list[str]) -> Iterator[str]:
    """Yield upstream's tested versions, unless the series' own requirements rule one out."""
    read_file = reader(tree)
    for package, names in spec.as_tested.items():
        text = "\n".join(filter(None, map(read_file, names)))
        if found := re.search(rf"(?m)^{re.escape(package)}==([\w.]+)", text):
            asked = (Requirement(line) for line in wanted if name_of(line) == package)
            if all(not one.url and found[1] in one.specifier for one in asked):
                yield found[0]


def resolve(pin: Pin, name: str, tree: Path) -> str:
    """Return the text of a lock file: versions and hashes, and no index's address."""
    spec = pin.environment(name)
    hint = (
        f"Under [environments.{name}] in {pin.file}, `overrides` can ask for another version of a "
        "package, and `exclude` can leave one out. No lock file was changed."
    )
    try:
        wanted = [line for file in spec.files for line in requirements(file, reader(tree))]
        packages = [*_with_versions(spec, tree), *_as_tested(spec, tree, wanted)]
    except SeriesError as error:
        raise SeriesError(str(error), hint) from None
    with (
        console.progress(f"Resolving the {name} environment"),
        tempfile.NamedTemporaryFile("w", prefix="vllm-series-", suffix=".txt") as overrides,
    ):
        # A marker that is never true removes a package, whoever asks for it.
        overrides.write("".join(f"{p}; sys_platform == 'never'\n" for p in spec.exclude))
        overrides.write("".join(f"{requirement}\n" for requirement in spec.overrides))
        overrides.flush()
        command, env = uv(
            *("pip", "compile", "-", "--generate-hashes", "--no-header", "--no-annotate"),
            *("--python", sys.executable, "--python-version", pin.config.python),
            *("--python-platform", _PLATFORM),
            *(("--overrides", overrides.name) if spec.exclude or spec.overrides else ()),
            *(("--exclude-newer", spec.exclude_newer) if spec.exclude_newer else ()),
        )
        try:
            stdin = "\n".join([*wanted, *packages]).encode()
            return process.run(command, env=env, stdin=stdin).stdout.decode()
        except process.CommandError as error:
            message = f"cannot resolve the {name} environment:\n{process.tail(error.output)}"
            raise SeriesError(message, hint) from None
