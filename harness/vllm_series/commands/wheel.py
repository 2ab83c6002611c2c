"""The `wheel` command: the built tree as a wheel, and the package versions it was tested with."""

import email
import email.policy
import os
import shutil
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from vllm_series.checkout import apply, backup, built_links
from vllm_series.pins.pin import Backend, CudaWheel, Pin, PythonOnly
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, locks, metadata
from vllm_series.system import console, files, process
from vllm_series.system.git import Git

_ZIP_EPOCH = "315532800"
_METADATA_POLICY = email.policy.EmailPolicy(utf8=True, max_line_length=0, refold_source="none")


def make(project: Project, backend_name: str | None) -> tuple[Path, Path]:
    """Write the wheel and its constraints file. The same inputs give the same bytes."""
    pin = project.pin
    with project.locked(), files.scratch(project.work / "trees" / "wheel") as scratch:
        checkout = apply.current(project)
        backend = pin.backend(backends.build(pin, checkout.git, backend_name).backend)
        if differences := checkout.differences():
            console.warn(
                f"the wheel holds the checkout as it stands:{console.bullets(differences)}"
            )
        version = metadata.version(pin, backend, f"series.g{backup.snapshot(checkout.git)[:10]}")
        locked = locks.versions(pin, backend.environment)
        with console.progress(f"Packing vllm {version}"):
            content = scratch / "content"
            _copy_package(checkout.git, content)
            files.write(content / "vllm" / "_version.py", metadata.version_module(version))
            info = content / f"vllm-{version}.dist-info"
            files.write(info / "METADATA", _metadata(checkout.path, version, locked, backend))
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
        packed, dist = next(scratch.glob("*.whl")), project.root / "dist"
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


def _metadata(tree: Path, version: str, locked: dict[str, str], backend: Backend) -> str:
    """Return PKG-INFO without the requirements that the lock lacks."""
    source = tree / "PKG-INFO"
    text = files.read_text(source) if source.exists() else "Metadata-Version: 2.1\nName: vllm\n"
    info = email.message_from_string(text, policy=_METADATA_POLICY)
    # A git tree has no PKG-INFO, so the lock is all that is known of its needs.
    stated = info.get_all("Requires-Dist", []) if source.exists() else locked
    needs = [r for r in map(Requirement, stated) if r.marker or canonicalize_name(r.name) in locked]
    del info["Version"], info["Requires-Dist"]
    info["Version"] = version
    for needed in [*map(str, needs), *backend.requires]:
        info["Requires-Dist"] = needed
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
