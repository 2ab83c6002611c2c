"""Between patch files and commits. Both directions work on objects alone, with no work tree.

Applying is `git am -k`, except that an offset is an error and the committer is fixed. So the same
patches give the same commit ids anywhere, and a bad patch never touches a work tree.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from vllm_series.series import diffcheck, messages, patch_files, trailers
from vllm_series.series.patch_files import PatchFile
from vllm_series.system import hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git, decode, encode
from vllm_series.system.process import CommandError, tail

# No commit id, count or version, so that a file changes only when its patch does.
_FORMAT_OPTIONS = (
    *("--stdout", "-1", "--keep-subject", "--zero-commit", "--no-signature"),
    *("--full-index", "--binary", "--find-renames", "--stat=80", "--summary"),
)


_INDEX = re.compile(r"^index ([0-9a-f]{7,40})\.\.([0-9a-f]{7,40})\b", re.MULTILINE)


class PatchError(SeriesError):
    def __init__(self, number: int, patch: PatchFile, reason: str) -> None:
        super().__init__(
            f"{patch.name}: {reason}",
            "Put back the file as it was. To change a patch, change its commit in the checkout "
            f"and run {hints.command('export')}.",
        )
        self.number = number
        self.reason = reason


@dataclass(frozen=True)
class Mail:
    """A mail as `git am` reads it. A header that it lacks is empty."""

    name: str
    email: str
    date: str
    subject: str
    body: str
    diff: bytes


def read_mail(scratch: Git, data: bytes, *, keep_subject: bool) -> Mail:
    """Without `keep_subject`, a tag such as [PATCH 2/9] is taken off; other tags stay."""
    body_file = scratch.path / "message"
    diff_file = scratch.path / "diff"
    headers: dict[str, list[str]] = {}
    option = "-k" if keep_subject else "-b"
    for line in scratch("mailinfo", option, body_file, diff_file, stdin=data).split("\n"):
        key, _, value = line.partition(": ")
        headers.setdefault(key, []).append(value)
    name, email, date, subject = (
        "\n".join(headers.get(key, [])) for key in ("Author", "Email", "Date", "Subject")
    )
    return Mail(name, email, date, subject, decode(body_file.read_bytes()), diff_file.read_bytes())


def apply(repo: Git, base: str, patches: Sequence[PatchFile]) -> list[str]:
    """Make one commit a patch, as `git am -k --keep-cr` would, but exact and reproducible."""
    commits: list[str] = []
    with repo.neutral() as scratch:
        scratch("read-tree", base)
        try:
            for number, patch in enumerate(patches, start=1):
                try:
                    commits.append(_apply_one(scratch, commits[-1] if commits else base, patch))
                except CommandError as error:
                    reason = f"does not apply:\n{tail(error.output)}"
                    raise PatchError(number, patch, reason) from None
                except SeriesError as error:
                    raise PatchError(number, patch, str(error)) from None
        finally:  # A damaged patch is to blame before a later one that it keeps from applying.
            _refuse_other_content(scratch, commits, patches)
    return commits


def _apply_one(scratch: Git, parent: str, patch: PatchFile) -> str:
    exported = patch.exported
    mail = read_mail(scratch, patch.mail, keep_subject=exported)
    if not all((mail.name, mail.email, mail.date, mail.subject)):
        raise SeriesError("not a UTF-8 `git format-patch` file with From, Date and Subject")
    message = messages.tidy(f"{mail.subject}\n\n{mail.body}")
    trailers.status(message)

    first_line = patch.mail.count(b"\n") - mail.diff.count(b"\n") + 1
    diffcheck.check(mail.diff, first_line, notes=not exported)
    options = ("--cached", "--verbose", "--whitespace=nowarn")
    if patch.inherited:  # It may go anywhere. The id of the last tree shows whether that was right.
        scratch.run("apply", *options, "-C0", stdin=mail.diff)
    else:
        _refuse_offsets(decode(scratch.run("apply", *options, stdin=mail.diff).stderr))
    tree = scratch("write-tree")
    who = {"name": mail.name, "email": mail.email, "date": mail.date}
    return scratch.commit_tree(tree, parent, message, **who)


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


def _refuse_other_content(
    scratch: Git, commits: Sequence[str], patches: Sequence[PatchFile]
) -> None:
    """Each `index` line names a file's content before and after. Where the first is right, a
    different second means that the patch file has been damaged."""
    listing = scratch("diff-tree", "-r", "--always", "--stdin", stdin=_lines(commits))
    changes: list[list[list[str]]] = []
    for line in listing.split("\n") if commits else ():
        if line.startswith(":"):
            changes[-1].append(line.split()[2:4])
        else:
            changes.append([])
    for number, (patch, made) in enumerate(zip(patches, changes, strict=False), start=1):
        for old, new in () if patch.inherited else _INDEX.findall(decode(patch.mail)):
            known = not old.strip("0") or any(blob.startswith(old) for blob, _ in made)
            if known and new.strip("0") and not any(blob.startswith(new) for _, blob in made):
                cause = (
                    "it was saved with CRLF, which has changed what it adds"
                    if patch.saved_with_crlf
                    else f"it does not give the content that its `index {old[:7]}..{new[:7]}` line "
                    "names: it was cut short, re-encoded, stripped of blanks or edited by hand"
                )
                raise PatchError(number, patch, cause)


def _lines(items: Sequence[str]) -> bytes:
    return encode("".join(f"{item}\n" for item in items))


def write(repo: Git, commits: Sequence[Commit]) -> list[PatchFile]:
    with repo.neutral() as scratch:
        return [
            PatchFile(
                patch_files.file_name(number, commit.subject),
                scratch.run("format-patch", *_FORMAT_OPTIONS, commit.id).stdout,
            )
            for number, commit in enumerate(commits, start=1)
        ]
