"""Other people's patch sets, each carried to the next minor release in a dry run."""

import json
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from vllm_series.commands.bench import earlier
from vllm_series.commands.bench.measure import Timing
from vllm_series.pins.project import SHIPPED, Project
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
    """One commit of this harness, with a project of its own for one set."""

    harness: Path
    root: Path
    patches: PatchSet

    def _words(self, command: str, *options: str) -> list[str]:
        return [str(self.harness / "scripts/vllm-series"), command, f"--root={self.root}", *options]

    def start(self) -> None:
        self.root.mkdir(parents=True)
        pin = f"--pin={self.patches.release}"
        process.run(self._words("init", f"--version={self.patches.release}"))
        process.run(self._words("import", pin, f"--files={self.patches.folder}", "--fuzz"))
        process.run(self._words("export", pin))

    def dry_run(self, *options: str) -> tuple[float, str]:
        """Return the seconds that it took, and how many patches got each verdict."""
        pins = (f"--pin={self.patches.release}", f"--to={self.patches.next_release}")
        words = self._words("rebase", *pins, "--dry-run", "--json", *options)
        started = time.perf_counter()
        done = process.run(words, check=False)
        seconds = time.perf_counter() - started
        if not done.stdout:
            raise process.CommandError(words, done.returncode, done.stderr.decode(errors="replace"))
        counts = Counter(patch["verdict"] for patch in json.loads(done.stdout)["patches"])
        return seconds, ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def carrying(data: Path | None, project: Project, scratch: Path) -> list[Timing]:
    sets = find(data)
    reference = earlier.clone(project, scratch / "earlier")
    found = []
    for patches in sets:
        name = patches.folder.name
        with console.progress(f"Carrying {name}"), files.scratch(scratch / "set") as folder:
            new = _Carrier(SHIPPED, folder / "new", patches)
            old = _Carrier(reference, folder / "old", patches)
            new.start()
            old.start()
            # This puts the next release in the cache, so that no download is timed.
            merged = new.dry_run("--merge")[1]
            ours, theirs = in_turns([new.dry_run, old.dry_run], _ROUNDS, warm_up=False)
            note = f"{name}: {ours[0][1]}. With merging: {merged}."
            title = f"{name}, {patches.release} to {patches.next_release}"
            title += f" / {project.defaults.bench.earlier_harness}"
            now, before = ([seconds for seconds, _ in side] for side in (ours, theirs))
            found.append(Timing(title, now, before, "at most 1.5", note=note))
    return found
