"""The `audit` command."""

import click

from vllm_series.cli.options import cli, json_option, switch, verbose_option


@cli.command("audit")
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
    from vllm_series.audit import run, show

    show.audit(run.run(url, cap, timeout), as_json=json, strict=strict)
