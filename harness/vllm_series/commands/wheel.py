"""`make wheel`: the built tree as a wheel, with the versions that it was tested with."""

import os
import re
import shutil
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vllm_series.checkout import apply, backup
from vllm_series.pins.pin import Backend, CudaWheel, Pin, PythonOnly
from vllm_series.pins.project import Project
from vllm_series.runtime import environment, links, metadata, runtime
from vllm_series.system import console, files, process
from vllm_series.system.git import Git

_ZIP_EPOCH = "315532800"


def make(project: Project, backend_name: str | None) -> tuple[Path, Path]:
    """The wheel and its constraints file. The same inputs give the same bytes."""
    pin = project.pin
    with project.locked(), files.scratch(project.work / "trees" / "wheel") as scratch:
        checkout = apply.ensure(project)
        backend = pin.backend(runtime.build(pin, checkout.git, backend_name).backend)
        if differences := checkout.differences():
            console.warn(
                f"the wheel holds the checkout as it stands:{console.bullets(differences)}"
            )
        version = metadata.version(pin, backend, f"series.g{backup.snapshot(checkout.git)[:10]}")
        locked = environment.versions(pin, backend.environment)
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
    for path in files.files_under(tree.path, [*names, *links.listed(tree.path)]):
        copy = target / path.relative_to(tree.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def _metadata(tree: Path, version: str, locked: dict[str, str], backend: Backend) -> str:
    """The release's, less the requirements that this backend's environment does without."""
    source = tree / "PKG-INFO"
    if not source.exists():  # A git tree: the lock is all that is known of its needs.
        needs = "".join(f"Requires-Dist: {name}\n" for name in locked)
        return f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n{needs}"
    headers, _, description = files.read_text(source).partition("\n\n")

    def keep(found: re.Match[str]) -> str:
        needed = Requirement(found[1])
        return found[0] if needed.marker or canonicalize_name(needed.name) in locked else ""

    headers = re.sub(r"^Requires-Dist: (.*)\n", keep, headers.rstrip() + "\n", flags=re.MULTILINE)
    headers = re.sub(r"^Version: .*", f"Version: {version}", headers, flags=re.MULTILINE)
    headers += "".join(f"Requires-Dist: {needed}\n" for needed in backend.requires)
    return f"{headers}\n{description}"


def _wheel_file(pin: Pin, backend: Backend) -> str:
    python = "cp" + "".join(pin.config.python.split(".")[:2])
    tags = [f"{python}-{python}-linux_x86_64"]
    if isinstance(backend, PythonOnly):
        tags = ["py3-none-any"]
    elif isinstance(backend, CudaWheel) and pin.config.wheel:
        interpreter, abi, platforms = pin.config.wheel.filename.removesuffix(".whl").split("-")[-3:]
        tags = [f"{interpreter}-{abi}-{platform}" for platform in platforms.split(".")]
    pure = str(isinstance(backend, PythonOnly)).lower()
    lines = ["Wheel-Version: 1.0", "Generator: vllm-series", f"Root-Is-Purelib: {pure}"]
    return "".join(f"{line}\n" for line in (*lines, *(f"Tag: {tag}" for tag in tags)))
