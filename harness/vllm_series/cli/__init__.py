"""The command line. Each command imports what it needs, so that the quick ones stay quick."""

import errno
import os
import signal
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vllm_series.pins.project import DEFAULT_PIN, Project, default_root
from vllm_series.system import console, process
from vllm_series.system.errors import SeriesError

if TYPE_CHECKING:
    from vllm_series.checks.accuracy.gate import Plan

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_verbose = False


def switch(name: str, description: str, *, default: bool = False) -> Decorator:
    """A flag that also takes make's form: --force, --force 1 or --force 0."""
    return click.option(
        name,
        type=bool,
        is_flag=False,
        flag_value=True,
        default=default,
        metavar="[1|0]",
        help=description,
    )


def _remember_verbose(_context: click.Context, _option: click.Parameter, value: bool) -> None:
    global _verbose
    _verbose = _verbose or value


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--verbose", is_flag=True, expose_value=False, callback=_remember_verbose, hidden=True
)
def cli() -> None:
    """Apply, build and prove a patch series for vLLM.

    In a clone, `make X NAME=value` is `vllm-series X --name value`.
    """


def command(name: str, **settings: Any) -> Decorator:
    """A command that is handed the chosen pin as a `Project`."""

    def register(function: Function) -> Function:
        @cli.command(name, **settings)
        @click.option("--pin", help=f"The release and its series (default {DEFAULT_PIN}).")
        @click.option("--patches", type=FOLDER, help="Your own pin's folder, or a folder of pins.")
        @click.option("--root", type=FOLDER, help="The folder that holds patches/ and work/.")
        @switch("--verbose", "Show tracebacks.")
        @wraps(function)
        def run(
            pin: str | None, patches: Path | None, root: Path | None, verbose: bool, **rest: Any
        ) -> None:
            global _verbose
            _verbose = _verbose or verbose
            process.require("git", "Install git 2.31 or newer.")
            function(Project.find(root or default_root(), pin, patches), **rest)

        return run

    return register


backend_option = click.option(
    "--backend", help="cpu, cuda or cuda-source (default: cuda with a usable GPU, else cpu)."
)
force_option = switch("--force", "Go ahead although there is work in the way; it is saved first.")
compare_option = switch("--compare", "Also run the live tests unpatched (default 1).", default=True)


def accuracy_options(function: Function) -> Function:
    for option in (
        click.option("--margin", type=float, default=0.03, help="The drop to rule out (0.03)."),
        click.option("--power", type=float, default=0.8, help="Power of the test (0.8)."),
        click.option("--alpha", type=float, default=0.05, help="False-alarm rate (0.05)."),
        click.option("--model", help="A Hub id or a folder."),
        click.option("--limit", type=int, help="How many documents to score."),
        click.option("--data", type=FOLDER, help="A local copy of the public data sets."),
        click.option("--task", help="recall, lambada or gsm8k."),
    ):
        function = option(function)
    return function


def _plan(project: Project, **choices: Any) -> "Plan":
    from vllm_series.checks.accuracy import gate

    return gate.plan(project, **{key: value for key, value in choices.items() if value is not None})


@command("check")
@backend_option
@compare_option
@accuracy_options
def check(project: Project, backend: str | None, compare: bool, **accuracy: Any) -> None:
    """Apply, build, unit tests, live tests, lm_eval gate and report."""
    from vllm_series.commands import check as pipeline

    pipeline.run(project, pipeline.Options(backend, _plan(project, **accuracy), compare=compare))


@command("eval")
@backend_option
@accuracy_options
def evaluate(project: Project, backend: str | None, **accuracy: Any) -> None:
    """The lm_eval gate alone."""
    from vllm_series.commands import check as pipeline

    pipeline.run(project, pipeline.Options(backend, _plan(project, **accuracy), tests=False))


@command("test-gpu")
@click.option("--backend", default="cuda", help="cuda or cuda-source; cpu rehearses the run.")
@compare_option
@accuracy_options
def test_gpu(project: Project, backend: str, compare: bool, **accuracy: Any) -> None:
    """`check` on CUDA, with upstream's GPU tests and GSM8K thresholds."""
    from vllm_series.checks import preflight

    preflight.require_gpu(project.pin, backend)
    from vllm_series.commands import check as pipeline

    chosen = {key: value for key, value in accuracy.items() if value is not None}
    plan = _plan(project, **(preflight.UPSTREAM_ACCURACY | chosen))
    pipeline.run(project, pipeline.Options(backend, plan, compare=compare, gpu=True))


@command("apply")
@force_option
def apply_series(project: Project, force: bool) -> None:
    """Verify the sdist, create the checkout and apply the series."""
    from vllm_series.checkout import apply

    checkout = apply.apply(project, force=force)
    patches = console.count(len(checkout.commits()), "patch")
    print(f"{checkout.path} is vLLM {project.pin.config.version} with {patches}")


@command("build")
@backend_option
def build(project: Project, backend: str | None) -> None:
    """Make the environment and the kernels."""
    from vllm_series.checkout import apply
    from vllm_series.runtime import runtime

    built = runtime.build(project.pin, apply.ensure(project).git, backend)
    print(f"vLLM {project.pin.name} is built for {built.backend}")


@command("serve")
@backend_option
@click.option("--model", help="A Hub id or a folder (default: SmolLM2-135M-Instruct).")
@click.option("--args", default="", help="More arguments for `vllm serve`, quoted as in a shell.")
def serve(project: Project, backend: str | None, model: str | None, args: str) -> None:
    """The patched `vllm serve`, on loopback unless ARGS says otherwise."""
    from vllm_series.checkout import apply
    from vllm_series.runtime import foreground, models, runtime

    words = foreground.split(args)
    built = runtime.build(project.pin, apply.ensure(project).git, backend)
    foreground.serve(built, model or models.SMALL, words)


@command("run", context_settings={"allow_interspersed_args": False})
@backend_option
@click.option("--base", is_flag=True, help="Use the unpatched tree.")
@click.argument("cmd", nargs=-1, required=True)
def run_command(project: Project, backend: str | None, base: bool, cmd: tuple[str, ...]) -> None:
    """Run a command in the built environment: run -- python -c ..."""
    from vllm_series.checkout import apply
    from vllm_series.runtime import foreground, runtime

    checkout = apply.ensure(project)
    tree = apply.unpatched(checkout) if base else checkout.git
    foreground.execute(runtime.build(project.pin, tree, backend), cmd, os.environ)


@command("status")
def show_status(project: Project) -> None:
    """Each patch, its upstream status, and any unexported work."""
    from vllm_series.commands import status

    status.show(project)


@command("export")
@force_option
def export_series(project: Project, force: bool) -> None:
    """Write the checkout's commits back to the patch files."""
    from vllm_series.checkout import export

    patches = export.export(project, force=force)
    print(f"{project.pin.folder} has {console.count(len(patches), 'patch')}")


@command("import")
@click.option("--from", "fork", type=FOLDER, required=True, help="A clone of the fork.")
@click.option("--range", "revisions", required=True, help="Its commits, as a..b.")
@click.option("--drop", default="", help="Paths local to the fork, with commas between.")
def import_commits(project: Project, fork: Path, revisions: str, drop: str) -> None:
    """Add commits from a fork to the checkout."""
    from vllm_series.commands import importer

    added = importer.import_range(project, fork, revisions, drop)
    print(f"Added {console.count(added, 'commit')}; `make export` writes them as patches")


@command("prove")
@click.option("--patch", help="A number, or several with commas (default: all).")
@backend_option
def prove_series(project: Project, patch: str | None, backend: str | None) -> None:
    """Show that each patch's tests fail before it and pass with it."""
    from vllm_series.checks import prove

    prove.show(project, prove.of_series(project, patch, backend))


@command("rebase")
@click.option("--to", required=True, help="A version on the package index, an sdist or a clone.")
@click.option("--name", help="The new pin's name (default: its version).")
@switch("--behaviour", "Run each patch's live cases on the new release, unpatched.")
@switch("--abort", "Give up a rebase that stopped at a conflict; its work is saved first.")
@backend_option
def rebase_series(
    project: Project, to: str, name: str | None, behaviour: bool, abort: bool, backend: str | None
) -> None:
    """Carry the series to another upstream, as a new pin."""
    from vllm_series.commands.rebase import command as rebase

    rebase.run(project, to, name, behaviour=behaviour, abort=abort, backend=backend)


@command("pr")
@click.option("--patch", required=True, help="A number, or several with commas.")
@click.option("--upstream", type=FOLDER, help="Your clone of vLLM, to make the branch in.")
@switch("--signoff", "Add Signed-off-by, from your own git identity.")
@backend_option
def pull_request(
    project: Project, patch: str, upstream: Path | None, signoff: bool, backend: str | None
) -> None:
    """A branch and a description, ready for a person to submit."""
    from vllm_series.commands.pr import prepare

    prepare.run(project, patch, upstream, signoff=signoff, backend=backend)


@command("wheel")
@backend_option
def make_wheel(project: Project, backend: str | None) -> None:
    """An installable wheel of the patched vLLM, in dist/."""
    from vllm_series.commands import wheel

    print(*wheel.make(project, backend), sep="\n")


@command("lock")
def lock(project: Project) -> None:
    """Resolve the pin's environments again and rewrite its lock files."""
    from vllm_series.checkout import apply
    from vllm_series.runtime import environment

    project.require_own_series()
    print(*environment.lock(project, apply.ensure(project).path), sep="\n")


@command("bench")
@click.option("--only", help="Some of: defaults, server, apply, build, scale, check.")
def bench(project: Project, only: str | None) -> None:
    """Measure the figures in the docs."""
    from vllm_series.commands.bench import suite

    suite.run(project, only)


@command("clean")
@force_option
def clean_work(project: Project, force: bool) -> None:
    """Remove what can be made again; never your work."""
    from vllm_series.commands import clean

    clean.clean(project, force=force)


@command("init")
@click.option("--version", help="Start an empty series on this release instead.")
def init(project: Project, version: str | None) -> None:
    """Start a series of your own: a copy of a shipped one, or an empty one."""
    from vllm_series.commands import new_pin

    folder = new_pin.empty(project, version) if version else new_pin.copy(project)
    print(f"Made {folder}; next, `vllm-series apply --pin {folder.name}`")


@cli.command("test")
def test() -> None:
    """The project's own tests, linter and type checker."""
    from vllm_series.commands import selftest

    selftest.run()


@cli.command("help")
@click.pass_context
def show_help(context: click.Context) -> None:
    """List the commands."""
    print(context.find_root().get_help())


def _fail(error: BaseException, hint: str, status: int) -> None:
    sys.stdout.flush()
    if _verbose:
        traceback.print_exception(error)
    console.say(f"error: {error}" + (f"\nhint: {hint}" if hint else ""))
    os._exit(status)  # Worker threads are not waited for; their children die with us.


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli.main(prog_name="vllm-series", standalone_mode=False, max_content_width=100)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        _fail(KeyboardInterrupt("interrupted"), "", 130)
    except SeriesError as error:
        _fail(error, error.hint, error.exit_status)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        _fail(error, "Free some disk, then run this again." if full else "", 1)
    except Exception as error:
        _fail(error, f"This {type(error).__name__} is a bug; --verbose shows where.", 1)
