"""The commands that run the patched vLLM, or package it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from vllm_series.cli import show
from vllm_series.cli.options import Heading, backend_option, json_option, switch, verbose_option
from vllm_series.pins.project import Project
from vllm_series.system import console

if TYPE_CHECKING:
    from vllm_series.runtime.runtime import BackendChoice

HEADING = Heading("Run and deploy it")


@HEADING.command("build")
@backend_option
def build(project: Project, backend: BackendChoice) -> None:
    """Install the environment and compile the kernels."""
    from vllm_series.commands import build

    console.out(f"vLLM {project.pin.name} is built for {build.run(project, backend).backend}")


@HEADING.command("serve")
@backend_option
@click.option("--model", help="A Hub id or a folder (default: the pin's test model).")
@click.option("--args", default="", help="More arguments for `vllm serve`, quoted as in a shell.")
def serve(project: Project, backend: BackendChoice, model: str | None, args: str) -> None:
    """Run the patched `vllm serve`, on loopback unless its arguments name a host."""
    from vllm_series.commands import serve

    serve.in_foreground(project, model, args, backend)


@HEADING.command("run", context_settings={"allow_interspersed_args": False})
@backend_option
@click.option("--base", is_flag=True, help="Use the unpatched release.")
@click.argument("cmd", nargs=-1, required=True)
def run_command(project: Project, backend: BackendChoice, base: bool, cmd: tuple[str, ...]) -> None:
    """Run any command in the built environment, as in `run -- python -c ...`."""
    from vllm_series.commands import run

    run.execute(project, cmd, backend, unpatched=base)


@HEADING.command("overlay")
def make_overlay(project: Project) -> None:
    """Write one small file to dist/ that patches an installed vLLM, and a Dockerfile for it."""
    from vllm_series.commands.overlay import make

    console.out("\n".join(map(str, make.make(project))))


@HEADING.command_without_pin("audit")
@click.option("--url", required=True, help="The server, as in http://localhost:8000.")
@click.option("--cap", type=click.IntRange(1, 10**7), help="The cap (default: the server says).")
@click.option(
    "--timeout", type=click.FloatRange(0.01, 86400), default=120, help="Seconds a request."
)
@switch("--strict", "Also fail if a generating route could not be tried.")
@json_option
@verbose_option
def audit(url: str, cap: int | None, timeout: float, strict: bool, json: bool) -> None:
    """Ask a running server for more than its cap on each route, and count the tokens."""
    from vllm_series.commands.audit import run

    show.audit(run.run(url, cap, timeout), as_json=json, strict=strict)


@HEADING.command("fetch")
@backend_option
@click.option("--model", help="A further model to download, by its Hub id.")
def fetch(project: Project, backend: BackendChoice, model: str | None) -> None:
    """Get all that a later check needs, for a host with no network."""
    from vllm_series.commands import fetch

    folder = fetch.fill(project, backend, model)
    console.out(f"{folder} has all that a check needs. Copy it whole, with `cp -a` or tar.")


@HEADING.command("wheel")
@backend_option
def make_wheel(project: Project, backend: BackendChoice) -> None:
    """Write an installable wheel of the patched vLLM to dist/."""
    from vllm_series.commands import wheel

    console.out("\n".join(map(str, wheel.make(project, backend))))
