"""`make status`."""

from vllm_series.checkout import apply
from vllm_series.patchfiles import trailers
from vllm_series.pins.project import Project
from vllm_series.system import console
from vllm_series.system.errors import SeriesError


def _upstream_status(message: str) -> str:
    try:
        return str(trailers.status(message))
    except SeriesError as error:
        return f"invalid ({error})"


def show(project: Project) -> None:
    checkout = apply.ensure(project)
    synced = checkout.synced
    exported = {commit.content for commit in checkout.git.commits(f"{synced.base}..{synced.tip}")}
    rows = [
        (
            str(n),
            c.subject,
            _upstream_status(c.message),
            "" if c.content in exported else "unexported",
        )
        for n, c in enumerate(checkout.commits(), start=1)
    ]
    print(f"vLLM {project.pin.config.version}, {console.count(len(rows), 'patch')}\n")
    console.table(("#", "Patch", "Upstream status", ""), rows)
    if differences := checkout.differences():
        print(f"\n{checkout.path} differs from the patch files:{console.bullets(differences)}")
    else:
        print(f"\n{checkout.path} matches the patch files.")
    if stashes := checkout.git("stash", "list").splitlines():
        print(f"It also holds {console.count(len(stashes), 'stash')}.")
