"""The program's command group, and the options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass, field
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


@dataclass
class Heading:
    """A heading in the help, and the names of the commands under it."""

    title: str
    names: list[str] = field(default_factory=list)

    def command(self, name: str, **settings: Any) -> Decorator:
        """Register a command that works on a pin."""
        self.names.append(name)
        return command(name, **settings)

    def command_without_pin(self, name: str) -> Callable[[Function], click.Command]:
        self.names.append(name)
        return cli.command(name)


class _ByHeading(click.Group):
    """A group whose help lists the commands under their headings."""

    headings: list[Heading]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = {name for heading in self.headings for name in heading.names}
        for heading in [*self.headings, Heading("More", sorted(self.commands.keys() - listed))]:
            rows = [(f"{n:<8}", self.commands[n].get_short_help_str(88)) for n in heading.names]
            if rows:
                with formatter.section(heading.title):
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
            from vllm_series.runtime import installed

            function(*args, backend=installed.backend_for(backend, python), **rest)
        else:
            function(*args, backend=backend, **rest)

    return run


json_option = switch("--json", "Print the result as one JSON object, and nothing else.")
force_option = switch(
    "--force", "Go ahead although work of yours is in the way; it is saved first."
)
