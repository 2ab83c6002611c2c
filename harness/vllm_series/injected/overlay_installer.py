"""Put a patch series into the vLLM that this Python would import, check it, or take it out.

usage: python OVERLAY.pyz install [--any-version] | verify | uninstall

--any-version also installs on another version of vLLM, if every file that the overlay changes
is the release's.
"""

# This is the overlay's __main__.py. It must run on the standard library of Python 3.8 and later.

from __future__ import annotations

import base64
import csv
import fcntl
import hashlib
import importlib.util
import io
import json
import os
import py_compile
import re
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT = 1
# Holds the original files, and the hashes of all that an overlay has written.
STATE = "vllm/.series-overlay"
STAGE = f"{STATE}-staged"
INIT = "vllm/__init__.py"
VERSION = "vllm/_version.py"
# While files are being swapped, this opens __init__.py, so that a half-patched vLLM cannot start.
GUARD = b'raise ImportError("a change of overlay was cut short; run its install again")\n'
NAMING = re.compile(rb"\n# Added by a vllm-series overlay\.\n.*\n")


class RefusedError(Exception):
    pass


class NoVllmError(RefusedError):
    pass


def sha256(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def short_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:8]


def fingerprint(sources: dict[str, bytes]) -> dict[str, str]:
    """Describe a release's Python files in little space: which they are, and what they hold."""
    names = sorted(name for name in sources if name != VERSION)
    hashes = "".join(str(sha256(sources[name])) for name in names)
    return {"names": " ".join(map(short_name, names)), "sha256": str(sha256(hashes.encode()))}


class Installation:
    """An installed vLLM. Names are relative to `site`, the folder that holds the package."""

    def __init__(self, manifest: dict[str, Any]) -> None:
        spec = importlib.util.find_spec("vllm")  # For a top-level name, this imports nothing.
        if spec is None or not spec.origin:
            raise NoVllmError(f"{sys.executable} has no vLLM")
        self.manifest = manifest
        self.site = Path(spec.origin).parent.parent
        self.state = self.site / STATE
        fcntl.flock(os.open(self.site / "vllm", os.O_RDONLY), fcntl.LOCK_EX)
        self.record = next(iter(sorted(self.site.glob("vllm-*.dist-info/RECORD"))), None)
        saved = json.loads(read(self.state / "state.json") or b"{}")
        if saved.get("format", FORMAT) > FORMAT:
            raise RefusedError(f"{self.state} was written by a newer overlay; uninstall with that")
        # For each file that an overlay has touched: its original hash, then those it was given.
        self.known: dict[str, list[str | None]] = saved.get("files", {})
        self.changes: dict[str, dict[str, Any]] = manifest["files"]

    def current(self, name: str) -> bytes | None:
        data = read(self.site / name)
        return data[len(GUARD) :] if name == INIT and data and data.startswith(GUARD) else data

    def version(self) -> str:
        metadata = read(self.record.with_name("METADATA")) if self.record else None
        found = re.search(rb"^Version: *(\S+)", metadata or b"", re.MULTILINE)
        return found[1].decode() if found else self.own_version() or "unknown"

    def own_version(self) -> str:
        text = NAMING.sub(b"", self.current(VERSION) or b"")
        found = re.search(rb"^__version__ = (?:version = )?['\"](.+)['\"]", text, re.MULTILINE)
        return found[1].decode() if found else ""

    def require_version(self) -> None:
        """Accept the release under any name, and a vLLM that this overlay was installed in."""
        wanted, _, commit = self.manifest["version"].partition("+")
        found = self.version()
        if found.partition("+")[0] == wanted or (commit and commit[:8] in found):
            return
        is_installed = f"series.g{self.manifest['id']}".encode() in (self.current(VERSION) or b"")
        if not is_installed and not self.has_the_releases_files():
            raise RefusedError(
                f"this overlay is for vLLM {wanted}, and {self.site} has {found}, whose Python "
                "files differ.\nTo install on it all the same, use `install --any-version`."
            )

    def has_the_releases_files(self) -> bool:
        """A build adds Python files of its own, which do not count."""
        release = self.manifest["release"]
        listed = set(release["names"].split())
        found = {str(path.relative_to(self.site)) for path in self.site.glob("vllm/**/*.py")}
        sources = {}
        for name in {*found, *self.known}:
            if short_name(name) in listed:
                with suppress(RefusedError):
                    data = self.original(name) if name in self.known else self.current(name)
                    sources[name] = data or b""
        return bool(fingerprint(sources) == release)

    def original(self, name: str) -> bytes | None:
        """Return the file as it was before any overlay. Raise if that cannot be known."""
        data = self.current(name)
        first = self.changes[name]["before"] if name in self.changes else self.known[name][0]
        if sha256(data) == first:
            return data
        if sha256(data) in self.known.get(name, ()) and self.known[name][0] == first:
            kept = read(self.state / first) if first else None
            if sha256(kept) == first:
                return kept
        raise RefusedError(f"{name} (missing)" if data is None else name)

    def originals(self, names: set[str]) -> dict[str, bytes | None]:
        found = {}
        changed = []
        for name in sorted(names):
            try:
                found[name] = self.original(name)
            except RefusedError as error:
                changed.append(f"\n  {self.site}/{error}")
        if changed:
            raise RefusedError(
                "these files are neither the release's nor an overlay's, so nothing was written:"
                + "".join(changed)
            )
        return found

    def patched(self, name: str, original: bytes | None) -> bytes | None:
        change = self.changes[name]
        lines = re.findall(rb"[^\n]*\n|[^\n]+", original or b"")
        for start, count, text in reversed(change["edits"]):
            lines[start : start + count] = [text.encode("latin-1")]
        data = b"".join(lines) if change["after"] else None
        if sha256(data) != change["after"]:
            raise RefusedError(f"the overlay is damaged: it does not give the right {name}")
        return data

    def named_version(self) -> bytes:
        """Return _version.py with the series' name, which a running server shows at /version."""
        own = re.sub(r"[+.]series\.g\w+", "", self.own_version() or self.version())
        name = f"{own}{'.' if '+' in own else '+'}series.g{self.manifest['id']}"
        line = f"\n# Added by a vllm-series overlay.\n__version__ = version = {name!r}\n"
        return self.plain_version() + line.encode()

    def plain_version(self) -> bytes:
        if (data := self.current(VERSION)) is None:
            raise RefusedError(f"{self.site / VERSION} is missing, so this is no built vLLM")
        return NAMING.sub(b"", data)

    def plain_record(self) -> bytes:
        data = (read(self.record) if self.record else None) or b""
        return (read(self.state / "RECORD") or data) if STATE.encode() in data else data

    def record_with(self, files: dict[str, bytes | None]) -> bytes:
        """Return RECORD with these files, so that installers can check and remove them."""
        deleted = [Path(name) for name, data in files.items() if data is None]
        bytecode = tuple(f"{path.parent}/__pycache__/{path.stem}." for path in deleted)
        listed = csv.reader(io.StringIO(self.plain_record().decode()))
        rows = [r for r in listed if r and r[0] not in files and not r[0].startswith(bytecode)]
        for name, data in sorted(files.items()):
            if data is not None:
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
                rows.append([name, f"sha256={digest.decode()}", str(len(data))])
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    def install(self, *, any_version: bool = False) -> str:
        if not any_version:
            self.require_version()
        originals = self.originals({*self.changes, *self.known})
        wanted = {n: self.patched(n, o) if n in self.changes else o for n, o in originals.items()}
        wanted[VERSION] = self.named_version()
        known = {
            name: list(
                dict.fromkeys([sha256(data), *self.known.get(name, ()), sha256(wanted[name])])
            )
            for name, data in originals.items()
        }
        state = {f"{STATE}/{sha256(data)}": data for data in originals.values() if data is not None}
        state[f"{STATE}/RECORD"] = self.plain_record()
        state[f"{STATE}/state.json"] = json.dumps({"format": FORMAT, "files": known}).encode()
        wanted = {**state, **wanted}
        if self.record:
            wanted[str(self.record.relative_to(self.site))] = self.record_with(wanted)
        done = "Installed" if self.write(wanted) else "Nothing to do: there is already"
        return f"{done} series.g{self.manifest['id']} in {self.site / 'vllm'}"

    def uninstall(self) -> str:
        if not self.known:
            for leftover in (self.state, self.site / STAGE):
                shutil.rmtree(leftover, ignore_errors=True)
            return f"No overlay is installed in {self.site / 'vllm'}"
        self.changes = {}
        wanted = self.originals(set(self.known))
        wanted[VERSION] = self.plain_version()
        if self.record:
            wanted[str(self.record.relative_to(self.site))] = self.plain_record()
        self.write(wanted)
        (self.state / "state.json").unlink()
        shutil.rmtree(self.state)
        return f"Restored the original files in {self.site / 'vllm'}"

    def verify(self) -> str:
        self.require_version()
        wanted = {name: hashes[0] for name, hashes in self.known.items()}
        wanted.update({name: change["after"] for name, change in self.changes.items()})
        wanted[VERSION] = sha256(self.named_version())
        wanted.setdefault(INIT, sha256(self.current(INIT)))
        wrong = [name for name in sorted(wanted) if sha256(read(self.site / name)) != wanted[name]]
        wrong += [
            f"{name} (its bytecode)" for name in wanted if has_stale_bytecode(self.site / name)
        ]
        if wrong:
            listed = "".join(f"\n  {self.site}/{name}" for name in wrong)
            raise RefusedError(f"series.g{self.manifest['id']} is not in force; wrong:{listed}")
        return f"series.g{self.manifest['id']} is in force in {self.site / 'vllm'}"

    def holds(self, name: str, data: bytes | None) -> bool:
        return read(self.site / name) == data and not has_stale_bytecode(self.site / name)

    def write(self, wanted: dict[str, bytes | None]) -> bool:
        """Write everything beside its place, and only then rename it there, which needs no space.

        A rename also leaves alone the other names of a hard-linked file, as in a package cache.
        """
        stage = self.site / STAGE
        shutil.rmtree(stage, ignore_errors=True)
        init = wanted.pop(INIT, None) or self.current(INIT) or b""
        steps = [(name, data) for name, data in wanted.items() if not self.holds(name, data)]
        if not steps and self.holds(INIT, init):
            return False
        first = [step for step in steps if step[0].startswith(STATE)]
        guard = (INIT, GUARD + (self.current(INIT) or b""))
        steps = [*first, guard, *steps[len(first) :], (INIT, init)]
        compiled = any(self.site.glob("vllm/__pycache__/*.pyc"))
        new_folders: list[Path] = []
        try:
            stage.mkdir()
            for number, (name, data) in enumerate(steps):
                if (old := read(self.site / name)) is not None:
                    self.stage(stage / f"{number}.old", name, old, keep_mode=True)
                if data is not None:
                    self.stage(stage / str(number), name, data)
                    folders = [p for p in (self.site / name).parents if not p.exists()][::-1]
                    for folder in folders:
                        folder.mkdir(0o755)
                        new_folders.append(folder)
            self.swap(steps, stage)
        except OSError as error:
            for folder in (stage, *new_folders):
                shutil.rmtree(folder, ignore_errors=True)
            raise RefusedError(f"{error}. Nothing was changed.") from None
        shutil.rmtree(stage)
        for name, data in steps:
            if data is None:
                remove_empty_folders(self.site / name)
        for name, data in steps if compiled else ():
            if data is not None and name.endswith(".py"):
                with suppress(OSError):  # Python can do without it.
                    py_compile.compile(str(self.site / name), quiet=2)
        return True

    def swap(self, steps: list[tuple[str, bytes | None]], stage: Path) -> None:
        """Move the staged files into place. If one cannot be moved, move the others back."""
        done: list[Path] = []
        try:
            for number, (name, data) in enumerate(steps):
                path = self.site / name
                remove_bytecode(path)
                if data is None:
                    path.unlink()
                else:
                    (stage / str(number)).replace(path)
                done.append(path)
                remove_bytecode(path)  # A running server may have written it again.
        except OSError as error:
            try:
                for number, path in reversed(list(enumerate(done))):
                    old = stage / f"{number}.old"
                    if old.exists():
                        old.replace(path)
                    else:
                        path.unlink()
            except OSError:
                raise RefusedError(f"{error}. Mend that, and run the command again.") from None
            raise

    def stage(self, copy: Path, name: str, data: bytes, *, keep_mode: bool = False) -> None:
        path = self.site / name
        model = (path if path.exists() else self.site / INIT).stat()
        with copy.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        mode = None if keep_mode else self.changes.get(name, {}).get("mode")
        copy.chmod(mode or model.st_mode & 0o777)
        with suppress(OSError):
            os.chown(copy, model.st_uid, model.st_gid)


def bytecode_of(path: Path) -> list[Path]:
    return list(path.parent.glob(f"__pycache__/{path.stem}.*.pyc")) if path.suffix == ".py" else []


def remove_bytecode(path: Path) -> None:
    for stale in bytecode_of(path):
        stale.unlink()


def has_stale_bytecode(path: Path) -> bool:
    """Python uses an "unchecked" .pyc without a look at its source."""
    data = read(Path(importlib.util.cache_from_source(str(path)))) if path.is_file() else None
    unchecked = data is not None and path.suffix == ".py" and data[4:8] == b"\1\0\0\0"
    return unchecked and (data or b"")[8:16] != importlib.util.source_hash(path.read_bytes())


def remove_empty_folders(path: Path) -> None:
    """Remove the folders that a deleted file has left empty."""
    with suppress(OSError):
        for folder in path.parents:
            with suppress(OSError):
                (folder / "__pycache__").rmdir()
            folder.rmdir()


def main() -> int:
    any_version = sys.argv[1:] == ["install", "--any-version"]
    if not any_version and sys.argv[1:] not in (["install"], ["verify"], ["uninstall"]):
        wants_help = sys.argv[1:] in (["-h"], ["--help"])
        print(__doc__, file=sys.stdout if wants_help else sys.stderr)
        return 0 if wants_help else 2
    os.umask(0o022)  # The server may run as another user.
    try:
        with zipfile.ZipFile(Path(__file__).parent) as archive:
            installation = Installation(json.loads(archive.read("manifest.json")))
        options = {"any_version": True} if any_version else {}
        print(getattr(installation, sys.argv[1])(**options))
    except (RefusedError, OSError, ValueError, zipfile.BadZipFile) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, NoVllmError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
