"""Upstream's rules for a pull request, read from the tree that it is for."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from vllm_series.patchfiles import trailers
from vllm_series.pins.pin import Environment, Pin
from vllm_series.runtime import environment
from vllm_series.system import files, hints
from vllm_series.system.git import PLACEHOLDER_EMAIL, Commit

_GUIDES = ("docs/contributing/*.md", "docs/source/contributing/*", "CONTRIBUTING.md")
_HOOK = re.compile(
    r"repo: \S+/(?:mirrors-)?(\w+)(?:-pre-commit)?\n +rev: (?:\S+ +# frozen: )?v?([\d.]+)\s"
)


def _read(path: Path | None) -> str:
    return files.read_text(path) if path and path.is_file() else ""


def template(tree: Path) -> str:
    found = (p for p in tree.glob(".github/*") if p.name.lower() == "pull_request_template.md")
    return _read(next(found, None))


def title_problems(tree: Path, title: str) -> list[str]:
    guides = "".join(_read(path) for pattern in _GUIDES for path in sorted(tree.glob(pattern)))
    listed = re.findall(r"^\s*[-*] +`(\[[^]]+\])", guides + template(tree), re.MULTILINE)
    known = list(dict.fromkeys(listed))
    leading = re.match(r"(\[[^]]+\] ?)*", title)
    tags = re.findall(r"\[[^]]+\]", leading[0] if leading else "")
    if not tags:
        return [f"Start the title with a tag{': one of ' + ', '.join(known) if known else ''}."]
    if known and not set(tags) & set(known):
        return [f"Give the title one of upstream's tags: {', '.join(known)}."]
    return []


def authorship_problems(tree: Path, commits: Sequence[Commit]) -> list[str]:
    problems = []
    if any(commit.email == PLACEHOLDER_EMAIL for commit in commits):
        problems.append("Set your git identity and run this again: the author is a placeholder.")
    unsigned = [c for c in commits if not trailers.values(c.message, "Signed-off-by")]
    if unsigned and (tree / "DCO").exists():
        option = hints.option("signoff", True)
        problems.append(f"Read the DCO and, if you can certify it, run this again with {option}.")
    return problems


def linter_versions(tree: Path) -> dict[str, str]:
    lines = _read(tree / "requirements-lint.txt") + "\n" + _read(tree / "requirements/lint.txt")
    pinned = re.findall(r"^([\w.-]+)==(\S+)", lines, re.MULTILINE)
    hooks = _HOOK.findall(_read(tree / ".pre-commit-config.yaml"))
    return {name.lower(): version for name, version in (*pinned, *hooks)}


def with_tree_linters(pin: Pin, tree: Path, scratch: Path) -> Pin:
    """`pin`, for linting only, with the versions that `tree` asks for where they differ."""
    if not pin.config.linters:
        return pin
    locked, asked = environment.versions(pin, "lint"), linter_versions(tree)
    wanted = {name: version for name, version in asked.items() if name in locked}
    if wanted.items() <= locked.items():
        return pin
    packages = [f"{name}=={wanted[name]}" if name in wanted else name for name in locked]
    environments = {**pin.config.environments, "lint": Environment(packages=packages)}
    other = Pin(scratch, replace(pin.config, environments=environments))
    files.write(other.lock_file("lint"), environment.resolve(other, "lint", tree))
    return other


def own_checker(tree: Path) -> str | None:
    """The command with which upstream runs all its checks, some of which we do not."""
    if (tree / ".pre-commit-config.yaml").exists():
        return "pre-commit run --from-ref {base} --to-ref HEAD"
    return "./format.sh" if (tree / "format.sh").exists() else None
