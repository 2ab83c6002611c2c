"""The `installed` backend: a tree's Python files, on the kernels and packages of another Python.

That Python's folders are only read. Its built files are copied, its bytecode goes to our cache,
and so do the test tools that it lacks.
"""

import json
import os
import re
import shutil
import sys
from functools import cache as once
from importlib.metadata import distributions
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vllm_series.build import environment, locks, uv
from vllm_series.build.runtime import PRIVATE, BackendChoice, InstalledPython
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import shipped_defaults
from vllm_series.series import following
from vllm_series.system import cache, console, files, fingerprints, hints, process
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Git, decode

NAME = "installed"

_DESCRIBE = """
import importlib.metadata as m, importlib.util, json, platform, sys
spec = importlib.util.find_spec("vllm")
found = [d for d in m.distributions() if d.metadata["Name"]][::-1]
print(json.dumps({
    "package": spec and spec.origin and spec.submodule_search_locations[0] or "",
    "prefix": sys.prefix,
    "folders": sorted({str(d.locate_file("")) for d in found}),
    "python_version": platform.python_version(),
    "packages": {d.metadata["Name"]: d.version for d in found},
}))
"""
_DEVICE = "from vllm.platforms import current_platform as p; print('\\ndevice', p.device_type)"


class Installed(msgspec.Struct, frozen=True):
    """What another Python has. `package` is the folder of its vLLM."""

    package: str
    prefix: str
    python_version: str
    packages: dict[str, str]
    # The folders that its packages are installed in.
    folders: list[str]


def backend_for(backend: BackendChoice, python: str | os.PathLike[str] | None) -> BackendChoice:
    """Join the two options into the one choice that the rest of the harness passes on."""
    if python is None and backend != NAME:
        return backend
    if python is None or backend not in (None, NAME):
        both = f"{hints.option('backend', NAME)} and {hints.option('python', 'PATH')}"
        raise UsageError(f"{both} go together")
    path = Path(python).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise UsageError(f"{python} is not a program that can be run")
    return InstalledPython(str(Path(found).absolute()))  # Not resolved: a venv's is a link.


def variables(found: Installed) -> dict[str, str]:
    """The kernels' copies can no longer find libraries by their place, so name those folders."""
    beside = [Path(f"{found.package}.libs")]
    if Path(found.prefix, "conda-meta").is_dir():
        beside.append(Path(found.prefix, "lib"))
    paths = [*(str(p) for p in beside if p.is_dir()), os.environ.get("LD_LIBRARY_PATH", "")]
    libraries = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))} if any(paths) else {}
    return {"PYTHONPYCACHEPREFIX": str(cache.root() / "bytecode"), **libraries}


def _ask(python: str, code: str) -> str:
    env = (
        environment.inherited() | PRIVATE | {"PYTHONPYCACHEPREFIX": str(cache.root() / "bytecode")}
    )
    return decode(process.run([python, "-c", code], cwd=Path("/"), env=env).stdout)


@once
def describe(python: str) -> Installed:
    try:
        found = msgspec.json.decode(_ask(python, _DESCRIBE).splitlines()[-1], type=Installed)
    except (process.CommandError, msgspec.MsgspecError, IndexError, OSError) as error:
        raise UsageError(f"{python} is not a working Python: {error}") from None
    packages = {str(canonicalize_name(name)): version for name, version in found.packages.items()}
    if not found.package or "vllm" not in packages:
        raise UsageError(f"{python} has no vLLM installed")
    return msgspec.structs.replace(found, packages=dict(sorted(packages.items())))


def require_version(pin: Pin, python: str) -> Installed:
    found = describe(python)
    version = found.packages["vllm"]
    (wanted, _, commit) = pin.config.version.partition("+")
    if version.partition("+")[0] != wanted and not (commit and commit[:8] in version):
        raise SeriesError(
            f"{python} has vLLM {version}, and pin {pin.name} is for {pin.config.version}",
            f"Carry the series there with {hints.command('rebase', to=version.partition('+')[0])}.",
        )
    return found


@once
def device(python: str) -> str:
    """Return the kind of device that this vLLM runs on, as vLLM itself names it."""
    if "cpu" in describe(python).packages["vllm"]:
        return "cpu"
    try:
        named = re.findall(r"^device (\w+)$", _ask(python, _DEVICE), re.MULTILINE)
    except process.CommandError:  # Old releases give a platform that they do not know no type.
        named = []
    if not named:
        console.warn(f"the vLLM of {python} finds no device here, so it can start no server")
    return named[-1] if named else "cpu"


def kernels(pin: Pin, tree: Git, found: Installed) -> Path:
    """Return a folder with copies of the installed files that the release's source lacks."""
    package = Path(found.package)
    present = {f"vllm/{path.relative_to(package)}": path for path in files.files_under(package)}
    listing = (entry.split(None, 3) for entry in tree.names("ls-tree", "-r", "refs/tags/base"))
    source = {path: blob for _, _, blob, path in listing}
    # If the series is installed there already, its new files must not reach the unpatched tree.
    patches = b"".join(patch.mail for patch in following.load(pin))
    added = {decode(name) for name in re.findall(rb"^\+\+\+ b/(.*?)\t?$", patches, re.MULTILINE)}
    state = package / ".series-overlay" / "state.json"
    if state.exists():
        added |= set(json.loads(state.read_bytes())["files"])
    built = [n for n in present if n not in source and n not in added and "/.series-" not in n]

    def make(out: Path) -> None:
        (out / "vllm").mkdir()
        for name in built:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(present[name], out / name)
        shared = [n for n in present if n in source and n not in added and n != "vllm/_version.py"]
        paths = "".join(f"{present[name]}\n" for name in shared).encode()
        blobs = tree("hash-object", "--no-filters", "--stdin-paths", stdin=paths).split()
        differing = [name for name, blob in zip(shared, blobs, strict=True) if source[name] != blob]
        files.write(out / "differing", "\n".join(differing))

    content = fingerprints.of([package]).content
    folder = cache.entry("kernels", files.digest(pin.base_key, content, *built), make)
    _warn_about(found.package, (folder / "differing").read_text())
    return folder


@once
def _warn_about(package: str, differing: str) -> None:
    if differing:
        names = console.some(differing.split("\n"))
        console.warn(f"{package} has its own {names}. The release's are checked in their place.")


def tools(pin: Pin, found: Installed, environment_name: str | None) -> Path:
    """Return a folder with the test tools that the other Python lacks, and with nothing it has."""
    spec = pin.config.environments.get(environment_name or "")
    unpinned = [name for name in spec.packages if "==" not in name] if spec else []
    wanted = sorted({*shipped_defaults().new_pin.test_packages, *unpinned})
    has_lock = environment_name and pin.lock_file(environment_name).exists()
    locked = locks.versions(pin, environment_name) if environment_name and has_lock else {}
    short = found.python_version.rpartition(".")[0]
    markers = {"python_version": short, "python_full_version": found.python_version, "extra": ""}
    # The lock's versions were chosen for the pin's own Python.
    locked = locked if short == pin.config.python else {}

    def make(folder: Path) -> None:
        have = set(found.packages)
        pending = list(map(Requirement, wanted))
        while missing := {
            name: f"{name}=={locked[name]}" if name in locked else f"{name}{needed.specifier}"
            for needed in pending
            if (name := canonicalize_name(needed.name)) not in have
            and (not needed.marker or needed.marker.evaluate(markers))
        }:
            console.say(f"Installing {console.some(sorted(missing))} beside that Python's packages")
            options = ("--no-deps", "--python", sys.executable, "--python-version", short)
            uv.run_uv(
                cache.log_of(folder),
                "pip",
                "install",
                *options,
                "--target",
                folder,
                *missing.values(),
            )
            have |= missing.keys()
            added = distributions(path=[str(folder)])
            pending = [Requirement(line) for tool in added for line in tool.requires or ()]

    return cache.entry("tools", files.digest(short, repr((wanted, locked)), *found.packages), make)
