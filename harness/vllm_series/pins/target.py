"""What `TO=` names: `latest`, a version on the package index, an sdist, or a commit of a clone."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from vllm_series.pins import download
from vllm_series.pins.pin import FORMAT, Config, Download, Pin, Repository
from vllm_series.system import files
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git, decode

LATEST = "latest"


@dataclass(frozen=True)
class NewBase:
    version: str
    source: Download | Repository
    wheel: Download | None = None
    # The day of the release, where it is known.
    day: str | None = None
    # The user's clone that has the commit, which a pin names by its address if it can.
    clone: Path | None = None

    @classmethod
    def of(cls, pin: Pin, day: str | None) -> "NewBase":
        source = pin.config.sdist or pin.config.git
        assert source
        return cls(pin.config.version, source, pin.config.wheel, day)

    def as_pin(self, folder: Path) -> Pin:
        """Return a pin that has this source and nothing else."""
        if isinstance(self.source, Download):
            return Pin(folder, Config(FORMAT, self.version, sdist=self.source))
        source = Repository(str(self.clone), self.source.commit) if self.clone else self.source
        return Pin(folder, Config(FORMAT, self.version, git=source))


def split_clone(to: str) -> tuple[Path, str] | None:
    """Return the folder and the ref of `CLONE@REF` or `CLONE`. Either may hold an @ too."""
    ends = [len(to), *(found.start() for found in re.finditer("@", to))]
    for end in ends:
        if end and (folder := Path(to[:end]).expanduser()).is_dir():
            return folder.resolve(), to[end + 1 :] or "HEAD"
    return None


def spelling(to: str) -> str:
    """Return `to` in a form that means the same from any folder."""
    if to == LATEST:
        return to
    if found := split_clone(to):
        return str(found[0]) + ("" if found[1] == "HEAD" else f"@{found[1]}")
    path = Path(to).expanduser()
    return str(path.resolve()) if "/" in to or path.exists() else to


def commit_of(repo: Git, ref: str) -> str:
    """A branch that has not been checked out is known by its remote's name too."""
    names = (ref, *(f"{remote}/{ref}" for remote in repo("remote").split()))
    if commit := next(filter(None, map(repo.resolve, names)), None):
        return commit
    more = " --unshallow" if _is_shallow(repo) else ""
    raise UsageError(
        f"{repo.path} has no commit, tag or branch {ref!r}",
        f"Check the name, or run `git fetch --tags{more}` there.",
    )


def _is_shallow(repo: Git) -> bool:
    return repo("rev-parse", "--is-shallow-repository") == "true"


def _address(repo: Git, commit: str) -> str:
    """Return the address of a remote that has the commit, with no password. Else the folder."""
    holding = repo("for-each-ref", "--format=%(refname)", f"--contains={commit}", "refs/remotes")
    for remote in sorted(repo("remote").split(), key=lambda name: name != "origin"):
        if f"refs/remotes/{remote}/" in holding:
            url = repo("config", "--get", f"remote.{remote}.url")
            if ":" not in url:
                return str((repo.path / url).resolve())
            return re.sub(r"(?<=^https://)[^/]*@|(?<=^http://)[^/]*@", "", url)
    return str(repo.path)


def in_clone(folder: Path, ref: str, fallback_version: str) -> NewBase:
    repo = Git.open(folder)
    commit = commit_of(repo, ref)
    describe = ("describe", "--tags", "--abbrev=0", "--match=v[0-9]*", commit)
    tag = decode(repo.run(*describe, check=False).stdout)
    named = re.match(r"v(\d+(?:\.\d+)*(?:rc\d+)?(?:\.post\d+)?)\b", tag)
    if not named and _is_shallow(repo):
        raise UsageError(
            f"{folder} is a shallow clone, so no tag says which version of vLLM {ref} is",
            "Run `git fetch --tags --unshallow` there.",
        )
    return NewBase(
        f"{named[1] if named else fallback_version.partition('+')[0]}+g{commit[:9]}",
        Repository(_address(repo, commit), commit),
        day=repo("log", "-1", "--format=%cs", commit),
        clone=folder,
    )


def release(version: str) -> NewBase:
    try:
        normal = str(Version(version))
    except InvalidVersion:
        raise UsageError(
            f"{version!r} is not a version, nor an sdist or a clone that exists"
        ) from None
    return NewBase(normal, *download.find_release(normal))


def find(to: str, fallback_version: str) -> NewBase:
    if to == LATEST:
        return release(download.latest_version())
    path = Path(to).expanduser().resolve()
    if path.is_file():
        try:
            version = str(parse_sdist_filename(path.name)[1])
        except InvalidSdistFilename:
            raise UsageError(f"{path} is not named as an sdist is: vllm-VERSION.tar.gz") from None
        return NewBase(version, Download(path.name, files.sha256(path), str(path)))
    if found := split_clone(to):
        return in_clone(*found, fallback_version)
    return release(to)
