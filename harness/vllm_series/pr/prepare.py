"""The steps of `pr`. It pushes nothing, and in the user's clone it only adds one branch."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from vllm_series.build.runtime import BackendChoice
from vllm_series.engine.report import results
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.pins.target import commit_of
from vllm_series.pr import branch, description, evidence, identity, rules
from vllm_series.pr.description import Submission
from vllm_series.series import mailbox, patch_files, trailers
from vllm_series.series.checkout import apply, base, exportable, scratch
from vllm_series.series.checkout.state import Checkout
from vllm_series.system import console, files, hints
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git

_EARLIER = "earlier"


@dataclass(frozen=True)
class Output:
    """Where a pull request goes: its folder, and the user's clone if there is one."""

    folder: Path
    clone: Git | None

    def bundle_of(self, name: str) -> Path | None:
        return next(self.folder.glob(f"**/{name}.bundle"), None)

    def in_clone(self, name: str) -> bool:
        return bool(self.clone and self.clone("for-each-ref", f"refs/heads/{name}"))

    def names(self) -> tuple[str | None, str]:
        """Return the branch name of the last run, if any, and a name that no run has used."""
        earlier = None
        for version in count(1):
            name = self.folder.name + (f"-v{version}" if version > 1 else "")
            if not (self.bundle_of(name) or self.in_clone(name)):
                break
            earlier = name
        return earlier, name


@dataclass(frozen=True)
class PullRequest:
    submission: Submission
    branch: str
    folder: Path
    clone: Path | None
    # How the branch differs from that of the last run, if there was one.
    changes: str
    left_to_do: list[str]

    @property
    def failing(self) -> list[str]:
        proof = self.submission.evidence.proof
        cases = [*proof.flaws, *proof.broken, *proof.after, *proof.linters]
        return [case.id for case in results.failures(cases)]

    @property
    def commands(self) -> list[list[str]]:
        """The commands with which a person submits it."""
        push = ["git", "push", "-u", "origin", self.branch]
        create = ["gh", "pr", "create", "--repo", "vllm-project/vllm"]
        create += ["--title", self.submission.title, "--body-file", str(self.folder / "PR.md")]
        if self.clone:
            return [["cd", str(self.clone)], push, ["git", "switch", self.branch], create]
        am = ["git", "am", "-k", "--keep-cr", *sorted(map(str, self.folder.glob("*.patch")))]
        return [["git", "switch", "-c", self.branch], am, push, create]


def make(
    project: Project,
    choice: str,
    upstream: Path | None,
    *,
    signoff: bool,
    backend: BackendChoice,
    ref: str = "HEAD",
) -> PullRequest:
    """Build a branch of the chosen patches, test it, and write its description."""
    clone = Git.open(upstream) if upstream else None
    user = identity.find(upstream or project.root)
    if signoff and user is None:
        option = hints.option("signoff", True)
        raise UsageError(f"{option} needs your own git identity, and there is none", identity.HINT)
    with project.locked(), ExitStack() as stack:
        folder = stack.enter_context(files.scratch(project.work / "trees" / "pr"))
        checkout = apply.current(project)
        exportable.require_settled(checkout)
        originals = checkout.commits()
        chosen = patch_files.select(choice, len(originals))
        exportable.require_plain(checkout.git, originals)
        if left := checkout.uncommitted():
            console.warn(
                f"only commits are submitted; the checkout also holds:{console.bullets(left)}"
            )
        tree = stack.enter_context(scratch.tree(clone or checkout.git, folder / "vllm"))
        if user:
            tree = tree.with_env(GIT_COMMITTER_NAME=user.name, GIT_COMMITTER_EMAIL=user.email)
        target = _start(tree, checkout, clone, ref)
        collector = evidence.Collector(checkout, tree, target, backend, folder / "logs")
        commits = branch.for_upstream(checkout, user, tree)
        builder = branch.Builder(tree, target, commits, chosen, ["--signoff"] if signoff else [])
        needed = builder.choose(collector.failing_test)
        patches = {number: originals[number - 1] for number in sorted([*needed, *chosen])}
        submission = Submission(patches, needed, collector.collect(), tree.path)

        slug = "-and-".join(patch_files.slug(originals[n - 1].subject) for n in chosen[:2])
        if len(chosen) > 2:
            slug += f"-and-{len(chosen) - 2}-more"
        output = Output(project.work / "pr" / slug, clone)
        earlier, name = output.names()
        tree("update-ref", f"refs/heads/{name}", "HEAD")
        changes = _range_diff(output, tree, target, earlier) if earlier else ""
        _write(output, submission, tree, target, name, collector.logs)
        if clone:
            quiet = ("-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            clone("fetch", *quiet, "--no-prune", tree.path, f"refs/heads/{name}:refs/heads/{name}")
        left_to_do = [*_rfcs(project.pin, submission), *_left_to_do(submission, tree, target)]
    return PullRequest(submission, name, output.folder, upstream, changes, left_to_do)


def _start(tree: Git, checkout: Checkout, clone: Git | None, ref: str) -> str:
    """Put the scratch tree at the commit that the branch starts from, and return that commit."""
    target = checkout.synced.base
    if clone:
        target = commit_of(clone, ref)
        clone.download_missing(target)
        tree("fetch", "-q", "--force", "--no-tags", checkout.path, f"{base.TAG}:{base.TAG}")
    scratch.switch(tree, target)
    return target


def _range_diff(output: Output, tree: Git, target: str, earlier: str) -> str:
    kept = f"The earlier branch {earlier} is kept."
    clone = output.clone if output.in_clone(earlier) else None
    source = clone.path if clone else output.bundle_of(earlier)
    fetch = ("fetch", "-q", "--no-tags", str(source), f"refs/heads/{earlier}:refs/earlier")
    old = (
        tree.commits("refs/earlier", f"^{target}", f"^{base.TAG}") if tree.succeeds(*fetch) else []
    )
    if not old or not old[0].parents:
        return f"{kept} It was made for another clone, or is merged, so there is no range-diff."
    ranges = (f"{old[0].parents[0]}..refs/earlier", f"{target}..HEAD")
    return f"{kept} The range-diff from it:\n{tree('range-diff', '--no-color', *ranges)}"


def _write(
    output: Output, submission: Submission, tree: Git, target: str, name: str, logs: Path
) -> None:
    """Write the files. Those of the last run may have been edited, so they move to earlier/."""
    folder = output.folder
    with files.scratch(folder.with_name(f".{folder.name}.new")) as stage:
        files.write(stage / "PR.md", description.render(submission, rules.template(tree.path)))
        for patch in mailbox.write(tree, tree.commits(f"{target}..HEAD")):
            files.write(stage / patch.name, patch.data)
        # The release's commit is in no clone of upstream's, so that bundle must stand alone.
        span = f"{target}..refs/heads/{name}" if output.clone else f"refs/heads/{name}"
        tree("bundle", "create", "-q", stage / f"{name}.bundle", span)
        if logs.exists():
            shutil.copytree(logs, stage / "logs")
        folder.mkdir(exist_ok=True)
        old = sorted(
            (p for p in folder.iterdir() if p.name != _EARLIER), key=lambda p: p.suffix == ".bundle"
        )
        for path in old:
            branch_then = old[-1].stem if old[-1].suffix == ".bundle" else f"before-{name}"
            keep = folder / _EARLIER / branch_then
            keep.mkdir(parents=True, exist_ok=True)
            path.rename(keep / path.name)
        for path in sorted(stage.iterdir(), key=lambda p: p.suffix != ".bundle"):
            path.rename(folder / path.name)


def _rfcs(pin: Pin, submission: Submission) -> list[str]:
    slugs = {patch_files.slug(commit.subject) for commit in submission.patches.values()}
    return [
        f"First open the RFC in {pin.path(name)} as an issue, and link to it in PR.md."
        for name, patches in pin.config.rfcs.items()
        if slugs & set(patches)
    ]


def _left_to_do(submission: Submission, tree: Git, target: str) -> list[str]:
    found = submission.evidence
    todo = rules.title_problems(tree.path, submission.title)
    todo += rules.authorship_problems(tree.path, tree.commits(f"{target}..HEAD"))
    for number, commit in submission.patches.items():
        status = trailers.status(commit.message)
        if status.state in (trailers.State.LOCAL, trailers.State.BACKPORT):
            todo.append(f"Decide whether patch {number} belongs upstream: it is {status}.")
    if found.no_tests:
        todo.append(f"Test the branch yourself: {found.no_tests}.")
    if (problem := found.proof.problem) and (
        not found.no_tests or found.proof.flaws or found.proof.broken
    ):
        todo.append(f"Mend the branch: {problem}.")
    if checker := rules.own_checker(tree.path):
        todo.append(
            f"Run all of upstream's checks on the branch: {checker.format(base=target[:12])}"
        )
    return [
        *todo,
        "Review every line, and be ready to defend it.",
        "Search upstream's open issues and pull requests: this must duplicate none.",
        "Read PR.md, supply what is marked missing, and tick only the boxes that are true.",
    ]
