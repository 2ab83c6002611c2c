"""Upstream's rules for a pull request, read from the tree that it is for.

The form of a title is from its workflow that checks titles, or else from its contributing guide.
Its DCO file asks for a sign-off. The linters' versions are from its own lists of them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build import locks
from vllm_series.pins import pre_commit
from vllm_series.pins.pin import Environment, Pin
from vllm_series.series import trailers
from vllm_series.system import files, git, hints, process
from vllm_series.system.git import PLACEHOLDER_EMAIL, Commit

_GUIDES = ("docs/contributing/*.md", "docs/source/contributing/*", "CONTRIBUTING.md")
_TITLE_WORKFLOW = ".github/workflows/pr-title.yml"


def _read(path: Path | None) -> str:
    return files.read_text(path) if path and path.is_file() else ""


def template(tree: Path) -> str:
    found = (p for p in tree.glob(".github/*") if p.name.lower() == "pull_request_template.md")
    return _read(next(found, None))


def _guides(tree: Path) -> str:
    return "".join(_read(path) for pattern in _GUIDES for path in sorted(tree.glob(pattern)))


def asks_about_duplicates(tree: Path) -> bool:
    """Return whether a description of AI-assisted work must say why it is no duplicate."""
    return re.search(r"why .* not .*duplicate", _guides(tree), re.IGNORECASE) is not None


def title_problems(tree: Path, title: str) -> list[str]:
    """Check a title with upstream's own pattern if it has one, else against its list of tags."""
    if checked := re.search(r"pattern='(.+)'", _read(tree / _TITLE_WORKFLOW)):
        # It is a POSIX expression, which Python would read differently.
        matched = process.run(["grep", "-Eqe", checked[1]], stdin=git.encode(title), check=False)
        if matched.returncode == 0:
            return []
        return [f"Write the title as tags, a space and a description; {_TITLE_WORKFLOW} checks it."]
    listed = re.findall(r"^\s*[-*] +`(\[[^]]+\])", _guides(tree) + template(tree), re.MULTILINE)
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
    """Return the version of each linter that the tree asks for."""
    lines = _read(tree / "requirements-lint.txt") + "\n" + _read(tree / "requirements/lint.txt")
    pinned = re.findall(r"^([\w.-]+)==(\S+)", lines, re.MULTILINE)
    config = tree / pre_commit.FILE_NAME
    hooks = pre_commit.hook_versions(_read(config), str(config))
    return {name.lower(): version for name, version in (*pinned, *hooks)}


def with_tree_linters(pin: Pin, tree: Path, scratch: Path) -> Pin:
    """Return a copy of `pin`, for linting only, with the linter versions that `tree` asks for."""
    if not pin.config.linters:
        return pin
    locked = locks.versions(pin, "lint")
    asked = linter_versions(tree)
    wanted = {name: version for name, version in asked.items() if name in locked}
    if wanted.items() <= locked.items():
        return pin
    packages = [f"{name}=={wanted[name]}" if name in wanted else name for name in locked]
    environments = {**pin.config.environments, "lint": Environment(packages=packages)}
    other = Pin(scratch, replace(pin.config, environments=environments))
    files.write(other.lock_file("lint"), locks.resolve(other, "lint", tree))
    return other


def own_checker(tree: Path) -> str | None:
    """Return the command that runs all of upstream's checks, which are more than ours."""
    if (tree / pre_commit.FILE_NAME).exists():
        return "pre-commit run --from-ref {base} --to-ref HEAD"
    return "./format.sh" if (tree / "format.sh").exists() else None
