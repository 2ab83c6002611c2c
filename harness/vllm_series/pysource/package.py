"""The text of a tree's Python files, to ask where a name is defined or used."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from vllm_series.pysource import source
from vllm_series.system.git import Git

# How many characters on each side of a name a pattern may look at.
_NEARBY = 100


class Sources:
    def __init__(self, texts: Mapping[str, bytes]) -> None:
        self.texts = texts
        self._mentions: dict[tuple[str, str], list[str]] = {}
        self._holders: dict[bytes, list[str]] = {}

    @classmethod
    def read(cls, tree: Path, paths: Iterable[str]) -> "Sources":
        return cls({path: (tree / path).read_bytes() for path in paths if (tree / path).is_file()})

    @classmethod
    def under(cls, tree: Git, folder: str) -> "Sources":
        return cls.read(tree.path, tree.names("ls-files", "--", f"{folder}/*.py"))

    def module(self, path: str) -> ast.Module:
        return source.parse(self.texts.get(path))

    @cached_property
    def _files_by_word(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path, text in self.texts.items():
            for word in source.names(text):
                found[word].append(path)
        return found

    def with_name(self, name: str) -> set[str]:
        """Return the files that have `name` as a word. The first call reads all the files."""
        return set(self._files_by_word.get(name, ()))

    def mentioning(self, name: str, pattern: str = r"\b{}\b") -> list[str]:
        """Return the files that have `name` as a word, or in place of {} in `pattern`."""
        if (name, pattern) not in self._mentions:
            self._mentions[name, pattern] = self._search(name, pattern)
        return self._mentions[name, pattern]

    def _search(self, name: str, pattern: str) -> list[str]:
        plain = name.encode(errors="replace")
        places = re.compile(source.starting_a_word(name) + rb"\b").finditer
        search = re.compile(pattern.encode().replace(b"{}", re.escape(plain))).search

        def fits(text: bytes) -> bool:
            return any(
                search(text, at.start() - _NEARBY, at.end() + _NEARBY) for at in places(text)
            )

        if plain not in self._holders:
            self._holders[plain] = [path for path, text in self.texts.items() if plain in text]
        return [path for path in self._holders[plain] if fits(self.texts[path])]

    @cached_property
    def _classes(self) -> list[tuple[str, str, set[str]]]:
        """Each class: its file, its name, and the names in its list of bases."""
        header = re.compile(rb"class (\w+)(?:\[[^\]]*\])?(?:\(([^:]*?)\))?:")
        return [
            (path, name.decode(), set(re.findall(r"\w+", bases.decode(errors="replace"))))
            for path, text in self.texts.items()
            for name, bases in header.findall(text)
        ]

    def defining(self, classes: set[str]) -> set[str]:
        """Return the files that define a class with one of these names."""
        return {path for path, name, _ in self._classes if name in classes}

    @cached_property
    def bases(self) -> dict[str, set[str]]:
        """For each name of a class, the names in its list of bases."""
        found: dict[str, set[str]] = defaultdict(set)
        for _, name, bases in self._classes:
            found[name] |= bases
        return dict(found)

    def descendants(self, classes: set[str]) -> set[str]:
        """Return `classes`, with every class that inherits from one of them."""
        while more := {name for name, bases in self.bases.items() if bases & classes} - classes:
            classes = classes | more
        return classes

    def ancestors(self, classes: set[str]) -> set[str]:
        """Return `classes`, with everything that one of them inherits from."""
        while more := {base for name in classes for base in self.bases.get(name, ())} - classes:
            classes = classes | more
        return classes
