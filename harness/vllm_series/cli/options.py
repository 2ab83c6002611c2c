"""The program's command group, and the options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from vllm_series import __version__
from vllm_series.pins.project import Project, default_root, shipped_defaults
from vllm_series.system import git, hints

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
PATH = click.Path(exists=True, resolve_path=True, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

# Whether an error is shown with its traceback.
verbose = False


_HEADINGS = {
    "Start and change a series": "init apply status export import rebase changes pr",
    "Check it": "check eval perf test-gpu prove",
    "Run and deploy it": "build serve run overlay audit fetch wheel",
    "Look after the project": "lock clean help",
}


class _ByHeading(click.Group):
    """A group whose help lists the commands under their headings."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {title: names.split() for title, names in _HEADINGS.items()}
        listed = {name for names in sections.values() for name in names}
        sections["Work on vllm-series itself"] = sorted(self.commands.keys() - listed)
        for title, names in sections.items():
            if rows := [(f"{n:<8}", self.commands[n].get_short_help_str(88)) for n in names]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def switch(name: str, description: str, *, default: bool = False, **settings: Any) -> Decorator:
    """Return a flag that also takes make's form: --force, --force 1 or --force 0."""
    return click.option(
        name,
        type=bool,
        is_flag=False,
        flag_value=True,
        default=default,
        metavar="[1|0]",
        help=description,
        **settings,
    )


def _remember_verbose(_context: click.Context, _option: click.Parameter, value: bool) -> None:
    global verbose
    verbose = verbose or value


verbose_option = switch(
    "--verbose", "Show the traceback of an error.", expose_value=False, callback=_remember_verbose
)


@click.group(cls=_ByHeading, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name=hints.PROGRAM)
@click.option(
    "--verbose", is_flag=True, expose_value=False, callback=_remember_verbose, hidden=True
)
def cli() -> None:
    """Apply, build and prove a patch series for vLLM.

    In a clone, `make X NAME=value` is the same as `vllm-series X --name value`.
    `vllm-series X --help` lists the options of X.
    """


def command(name: str, **settings: Any) -> Decorator:
    """Register a command whose function is handed the chosen pin as a `Project`."""

    def register(function: Function) -> Function:
        @cli.command(name, **settings)
        @click.option("--pin", help="Which release, with its series, to work on.")
        @click.option("--patches", type=FOLDER, help="Your own pin's folder, or a folder of pins.")
        @click.option("--root", type=FOLDER, help="The folder that holds patches/ and work/.")
        @verbose_option
        @wraps(function)
        def run(pin: str | None, patches: Path | None, root: Path | None, **rest: Any) -> None:
            source = click.get_current_context().get_parameter_source
            typed = {k: v for k, v in rest.items() if source(k) is ParameterSource.COMMANDLINE}
            if rest.get("update"):  # `rebase --update` moves the pin that it names.
                pin = pin or rest["name"]
            with hints.using(hints.running(name, typed), pin=pin, patches=patches, root=root):
                git.require()
                if rest.get("version"):  # `init --version` makes a pin, and needs none.
                    pin = shipped_defaults().pin
                    rest["patches"] = patches
                    patches = None
                function(Project.find(root or default_root(), pin, patches), **rest)

        return run

    return register


def backend_option(
    function: Function, default: str = "cuda with a usable GPU, else cpu"
) -> Function:
    """Add --backend and --python, which reach the function as the one argument `backend`."""

    @click.option(
        "--backend", help=f"One of the pin's backends, or `installed` (default: {default})."
    )
    @click.option("--python", help="With `--backend installed`, the Python that has vLLM.")
    @wraps(function)
    def run(*args: Any, backend: str | None, python: str | None, **rest: Any) -> None:
        if python or backend == "installed":
            from vllm_series.build import installed

            function(*args, backend=installed.backend_for(backend, python), **rest)
        else:
            function(*args, backend=backend, **rest)

    return run


json_option = switch("--json", "Print the result as one JSON object, and nothing else.")
force_option = switch(
    "--force", "Go ahead although work of yours is in the way; it is saved first."
)


fresh_option = switch("--fresh", "Run everything; reuse no saved result.")


thorough_option = switch(
    "--thorough", "Also run the slow live cases, and all chosen upstream tests."
)


perf_option = switch("--perf", "Also compare speed and memory, as `perf` does.")


compare_option = switch("--compare", "Also run the live tests unpatched (default 1).", default=True)


def accuracy_options(function: Function) -> Function:
    for option in (
        fresh_option,
        click.option("--margin", type=float, help="The drop in score to rule out (default 0.03)."),
        click.option("--power", type=float, help="The power of the test (default 0.8)."),
        click.option("--alpha", type=float, help="The false-alarm rate (default 0.05)."),
        click.option("--model", help="The gate's model: a Hub id or a folder."),
        click.option("--limit", type=int, help="How many documents to score."),
        click.option("--data", type=FOLDER, help="A local copy of the public data sets."),
        click.option("--config", type=FILE, help="One of vLLM's lm_eval files, or a list of them."),
        click.option("--include-path", type=FOLDER, help="A folder of your own lm_eval tasks."),
        click.option("--task", help="recall, lambada, gsm8k or any of lm_eval's tasks."),
        click.option("--args", help="More arguments for the gate's servers."),
        click.option("--prompts", type=FILE, help="Your own prompts: text lines or JSON lines."),
    ):
        function = option(function)
    return function
