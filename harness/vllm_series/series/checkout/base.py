"""The unpatched source of a pin, as a cached repository with the one commit `base`."""

import json
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from vllm_series.pins import download
from vllm_series.pins.pin import Pin, Repository
from vllm_series.system import cache, console, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import PLACEHOLDER_EMAIL, PLACEHOLDER_NAME, Git, encode

MAX_UNPACKED_BYTES = 2 * files.GIB
TAG = "refs/tags/base"

# Any fixed date will do: it makes the commit's id the same everywhere.
_DATE = "1704067200 +0000"


def repository(pin: Pin) -> Git:
    def make(folder: Path) -> None:
        repo = Git.init(folder, bare=True)
        if pin.config.git:
            tree = _fetch_tree(repo, pin, pin.config.git)
        else:
            assert pin.config.sdist
            tree = import_sdist(repo, download.fetch(pin, pin.config.sdist))
        message = f"vLLM {pin.config.version}\n"
        commit = repo.commit_tree(
            tree, None, message, name=PLACEHOLDER_NAME, email=PLACEHOLDER_EMAIL, date=_DATE
        )
        repo("update-ref", TAG, commit)

    return Git(cache.entry("bases", pin.base_key, make))


def _fetch_tree(repo: Git, pin: Pin, source: Repository) -> str:
    local = pin.folder / source.repository
    where = str(local.resolve()) if local.exists() else source.repository
    if local.exists():
        clone = Git.open(local.resolve())
        if clone.resolve(source.commit):
            clone.download_missing(source.commit)
    with console.progress(f"Fetching {source.commit[:12]} from {where}"):
        try:
            repo("fetch", "-q", "--depth=1", "--no-tags", "--", where, source.commit)
        except process.CommandError as error:
            raise SeriesError(
                f"cannot get commit {source.commit[:12]} from {where}:\n"
                + process.tail(error.output, 3),
                f"If the repository has moved or is gone, name another that has the commit under "
                f"[git] in {pin.file}. Your patches are as they were.",
            ) from None
    (repo.path / "shallow").unlink(missing_ok=True)  # Only the tree is kept, not the history.
    (repo.path / "FETCH_HEAD").unlink()
    return repo("rev-parse", f"{source.commit}^{{tree}}")


def import_sdist(repo: Git, sdist: Path) -> str:
    """Store an sdist's files in `repo`, and return their tree. Nothing is unpacked to disk.

    `*.egg-info` is left out: in a source tree it would hide the built version.
    """
    ref = "refs/import"

    def stream() -> Iterator[bytes]:
        yield f"commit {ref}\ncommitter x <x> {_DATE}\ndata 0\n".encode()
        for path, mode, data in _members(sdist):
            if not path.parts[0].endswith(".egg-info"):
                quoted = encode(json.dumps(str(path), ensure_ascii=False))
                yield b"M %o inline %s\ndata %d\n%s\n" % (mode, quoted, len(data), data)

    command = ["git", "-c", "pack.compression=1", "fast-import", "--quiet", "--depth=0"]
    process.feed(command, stream(), cwd=repo.path, env=repo.env)
    tree = repo("rev-parse", f"{ref}^{{tree}}")
    repo("update-ref", "-d", ref)
    return tree


def _members(sdist: Path) -> Iterator[tuple[PurePosixPath, int, bytes]]:
    """Each file's path below the archive's one top folder, its git mode and its content."""
    top = None
    total = 0
    try:
        with tarfile.open(sdist) as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts
                if member.isdir() and not parts:
                    continue
                top = top or parts[0]
                if _escapes(member, parts, top):
                    raise SeriesError(f"{sdist.name}: {member.name} escapes the archive's folder")
                total += member.size
                if total > MAX_UNPACKED_BYTES:
                    limit = MAX_UNPACKED_BYTES // files.GIB
                    raise SeriesError(f"{sdist.name} unpacks to more than the limit of {limit} GiB")
                path = PurePosixPath(*parts[1:])
                if member.issym():
                    yield path, 0o120000, encode(member.linkname)
                elif not member.isdir():
                    content = archive.extractfile(member)
                    if content is None:
                        raise SeriesError(f"{sdist.name}: {member.name} is not a file or a link")
                    yield path, 0o100755 if member.mode & 0o100 else 0o100644, content.read()
    except (tarfile.TarError, zlib.error, EOFError, KeyError) as error:
        raise SeriesError(f"{sdist} is not a whole tar archive: {error}") from None


def _escapes(member: tarfile.TarInfo, parts: tuple[str, ...], top: str) -> bool:
    if parts[0] != top or top == "/" or any(part.lower() in ("..", ".git") for part in parts):
        return True
    if len(parts) == 1:
        return not member.isdir()
    if not (member.issym() or member.islnk()):
        return False
    target = PurePosixPath(member.linkname)
    if member.islnk():
        return target.parts[:1] != (top,) or ".." in target.parts
    # Only leading `..` parts: a later one could follow another link out of the folder.
    ups = target.parts.count("..")
    return target.is_absolute() or ups > len(parts) - 2 or ".." in target.parts[ups:]
