"""What `MERGE=1` does with a cherry-pick that has stopped at a conflict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from vllm_series.rebase.causes import Cause, FileConflict
from vllm_series.rebase.merging.files import Unmerged
from vllm_series.rebase.resolutions import Resolutions
from vllm_series.system.git import Commit, Git, decode, encode


@dataclass(frozen=True)
class Resolved:
    tree: str
    conflicts: list[FileConflict]


def resolve(
    repo: Git,
    commit: Commit,
    unmerged: Sequence[Unmerged],
    conflicts: list[FileConflict],
    earlier: Resolutions,
) -> Resolved | None:
    """The user's own resolution comes before ours. The caller undoes the cherry-pick."""
    if tree := earlier.reuse(repo, commit):
        return Resolved(tree, [replace(one, cause=Cause.RESOLVED_BEFORE) for one in conflicts])
    merged = {file.path: code for file in unmerged if (code := file.merged())}
    if not unmerged or len(merged) < len(unmerged):
        return None
    for name, code in merged.items():
        (repo.path / name).write_bytes(encode(code.text))
    repo("add", "--update")
    return Resolved(repo("write-tree"), conflicts)


def review(repo: Git, original: Commit, merged: str) -> str:
    """Return the hunks of the merged patch that the original does not have just so."""

    def by_file(commit: str) -> list[list[str]]:
        diff = decode(repo.run("diff-tree", "-p", "--no-commit-id", commit).stdout)
        return [re.split(r"(?m)^(?=@@ )", part) for part in re.split(r"(?m)^diff --git ", diff)[1:]]

    known = {hunk.partition("\n")[2] for _, *hunks in by_file(original.id) for hunk in hunks}
    parts = []
    for header, *hunks in by_file(merged):
        if new := [hunk for hunk in hunks if hunk.partition("\n")[2] not in known]:
            parts += [*re.findall(r"(?m)^(?:---|\+\+\+) .*\n", header), *new]
    return encode("".join(parts)).decode(errors="replace").rstrip("\n")
