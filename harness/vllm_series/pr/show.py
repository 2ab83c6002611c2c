"""Printing what `pr` has prepared, and what is left for a person to do."""

import shlex

from vllm_series.pr.prepare import PullRequest
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError


def pull_request(found: PullRequest) -> None:
    submission = found.submission
    clone = found.clone
    for notice in submission.notices:
        console.out(notice)
    console.out(f"Branch {found.branch}" + (f" in {clone}:" if clone else ":"))
    for number, commit in submission.patches.items():
        why = f"\n      needed: {submission.needed[number]}" if number in submission.needed else ""
        console.out(f"  patch {number}: {commit.subject}{why}")
    console.out(f"Files: {found.folder}")
    if found.changes:
        console.out(f"\n{found.changes}")
    console.out(f"\nLeft for you to do:{console.bullets(found.left_to_do)}\n")
    if clone:
        console.out("Then, with your fork as `origin`:")
    else:
        console.out(
            f"Then, in a clone of your fork ({hints.option('upstream')} does this for you):"
        )
    for command in found.commands:
        console.out(f"  {shlex.join(command)}")
    if found.failing:
        raise SeriesError(
            f"the branch is not ready to send; failing: {console.some(found.failing)}"
        )
