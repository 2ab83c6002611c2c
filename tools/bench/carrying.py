"""Other people's patch sets, each carried to the next minor release in a dry run."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from tools.bench.commands import plain_apply
from tools.bench.measure import Timing, timed
from vllm_series.pins import target
from vllm_series.pins.project import Project
from vllm_series.pins.shipped import SHIPPED
from vllm_series.system import console, files, hints, process
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.turns import in_turns

_SOURCE = "SOURCE"
_ROUNDS = 3


@dataclass(frozen=True)
class PatchSet:
    folder: Path
    release: Version

    @property
    def next_release(self) -> str:
        return f"{self.release.major}.{self.release.minor + 1}.0"


def find(data: Path | None) -> list[PatchSet]:
    """Each set is a folder in `data`/sets. The last word of its file SOURCE is its release."""
    found = []
    for source in sorted(data.resolve().glob(f"sets/*/{_SOURCE}")) if data else ():
        words = files.read_text(source, files.MIB).split()
        try:
            found.append(PatchSet(source.parent, Version(words[-1])))
        except (IndexError, InvalidVersion):
            raise SeriesError(f"{source} must end with the vLLM release of its patches") from None
    if not found:
        option = hints.option("data")
        raise UsageError(f"this benchmark needs {option}, a folder that has sets/NAME/{_SOURCE}")
    return found


@dataclass(frozen=True)
class _Carrier:
    """A project of its own for one set."""

    root: Path
    patches: PatchSet

    def _words(self, command: str, *options: str) -> list[str]:
        return [str(SHIPPED / "scripts/vllm-series"), command, f"--root={self.root}", *options]

    def start(self) -> None:
        self.root.mkdir(parents=True)
        pin = f"--pin={self.patches.release}"
        process.run(self._words("init", f"--version={self.patches.release}"))
        process.run(self._words("import", pin, f"--files={self.patches.folder}", "--fuzz"))
        process.run(self._words("export", pin))

    def dry_run(self, *options: str) -> str:
        """Return how many patches got each verdict."""
        pins = (f"--pin={self.patches.release}", f"--to={self.patches.next_release}")
        words = self._words("rebase", *pins, "--dry-run", "--json", *options)
        done = process.run(words, check=False)
        if not done.stdout:
            raise process.CommandError(words, done.returncode, done.stderr.decode(errors="replace"))
        counts = Counter(patch["verdict"] for patch in json.loads(done.stdout)["patches"])
        return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def carrying(data: Path | None, _project: Project, scratch: Path) -> list[Timing]:
    found = []
    for patches in find(data):
        name = patches.folder.name
        with console.progress(f"Carrying {name}"), files.scratch(scratch / "set") as folder:
            carrier = _Carrier(folder / "project", patches)
            carrier.start()
            # This puts the next release in the cache, so that no download is timed.
            merged = carrier.dry_run("--merge")
            verdicts = carrier.dry_run()
            following = Project(folder, target.release(patches.next_release).as_pin(folder))
            exported = carrier.root / "patches" / str(patches.release)
            samplers = [timed(carrier.dry_run), plain_apply(following, folder / "plain", exported)]
            dry_runs, plain = in_turns(samplers, _ROUNDS, warm_up=False)
            title = f"{name}, {patches.release} to {patches.next_release} / tar, commit, am"
            note = f"{name}: {verdicts}. With merging: {merged}."
            found.append(Timing(title, dry_runs, plain, note=note))
    return found
