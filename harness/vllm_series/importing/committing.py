"""Turning other people's patches into commits. It works on git objects, with no work tree."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from vllm_series.importing import placing, prefixes
from vllm_series.importing.foreign import Patch
from vllm_series.importing.prefixes import Prefix
from vllm_series.series.unified import FileDiff
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import NO_COMMIT, Git, encode

_FILE_MODE = "100644"


@dataclass(frozen=True)
class _Change:
    """What a diff does if its path is read in one way."""

    prefix: Prefix
    path: str
    # None if the file is deleted.
    content: bytes | None
    mode: str
    notes: list[str]
    renamed_from: str = ""


@dataclass
class CommitChain:
    """Adds one commit after another to `tip`, in a scratch repository's index."""

    scratch: Git
    tip: str
    fuzz: bool
    # Whether a path is to be left out.
    dropped: Callable[[str], bool]
    # Each file's mode and blob, and the folders that hold them.
    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    # The prefixes that the set's paths have so far been found to have.
    seen: set[Prefix] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.scratch("read-tree", self.tip)
        self.tree = self.scratch("rev-parse", f"{self.tip}^{{tree}}")
        for entry in self.scratch.names("ls-tree", "-r", "-t", self.tip):
            details, _, path = entry.partition("\t")
            mode, kind, blob = details.split()
            if kind == "tree":
                self.folders.add(path)
            else:
                self.files[path] = (mode, blob)

    def add(self, patch: Patch) -> list[str]:
        """Commit `patch`, and return what had to be done to it."""
        notes = list(patch.notes)
        ways = dict[str, None]()
        # In git's form, the source of a rename or a copy is the file as it was before the patch.
        before = {d.headers[key] for d in patch.diffs for key in d.headers if key.endswith(" from")}
        original = dict(self.files) if before else self.files
        seen: set[Prefix] = set()
        for diff in _new_files_last(patch.diffs):
            if any(map(self.dropped, self._readings(patch, diff))):
                notes.append(f"left out {diff.name}")
                continue
            # What git wrote from a commit does not depend on how its neighbours were made.
            change = self._choose(
                patch, diff, original, seen or (seen if patch.from_git else self.seen)
            )
            seen.add(change.prefix)
            ways[change.prefix.describe(diff.name) or "none"] = None
            notes += [f"{change.path}: {note}" for note in change.notes]
            self._store(change, original)
        self.seen |= seen
        tree = self.scratch("write-tree")
        if tree == self.tree:
            return [*notes, "it changes nothing, so it is no commit"]
        who = {"name": patch.name, "email": patch.email, "date": patch.date}
        self.tree = tree
        self.tip = self.scratch.commit_tree(tree, self.tip, patch.message, **who)
        return [f"prefix: {'; '.join(ways)}", *notes]

    def _readings(self, patch: Patch, diff: FileDiff) -> dict[str, Prefix]:
        found = prefixes.readings(diff.name, self.folders, patch.source.strip)
        if diff.old and not diff.headers and not found.keys() & self.files.keys():
            return prefixes.readings(diff.old, self.folders, patch.source.strip) | found  # x, x.new
        return found

    def _choose(
        self, patch: Patch, diff: FileDiff, original: dict[str, tuple[str, str]], seen: set[Prefix]
    ) -> _Change:
        readings = self._readings(patch, diff)
        moved = "rename from" in diff.headers or "copy from" in diff.headers
        from_nothing = len(diff.hunks) == 1 and diff.hunks[0].old_start == 0
        if diff.old is None or (from_nothing and not readings.keys() & self.files.keys()):
            places = {self._new_place(patch, diff, readings, seen): ""}
        elif moved:
            places = {path: prefix.apply(diff.old) for path, prefix in readings.items()}
            places = {path: source for path, source in places.items() if source in original}
        else:
            places = {path: path for path in readings if path in self.files}
        if not places:
            raise SeriesError(
                f"this release has no file {diff.old}",
                f"If the patch can do without it, name it in {hints.option('drop')}.",
            )
        fitting = []
        errors = []
        for path, source in places.items():
            entry = (original if moved else self.files)[source] if source else None
            try:
                fitting.append(self._change(diff, readings[path], path, source, entry))
            except SeriesError as error:
                errors.append(SeriesError(f"{path}: {error}", error.hint))
                if isinstance(error, placing.AmbiguousError):
                    raise errors[-1] from None
        if len(fitting) > 1:
            raise _two_fit(diff, [change.path for change in fitting])
        if not fitting:
            raise errors[0]
        return fitting[0]

    def _new_place(
        self, patch: Patch, diff: FileDiff, readings: dict[str, Prefix], seen: set[Prefix]
    ) -> str:
        """A new file fits anywhere, so its folders decide, and then the set's other files."""
        if not readings:
            raise SeriesError(f"{diff.name} is not a path within the tree")
        depth = {
            p: prefixes.known_depth(diff.name, way, self.folders) for p, way in readings.items()
        }
        best = [path for path in readings if depth[path] == max(depth.values())]
        if any(depth.values()):  # As in /src/vllm/vllm/new.py, where the first `vllm` is the clone.
            best = [path for path in best if readings[path].strip == readings[best[-1]].strip]
        if diff.name[:2] in ("a/", "b/", "./"):
            best = [path for path in best if readings[path].strip] or best
        if seen:
            agreeing = [path for path in best if {readings[path]} == seen]
        else:
            from_top = patch.from_git or patch.source.strip is not None
            agreeing = [path for path in best if from_top and not readings[path].folder]
        if len(best := agreeing or best) > 1:
            raise _two_fit(diff, best)
        return best[0]

    def _change(
        self, diff: FileDiff, prefix: Prefix, path: str, source: str, entry: tuple[str, str] | None
    ) -> _Change:
        if not source and path in self.files:
            raise SeriesError("the patch creates it, and it exists already")
        old = self.scratch.run("cat-file", "blob", entry[1]).stdout if entry else b""
        if diff.binary:
            content = self._binary(diff, entry)
            notes = list[str]()
        else:
            content, notes = placing.apply(old, diff.hunks, fuzz=self.fuzz)
        if diff.new is None and content:
            raise SeriesError("the patch deletes it, but it has lines that the patch does not")
        mode = diff.mode or (entry[0] if entry else _FILE_MODE)
        renamed_from = source if "rename from" in diff.headers else ""
        return _Change(prefix, path, content if diff.new else None, mode, notes, renamed_from)

    def _binary(self, diff: FileDiff, entry: tuple[str, str] | None) -> bytes:
        """Let git decode it, as a change to a file `f` in an index of its own."""
        index = self.scratch.with_env(GIT_INDEX_FILE=str(self.scratch.path / "binary-index"))
        index("read-tree", "--empty")
        header = "diff --git a/f b/f\n"
        if entry is None:
            header += f"new file mode {_FILE_MODE}\n"
        header += f"index {diff.headers.get('index', '').partition(' ')[0]}\nGIT binary patch\n"
        if entry:
            index("update-index", "--add", "--cacheinfo", f"{_FILE_MODE},{entry[1]},f")
        if index.run(
            "apply", "--cached", stdin=encode(header) + diff.binary, check=False
        ).returncode:
            raise SeriesError("the binary change is damaged, or is for other content")
        return index.read("", "f") or b""

    def _store(self, change: _Change, original: dict[str, tuple[str, str]]) -> None:
        gone = [change.path] if change.content is None else []
        if (source := change.renamed_from) and self.files.get(source) is original[source]:
            gone.append(source)
        entries = [f"0 {NO_COMMIT}\t{path}\0" for path in gone]
        for path in gone:
            del self.files[path]
        if change.content is not None:
            parents = {str(parent) for parent in PurePosixPath(change.path).parents[:-1]}
            if parents & self.files.keys() or self._is_folder(change.path):
                raise SeriesError(f"{change.path}: a file and a folder would have the same name")
            blob = self.scratch("hash-object", "-w", "--stdin", stdin=change.content)
            self.files[change.path] = (change.mode, blob)
            self.folders |= parents
            entries.append(f"{change.mode} {blob}\t{change.path}\0")
        done = self.scratch.run(
            "update-index", "-z", "--index-info", stdin=encode("".join(entries))
        )
        if done.stderr:  # git only warns that it has left a path out.
            raise SeriesError(f"git cannot store a file named {change.path}")

    def _is_folder(self, path: str) -> bool:
        return path in self.folders and any(name.startswith(f"{path}/") for name in self.files)


def _new_files_last(diffs: list[FileDiff]) -> list[FileDiff]:
    """The files that exist show where the paths start. A file named twice keeps its order."""
    names = [diff.name.removeprefix("a/").removeprefix("b/") for diff in diffs]
    return sorted(diffs, key=lambda d: d.old is None) if len(set(names)) == len(names) else diffs


def _two_fit(diff: FileDiff, paths: list[str]) -> SeriesError:
    return SeriesError(
        f"{diff.name} can mean {console.some(paths)}, and the patch fits more than one",
        "Write the whole path in the patch. For a new file at the top of the tree, list the patch "
        "in a quilt `series` file with -p1.",
    )
