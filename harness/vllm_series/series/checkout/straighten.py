"""Making a straight line of a range with merges, so that each commit can be a patch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vllm_series.series.checkout.pick import pick, undo
from vllm_series.system import console, files
from vllm_series.system.git import Commit, Git


@contextmanager
def straightened(fork: Git, start: str, commits: Sequence[Commit]) -> Iterator[Git]:
    """Yield a clone whose HEAD has the last commit's tree, and no merge since `start`.

    Each commit that applies in turn is kept. What the others and the merges did is one last commit.
    """
    with files.temporary() as folder:
        clone = fork.clone(folder, "--shared")
        clone("checkout", "-q", "--detach", start)
        folded = []
        for commit in commits:
            if len(commit.parents) == 1 and pick(clone, commit.id).conflicts:
                undo(clone)
                folded.append(commit)
        if clone.changed("HEAD", commits[-1].id):
            merge = [commit for commit in commits if len(commit.parents) > 1][-1]
            message = merge.message.rstrip() + "\n\n"
            for commit in folded:
                console.say(f'{commit.label} needs a merge; it is part of "{merge.subject}"')
                message += f"It includes: {commit.message.strip()}\n\n"
            authors = dict.fromkeys(f"Co-authored-by: {c.name} <{c.email}>\n" for c in folded)
            message += "".join(authors)
            undo(clone, clone.copy(merge, "HEAD", tree=commits[-1].tree, message=message))
        yield clone
