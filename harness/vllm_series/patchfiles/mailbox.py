"""Between patch files and commits. Both directions work on objects alone, with no work tree."""

import re
from collections.abc import Sequence

from vllm_series.patchfiles import diffcheck, series, trailers
from vllm_series.patchfiles.series import PatchFile
from vllm_series.system import hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git, decode, encode
from vllm_series.system.process import CommandError, tail

# No commit id, count or version, so that a file changes only when its patch does.
_FORMAT_OPTIONS = (
    *("--stdout", "-1", "--keep-subject", "--zero-commit", "--no-signature"),
    *("--full-index", "--binary", "--find-renames", "--stat=80", "--summary"),
)


class PatchError(SeriesError):
    def __init__(self, number: int, patch: PatchFile, reason: str) -> None:
        super().__init__(
            f"{patch.name}: {reason}",
            "Put back the file as it was. To change a patch, change its commit in the checkout "
            f"and run {hints.command('export')}.",
        )
        self.number, self.reason = number, reason


def apply(repo: Git, base: str, patches: Sequence[PatchFile]) -> list[str]:
    """One commit a patch, as `git am -k --keep-cr` makes them, but exact and reproducible."""
    commits: list[str] = []
    with repo.neutral() as scratch:
        scratch("read-tree", base)
        for number, patch in enumerate(patches, start=1):
            try:
                commits.append(_apply_one(scratch, commits[-1] if commits else base, patch))
            except CommandError as error:
                raise PatchError(number, patch, f"does not apply:\n{tail(error.output)}") from None
            except SeriesError as error:
                raise PatchError(number, patch, str(error)) from None
    return commits


def _apply_one(scratch: Git, parent: str, patch: PatchFile) -> str:
    body_file, diff_file = scratch.path / "message", scratch.path / "diff"
    headers: dict[str, list[str]] = {}
    for line in scratch("mailinfo", "-k", body_file, diff_file, stdin=patch.mail).split("\n"):
        key, _, value = line.partition(": ")
        headers.setdefault(key, []).append(value)
    if not {"Author", "Email", "Date", "Subject"} <= headers.keys():
        raise SeriesError("not a UTF-8 `git format-patch` file with From, Date and Subject")
    text = "\n".join([*headers["Subject"], "", decode(body_file.read_bytes())])
    message = scratch("stripspace", stdin=encode(text)) + "\n"
    trailers.status(message)

    diff = diff_file.read_bytes()
    diffcheck.check(diff, first_line=patch.mail.count(b"\n") - diff.count(b"\n") + 1)
    applied = scratch.run("apply", "--cached", "--verbose", "--whitespace=nowarn", diff_file)
    _refuse_offsets(decode(applied.stderr))
    tree = scratch("write-tree")
    if patch.saved_with_crlf:
        _refuse_changed_line_ends(scratch, parent, tree, diff)
    name, email, date = (headers[key][0] for key in ("Author", "Email", "Date"))
    return scratch.commit_tree(tree, parent, message, name=name, email=email, date=date)


def _refuse_offsets(output: str) -> None:
    path = ""
    for line in output.splitlines():
        if checking := re.fullmatch(r"Checking patch (.*)\.\.\.", line):
            path = checking[1]
        elif moved := re.match(r"Hunk #(\d+) succeeded at (\d+) \((offset .*)\)", line):
            raise SeriesError(
                f"hunk {moved[1]} of {path} fits only at another place, "
                f"line {moved[2]} ({moved[3]})"
            )


def _refuse_changed_line_ends(scratch: Git, parent: str, tree: str, diff: bytes) -> None:
    """Undoing CRLF is a guess where the content had CRLF too; the `index` lines settle it."""
    made = [line.split()[3] for line in scratch("diff-tree", "-r", parent, tree).splitlines()]
    for blob in re.findall(rb"^index \w+\.\.(\w+)", diff, re.MULTILINE):
        if not any(actual.startswith(blob.decode()) for actual in made):
            raise SeriesError("it was saved with CRLF, which has changed what it adds")


def write(repo: Git, commits: Sequence[Commit]) -> list[PatchFile]:
    with repo.neutral() as scratch:
        return [
            PatchFile(
                series.file_name(number, commit.subject),
                scratch.run("format-patch", *_FORMAT_OPTIONS, commit.id).stdout,
            )
            for number, commit in enumerate(commits, start=1)
        ]
