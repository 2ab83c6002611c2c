"""The `wheel` command: the built tree as a wheel, and the package versions it was tested with."""

import email
import email.policy
import os
import re
import shutil
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from vllm_series.build import backends, locks, metadata
from vllm_series.build.runtime import BackendChoice, InstalledPython
from vllm_series.checks.static import examine
from vllm_series.pins.pin import Backend, CudaWheel, Pin, PythonOnly
from vllm_series.pins.project import Project
from vllm_series.series.checkout import apply, backup, built_links
from vllm_series.series.checkout.state import Checkout
from vllm_series.system import console, files, hints, process
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git, decode

_ZIP_EPOCH = "315532800"
_METADATA_POLICY = email.policy.EmailPolicy(utf8=True, max_line_length=0, refold_source="none")


def make(project: Project, backend_name: BackendChoice) -> tuple[Path, Path]:
    """Write the wheel and its constraints file. The same inputs give the same bytes."""
    pin = project.pin
    if isinstance(backend_name, InstalledPython):
        hint = f"To patch an installed vLLM, use {hints.command('overlay')}."
        raise UsageError("a wheel needs one of the pin's own backends", hint)
    with project.locked(), files.scratch(project.work / "trees" / "wheel") as scratch:
        checkout = apply.current(project)
        tree = backup.snapshot(checkout.git)
        examine.require_sound(checkout.git, project, checkout.synced.base, tree)
        backend = pin.backend(backends.build(pin, checkout.git, backend_name).backend)
        if differences := checkout.differences():
            console.warn(
                f"the wheel holds the checkout as it stands:{console.bullets(differences)}"
            )
        version = metadata.version(pin, backend, f"series.g{tree[:10]}")
        locked = locks.versions(pin, backend.environment)
        with console.progress(f"Packing vllm {version}"):
            content = scratch / "content"
            _copy_package(checkout.git, content)
            files.write(content / "vllm" / "_version.py", metadata.version_module(version))
            info = content / f"vllm-{version}.dist-info"
            files.write(info / "METADATA", _metadata(checkout, version, locked, backend))
            files.write(info / "WHEEL", _wheel_file(pin, backend))
            groups = metadata.entry_points(checkout.path, backend)
            files.write(info / "entry_points.txt", metadata.entry_points_text(groups))
            if (checkout.path / "LICENSE").exists():
                for folder in (info, info / "licenses"):  # Where old and new metadata expect it.
                    files.write(folder / "LICENSE", (checkout.path / "LICENSE").read_bytes())
            for path in files.files_under(content):
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            pack = [sys.executable, "-I", "-m", "wheel", "pack", str(content), "-d", str(scratch)]
            process.run(pack, env={**os.environ, "SOURCE_DATE_EPOCH": _ZIP_EPOCH})
        packed = next(scratch.glob("*.whl"))
        dist = project.root / "dist"
        constraints = dist / f"vllm-{version}-constraints.txt"
        files.write(constraints, "".join(f"{name}=={v}\n" for name, v in locked.items()))
        files.write(dist / packed.name, packed.read_bytes())
        return dist / packed.name, constraints


def _copy_package(tree: Git, target: Path) -> None:
    names = tree.names("ls-files", "--cached", "--others", "--exclude-standard", "vllm")
    for path in files.files_under(tree.path, [*names, *built_links.listed(tree.path)]):
        copy = target / path.relative_to(tree.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def _requirements(checkout: Checkout, backend: Backend) -> tuple[set[str], set[str]]:
    """Return the lines that the series takes out of what vLLM needs to run, and those it adds."""
    repo = checkout.git

    def in_release(name: str) -> str | None:
        found = repo.read(checkout.synced.base, name)
        return None if found is None else decode(found)

    names = checkout.project.pin.environment(backend.environment).files
    names = [name for name in names if not re.search(r"build|test|lint|dev|docs", name)]
    old, new = (
        {
            line
            for name in names
            if read(name) is not None
            for line in locks.requirements(name, read)
        }
        for read in (in_release, locks.reader(repo.path))
    )
    return old - new, new - old


def _metadata(checkout: Checkout, version: str, locked: dict[str, str], backend: Backend) -> str:
    """Return PKG-INFO with the series' changes, less the release's needs that the lock lacks."""
    source = checkout.path / "PKG-INFO"
    text = files.read_text(source) if source.exists() else "Metadata-Version: 2.1\nName: vllm\n"
    info = email.message_from_string(text, policy=_METADATA_POLICY)
    # A git tree has no PKG-INFO, so the lock is all that is known of its needs.
    stated = info.get_all("Requires-Dist", []) if source.exists() else locked
    needs = [r for r in map(Requirement, stated) if r.marker or canonicalize_name(r.name) in locked]
    for needed in needs:
        # PKG-INFO speaks for the CUDA build. Another backend may be locked to another version.
        tested = locked.get(canonicalize_name(needed.name))
        applies = not needed.marker or needed.marker.evaluate({"extra": ""})
        if tested and applies and not needed.specifier.contains(tested, prereleases=True):
            needed.specifier = SpecifierSet(f"=={tested}")
    removed, added = (list(map(Requirement, sorted(s))) for s in _requirements(checkout, backend))
    changed = {canonicalize_name(r.name) for r in (*removed, *added)}
    needs = [
        r for r in needs if canonicalize_name(r.name) not in changed or "extra" in str(r.marker)
    ]
    needs += added
    if unlocked := [
        str(r)
        for r in added
        if not r.specifier.contains(locked.get(canonicalize_name(r.name), "0"), prereleases=True)
        or canonicalize_name(r.name) not in locked
    ]:
        console.warn(
            f"the series needs {console.some(unlocked)}, which the lock file lacks, so the "
            f"checks ran without it; run {hints.command('lock')}"
        )
    del info["Version"], info["Requires-Dist"]
    info["Version"] = version
    for line in [*map(str, needs), *backend.requires]:
        info["Requires-Dist"] = line
    description = str(info.get_payload())
    info.set_payload("")
    return info.as_string() + description


def _wheel_file(pin: Pin, backend: Backend) -> str:
    python = "cp" + "".join(pin.config.python.split(".")[:2])
    tags = [f"{python}-{python}-linux_x86_64"]
    if isinstance(backend, PythonOnly):
        tags = ["py3-none-any"]
    elif isinstance(backend, CudaWheel) and pin.config.wheel:
        tags = sorted(map(str, parse_wheel_filename(pin.config.wheel.filename)[3]))
    pure = str(isinstance(backend, PythonOnly)).lower()
    lines = ["Wheel-Version: 1.0", "Generator: vllm-series", f"Root-Is-Purelib: {pure}"]
    return "".join(f"{line}\n" for line in (*lines, *(f"Tag: {tag}" for tag in tags)))
