"""PR.md: upstream's own template, filled in. What only a person can say is marked as missing."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from vllm_series.engine.report.results import Case, error_line, tally
from vllm_series.pr import markdown, rules
from vllm_series.pr.evidence import Evidence
from vllm_series.series import patch_files, trailers
from vllm_series.system import cache
from vllm_series.system.git import Commit

_MOST_FAILURES = 3
_LINES_PER_FAILURE = 12

# Each section, its heading where the template has none, and the headings that ask for it.
_SECTIONS = {
    "Purpose": r"motivation|purpose|description|summary",
    "Changes": r"modifications|changes",
    "Test plan": r"test plan",
    "Test result": r"result",
    "Details": r"details",
}
# Lines of a template that instruct the author, and that the author is meant to delete.
_INSTRUCTION = re.compile(
    r"^(?:(?:PLEASE )?FILL IN |FIX #x+|\*\*BEFORE SUBMITTING, PLEASE READ).*\n*", re.MULTILINE
)
_AI_CHECKBOX = re.compile(r"^- \[ \](?= AI assistance was used)", re.MULTILINE)


@dataclass(frozen=True)
class Submission:
    # The series' own commits, with their local trailers, by patch number.
    patches: Mapping[int, Commit]
    # Why each patch that was not asked for is there.
    needed: Mapping[int, str]
    evidence: Evidence
    tree: Path

    @property
    def chosen(self) -> list[Commit]:
        return [commit for number, commit in self.patches.items() if number not in self.needed]

    @property
    def title(self) -> str:
        return self.chosen[0].subject

    @property
    def ai_assisted(self) -> bool:
        return any(trailers.ai_assistance(commit.message) for commit in self.patches.values())

    @property
    def notices(self) -> list[str]:
        """A line for each patch that upstream has, or has been sent, already."""
        wording = {"Merged": "is already merged upstream", "Submitted": "was already submitted"}
        ordered = sorted(self.patches.items(), key=lambda item: item[0] in self.needed)
        statuses = [(commit, trailers.status(commit.message)) for _, commit in ordered]
        return [
            f'{status.detail or "(no link given)"}: "{commit.subject}" {wording[status.state]}.'
            for commit, status in statuses
            if status.state in wording
        ]


def _why(commit: Commit) -> str:
    prose = markdown.paragraphs(trailers.prose(commit.message))
    return prose or "**Missing:** the commit message does not say why."


def _failure(case: Case, tree: Path) -> str:
    lines = case.detail.strip().splitlines()
    text = "\n".join([f"FAILED {case.id}", *(line[:200] for line in lines[-_LINES_PER_FAILURE:])])
    for folder, shown in ((f"{tree}/", ""), (cache.root(), "<cache>"), (f"{Path.home()}/", "~/")):
        text = text.replace(str(folder), shown)
    return text


def _gains(submission: Submission) -> Iterator[str]:
    found = submission.evidence
    for commit in submission.patches.values():
        if (slug := patch_files.slug(commit.subject)) not in found.gaining:
            continue
        measures = found.speed.measures if found.speed else []
        own = [one for one in measures if one.is_gain and one.patch == slug]
        if found.speed and own:
            lines = [f"{one.verdict}: {one.sentence}" for one in own]
            where = f"{found.speed.model} on the backend {found.backend}"
            title = f"Speed of the whole series against the release, with {where}:"
            yield f"{markdown.plain(title)}\n\n" + markdown.fenced("\n".join(lines))
        else:
            subject = markdown.plain(commit.subject)
            yield f'**Missing:** the gain of "{subject}" was not measured on this series.'


def _result(submission: Submission) -> str:
    found = submission.evidence
    parts = []
    proof = found.proof
    failures = found.proof.failed_first
    if found.no_tests:
        parts.append(f"**Missing:** no test was run, as {markdown.plain(found.no_tests)}.")
    else:
        shown = "\n\n".join(_failure(case, submission.tree) for case in failures[:_MOST_FAILURES])
        count = f"{len(failures)} of the {len(proof.before)} cases fail"
        if len(failures) > _MOST_FAILURES:
            count += f"; the first {_MOST_FAILURES}"
        parts.append(
            f"Without the change, {count}:\n\n{markdown.fenced(shown)}"
            if failures
            else "**Missing:** no test was seen to fail without the change."
        )
        summary = markdown.fenced(found.summary or "no test ran")
        parts.append(f"With it, on commit {found.commit}:\n\n{summary}")
    if proof.upstream and proof.upstream.cases:
        parts.append(f"Existing tests that bear on the change: {proof.upstream.summary}.")
    elif not proof.docs_only:
        parts.append("**Missing:** no existing test was run.")
    if faults := [f"{case.id}: {error_line(case)}" for case in (*proof.flaws, *proof.broken)]:
        parts.append("**The change breaks these:**\n\n" + markdown.fenced("\n".join(faults)))
    if proof.linters:
        parts.append(f"Linters: {', '.join(f'{c.id} {c.outcome}' for c in proof.linters)}.")
    else:
        parts.append(f"**Missing:** no linter was run. {markdown.plain(found.no_linters)}".rstrip())
    for row in found.by_patch:
        if row.number in submission.patches and row.live:
            before = tally(row.live_before) if row.live_before else "not run"
            parts.append(
                f'Live cases of "{markdown.plain(row.subject)}", against a real server. '
                f"On the unpatched release: {before}. With the whole series: {tally(row.live)}."
            )
    parts += _gains(submission)
    for accuracy in found.accuracy:
        lines = [
            claim.headline + (f"\n  {claim.paired.figures}" if claim.paired else "")
            for claim in accuracy.claims
        ]
        title = markdown.plain(f"Accuracy, lm_eval {accuracy.task} on {accuracy.model}:")
        parts.append(f"{title}\n\n" + markdown.fenced("\n".join(lines)))
    if not found.accuracy:
        parts.append("**Missing:** accuracy was not measured on this exact tree.")
    return "\n\n".join(parts)


def _sections(submission: Submission) -> dict[str, str]:
    chosen = submission.chosen
    found = submission.evidence
    headed = len(chosen) > 1
    purpose = [(f"**{markdown.plain(c.subject)}**\n\n" if headed else "") + _why(c) for c in chosen]
    changes = [f"- {markdown.plain(commit.subject)}" for commit in submission.patches.values()]
    changes.append(f"\nFiles: {', '.join(f'`{path}`' for path in found.proof.changed)}")
    details = [
        markdown.plain(f'"{submission.patches[number].subject}" is included because, {why}.')
        for number, why in submission.needed.items()
    ]
    details += [
        markdown.plain(f'AI assistance was used for "{commit.subject}" ({"; ".join(declared)}).')
        for commit in submission.patches.values()
        if (declared := trailers.ai_assistance(commit.message))
    ]
    if submission.ai_assisted and rules.asks_about_duplicates(submission.tree):
        details.append(
            "**Missing:** say why this does not duplicate an existing pull request. "
            "Only you can, after searching the open ones."
        )
    command = " \\\n    ".join(["pytest", *found.tests])
    return {
        "Purpose": "\n\n".join(purpose),
        "Changes": "\n".join(changes),
        "Test plan": markdown.fenced(command) if found.tests else "",
        "Test result": _result(submission),
        "Details": "\n\n".join(details),
    }


def _headings(page: str) -> Iterator[tuple[str, int]]:
    """Yield the text of each heading, and the number of the line that follows it."""
    for opening, inline in itertools.pairwise(MarkdownIt().parse(page)):
        if opening.type == "heading_open" and opening.map:
            yield inline.content, opening.map[1]


def render(submission: Submission, template: str) -> str:
    sections = _sections(submission)
    page = _INSTRUCTION.sub("", re.sub(r"<!--.*?-->[ \t]*\n*", "", template, flags=re.DOTALL))
    if submission.ai_assisted:
        # The trailers state this. Nothing tells us whether the other boxes are true.
        page = _AI_CHECKBOX.sub("- [x]", page)
    headings = list(_headings(page))

    def line_under(name: str) -> int | None:
        found = (line for text, line in headings if re.search(_SECTIONS[name], text, re.IGNORECASE))
        return next(found, None)

    if line_under("Test plan") is None:
        plan = sections.pop("Test plan")
        sections["Test result"] = f"{plan}\n\n{sections['Test result']}".strip()
    inserts: dict[int, str] = {}
    homeless = []
    for name, body in sections.items():
        if (line := line_under(name)) is not None and line not in inserts:
            inserts[line] = body
        elif body:
            homeless.append(f"## {name}\n\n{body}")
    # A section with no heading of its own follows the first that has one, or opens the page.
    first = min(inserts, default=0)
    inserts[first] = "\n\n".join(filter(None, [inserts.get(first), *homeless]))
    lines = page.split("\n")
    for line in sorted(inserts, reverse=True):
        lines[line:] = ["", inserts[line], "", "\n".join(lines[line:]).lstrip("\n")]
    notices = "".join(f"{markdown.plain(notice)}\n\n" for notice in submission.notices)
    return notices + "\n".join(lines).strip() + "\n"
