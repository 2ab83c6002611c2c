"""Files that a series needs, but that git ignores, so that no patch would hold them."""

import re
from pathlib import PurePosixPath

from vllm_series.series.checkout import backup
from vllm_series.series.checkout.state import Checkout, ignored_in
from vllm_series.system import console
from vllm_series.system.errors import SeriesError

# A name in these is no use of the file.
_NOT_CODE = (":!*.md", ":!*.rst", ":!.gitignore")


def _use_of(name: str) -> str:
    """Return a pattern for a line that imports a module, or that names any other file."""
    path = PurePosixPath(name)
    if path.suffix not in (".py", ".so"):
        return rf"(?<![\w.-]){re.escape(path.name)}\b"
    module = path.parent.name if path.stem == "__init__" else path.name.partition(".")[0]
    return rf"^\+\s*(from|import)\b.*\b{re.escape(module)}\b|\b{re.escape(path.name)}\b"


def needed(checkout: Checkout) -> list[str]:
    """Return the ignored files that the series' own lines import or name."""
    repo = checkout.git
    if not (names := ignored_in(repo)):
        return []
    diff = repo("diff-tree", "-p", "-U0", checkout.synced.base, backup.snapshot(repo), *_NOT_CODE)
    added = "\n".join(re.findall(r"^\+(?!\+\+ ).*", diff, re.MULTILINE))
    return [name for name in names if re.search(_use_of(name), added, re.MULTILINE)]


def require_none_needed(checkout: Checkout) -> None:
    if names := needed(checkout):
        raise SeriesError(
            f"the series uses {console.some(names)}, which git ignores, so no patch would hold it",
            f"In {checkout.path}, add it with `git add --force` and commit it. "
            "If it is only something that a test wrote, delete it.",
        )
