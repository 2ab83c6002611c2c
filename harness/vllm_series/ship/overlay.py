"""Packing the series and installer.py into a .pyz, with a Dockerfile beside it."""

import io
import json
import re
import tarfile
import tomllib
import zipfile
from pathlib import Path

from vllm_series.checks.static import examine
from vllm_series.injected import overlay_installer
from vllm_series.pins.project import Project
from vllm_series.series import unified
from vllm_series.series.checkout import apply, backup
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git, decode

FORMAT = 1

_PACKAGE = "vllm/"
_VERSION_FILE = "vllm/_version.py"
_REQUIREMENTS = re.compile(r"requirements(?![-/]?(test|lint|docs|dev|build))([-/].*)?\.txt")
_INSTALL_KEYS = ("dependencies", "optional-dependencies", "scripts", "entry-points")
_DOCKERFILE = """\
# Build it from this folder: docker build -t vllm:{version}-series.g{id} .
# Upstream's image has vLLM in its system Python, and runs as root. Its entry point is inherited.
ARG BASE={image}
FROM ${{BASE}}
COPY {name} /opt/vllm-overlay.pyz
RUN python3 /opt/vllm-overlay.pyz install && python3 /opt/vllm-overlay.pyz verify
"""


def make(project: Project) -> tuple[Path, Path]:
    """Write the overlay and its Dockerfile. The same series gives the same bytes."""
    with project.locked():
        checkout = apply.current(project)
        if differences := checkout.differences():
            console.warn(
                f"the overlay holds the checkout as it stands:{console.bullets(differences)}"
            )
        repo = checkout.git
        base = checkout.synced.base
        tree = backup.snapshot(checkout.git)
        _require_python_only(project, repo, base, tree)
        _require_inside_package(repo, base, tree)
        examine.require_sound(repo, project, base, tree)
        version = project.pin.config.version
        changes = _changes(repo, base, tree)
        manifest = {"format": FORMAT, "version": version, "id": tree[:10], "files": changes}
        manifest["release"] = overlay_installer.fingerprint(_sources(repo, base))
        name = f"vllm-{version}-overlay-{tree[:10]}.pyz"
        dist = project.root / "dist"
        files.write(dist / name, _pack(json.dumps(manifest, indent=0, sort_keys=True)))
        public = version.partition("+")[0]
        image = project.defaults.image.format(version=public)
        text = _DOCKERFILE.format(version=public, id=tree[:10], image=image, name=name)
        files.write(dist / "Dockerfile", text)
        return dist / name, dist / "Dockerfile"


def _require_python_only(project: Project, repo: Git, base: str, tree: str) -> None:
    changed = repo.changed(base, tree)
    wheel = hints.command("wheel")
    if kernels := [path for path in changed if project.pin.config.is_native(path)]:
        raise SeriesError(
            f"an overlay cannot change kernels or the build, as the series does in "
            f"{console.some(kernels)}",
            f"Compile a wheel with {hints.command('wheel', backend='cuda-source')} instead.",
        )
    if needs := [path for path in changed if _REQUIREMENTS.fullmatch(path)]:
        raise SeriesError(
            f"an overlay cannot change requirements, as the series does in {console.some(needs)}",
            f"Make a wheel with {wheel}, which declares them, and install that.",
        )
    if "pyproject.toml" in changed:
        old, new = (_project_table(repo, revision) for revision in (base, tree))
        if keys := [key for key in _INSTALL_KEYS if old.get(key) != new.get(key)]:
            raise SeriesError(
                "an overlay cannot change entry points or requirements, as the series does in "
                f"pyproject.toml ({', '.join(keys)})",
                f"Make a wheel with {wheel}, and install that.",
            )


def _require_inside_package(repo: Git, base: str, tree: str) -> None:
    """An overlay holds only the package. Refuse a series that needs more, and note the rest."""
    changed = repo.changed(base, tree)
    inside = [path for path in changed if path.startswith(_PACKAGE)]
    outside = [path for path in changed if not path.startswith(_PACKAGE)]
    code = b"\n".join(repo.read(tree, path) or b"" for path in inside if path.endswith(".py"))
    in_release = repo.names("ls-tree", "--name-only", base)
    for path in outside:
        top = path.partition("/")[0]
        module = re.escape(top.removesuffix(".py"))
        use = rf"^\s*(from\s+|import\s+([\w. ]+,\s*)*){module}\b"
        if top not in in_release:
            use += rf"|[\"']{module}[\"'.:]"  # As in import_module("name").
        if path.endswith(".py") and re.search(use, decode(code), re.MULTILINE):
            raise SeriesError(
                f"the series needs {path}, and an overlay holds only what is under {_PACKAGE}",
                f"Move that module under {_PACKAGE}.",
            )
    if left_out := [path for path in outside if not path.startswith(("tests/", "docs/"))]:
        console.say(f"Note: the overlay leaves out the changes to {console.some(left_out)}.")


def _sources(repo: Git, revision: str) -> dict[str, bytes]:
    """Return the package's Python files."""
    archive = repo.run("archive", "--format=tar", f"{revision}:{_PACKAGE}").stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            _PACKAGE + member.name: stream.read()
            for member in tar
            if member.name.endswith(".py") and (stream := tar.extractfile(member))
        }


def _project_table(repo: Git, revision: str) -> dict[str, object]:
    try:
        text = decode(repo.read(revision, "pyproject.toml") or b"")
        return dict(tomllib.loads(text).get("project", {}))
    except tomllib.TOMLDecodeError as error:
        raise SeriesError(f"pyproject.toml: {error}") from None


def _changes(repo: Git, base: str, tree: str) -> dict[str, dict[str, object]]:
    """Describe each file by its hashes before and after, and by the lines to replace."""
    found: dict[str, dict[str, object]] = {}
    listing = repo.names("diff-tree", "-r", base, tree, "--", _PACKAGE)
    for details, path in zip(listing[::2], listing[1::2], strict=True):
        old_mode, mode = details[1:].split()[:2]
        if not {old_mode, mode} <= {"000000", "100644", "100755"}:
            hint = f"Make a wheel with {hints.command('wheel')}."
            raise SeriesError(f"an overlay cannot hold {path}, which is not a plain file", hint)
        old, new = (repo.read(revision, path) for revision in (base, tree))
        if path != _VERSION_FILE:
            found[path] = {
                "before": overlay_installer.sha256(old),
                "after": overlay_installer.sha256(new),
                "mode": int(mode[3:], 8) if mode != old_mode else None,
                "edits": _edits(repo, f"{base}:{path}", f"{tree}:{path}", old, new),
            }
    if not found:
        raise SeriesError(f"the series changes nothing under {_PACKAGE}, so it needs no overlay")
    return found


def _edits(
    repo: Git, first: str, second: str, old: bytes | None, new: bytes | None
) -> list[tuple[int, int, str]]:
    """Return, in order, the index of each run of old lines, its length, and the bytes for it."""
    if not old or not new or old == new:
        return [(0, len(unified.split_lines(old or b"")), new.decode("latin-1") if new else "")]
    options = ("--text", "--no-ext-diff", "--diff-algorithm=myers", "--no-indent-heuristic", "-U0")
    (diff,) = unified.parse(repo.run("diff", *options, first, second).stdout)[1]
    return [
        (
            hunk.old_start - bool(hunk.side(b"-")),
            len(hunk.side(b"-")),
            b"".join(hunk.side(b"+")).decode("latin-1"),
        )
        for hunk in diff.hunks
    ]


def _pack(manifest: str) -> bytes:
    """Nothing is compressed, since the result would depend on the zlib at hand."""
    buffer = io.BytesIO()
    main = Path(overlay_installer.__file__).read_bytes()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in (("__main__.py", main), ("manifest.json", manifest.encode())):
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            member.external_attr = 0o644 << 16
            archive.writestr(member, data)
    return buffer.getvalue()
