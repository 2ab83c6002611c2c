"""What `TO=` names: `latest`, a version on the package index, an sdist, or a clone's HEAD."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from vllm_series.pins import download
from vllm_series.pins.pin import FORMAT, Config, Download, Pin, Repository
from vllm_series.system import files
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git

LATEST = "latest"


@dataclass(frozen=True)
class NewBase:
    version: str
    source: Download | Repository
    wheel: Download | None = None
    # The day of the release, where it is known.
    day: str | None = None

    @classmethod
    def of(cls, pin: Pin, day: str | None) -> "NewBase":
        source = pin.config.sdist or pin.config.git
        assert source
        return cls(pin.config.version, source, pin.config.wheel, day)

    def as_pin(self, folder: Path) -> Pin:
        """Return a pin that has this source and nothing else."""
        if isinstance(self.source, Download):
            return Pin(folder, Config(FORMAT, self.version, sdist=self.source))
        return Pin(folder, Config(FORMAT, self.version, git=self.source))


def spelling(to: str) -> str:
    """Return `to` in a form that means the same from any folder."""
    path = Path(to).expanduser()
    return str(path.resolve()) if to != LATEST and ("/" in to or path.exists()) else to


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
    if path.is_dir():
        repo = Git.open(path)
        commit = repo("rev-parse", "HEAD")
        tag = repo.run("describe", "--tags", "--abbrev=0", "--match=v[0-9]*", check=False).stdout
        named = re.fullmatch(
            r"v(\d+(?:\.\d+)*(?:rc\d+)?(?:\.post\d+)?)\n", tag.decode(errors="replace")
        )
        version = f"{named[1] if named else fallback_version.partition('+')[0]}+g{commit[:9]}"
        return NewBase(
            version, Repository(str(path), commit), day=repo("log", "-1", "--format=%cs")
        )
    return release(to)
