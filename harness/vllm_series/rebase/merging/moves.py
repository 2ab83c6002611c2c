"""Finding where upstream has put a file or a function."""

import difflib
import itertools
from dataclasses import dataclass
from functools import cached_property

from vllm_series.rebase.merging.python import Code, FunctionName
from vllm_series.system.git import Git, decode

# A function elsewhere is the same one if this share of its lines is alike.
_ALIKE = 0.7


@dataclass(frozen=True)
class Moves:
    """What has moved between the commit `old`, on which a patch was written, and HEAD."""

    repo: Git
    old: str

    def code(self, revision: str, path: str) -> Code:
        return Code(decode(self.repo.read(revision, path) or b""))

    @cached_property
    def _renamed(self) -> dict[str, str]:
        options = ("-r", "--name-status", "--find-renames=30%", "-l0", "--diff-filter=R")
        fields = self.repo.names("diff-tree", *options, self.old, "HEAD")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def of_file(self, path: str) -> str | None:
        """Git's own merge follows a file only if half of it is left."""
        return self._renamed.get(path)

    def of_function(self, path: str, name: FunctionName) -> tuple[str, FunctionName] | None:
        """Return a function's new file and name, if just one new function is much like it."""
        old = self.code(self.old, path)
        text = old.part(old.functions[name])
        found = []
        for other in self._holding_most_of(text, f"def {name[1]}("):
            now, before = self.code("HEAD", other), self.code(self.old, other)
            for candidate, lines in now.functions.items():
                is_new = candidate not in before.functions or (other, candidate) == (path, name)
                # A method of another class may be the same code for another model.
                is_same = candidate[1] == name[1] and candidate[0] in (name[0], "")
                if is_same and is_new and _are_alike(text, now.part(lines)):
                    found.append((other, candidate))
        return found[0] if len(found) == 1 else None

    @cached_property
    def _changed(self) -> dict[str, str]:
        """The Python files that upstream has changed."""
        names = self.repo.changed(self.old, "HEAD", "--diff-filter=AM")
        modules = [name for name in names if name.endswith(".py") and "\n" not in name]
        return {name: decode(text) for name, text in self.repo.read_all("HEAD", modules).items()}

    def _holding_most_of(self, function: str, header: str) -> list[str]:
        """This is only a quick sieve, since parsing a file is slow."""
        lines = set(function.splitlines())
        return [
            name
            for name, text in self._changed.items()
            if header in text and len(lines.intersection(text.splitlines())) >= len(lines) / 2
        ]


def _are_alike(one: str, other: str) -> bool:
    indents = {"".join(itertools.takewhile(str.isspace, text)) for text in (one, other)}
    lines = (one.splitlines(), other.splitlines())
    return len(indents) == 1 and difflib.SequenceMatcher(None, *lines).ratio() >= _ALIKE
