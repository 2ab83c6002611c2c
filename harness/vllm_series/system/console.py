"""What the user sees. Progress goes to stderr and results to stdout."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from vllm_series.system import redact


def say(message: str) -> None:
    print(redact.for_terminal(message), file=sys.stderr, flush=True)


def out(message: str) -> None:
    print(redact.for_terminal(message), flush=True)


def json_object(value: Mapping[str, object]) -> None:
    print(json.dumps(value), flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s"


def count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "sh")) else "s"
    return f"{number} {noun}{ending}"


def some(names: Sequence[str], most: int = 5) -> str:
    """List the first few names, and say how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n  - {line}" for line in lines)


@contextmanager
def progress(title: str) -> Iterator[None]:
    """Show a long step: a spinner on a terminal, plain lines in a log."""
    started = time.monotonic()
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False))
        with Progress(
            *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True
        ) as spinner:
            spinner.add_task(redact.for_terminal(title))
            yield
    else:
        say(f"{title} ...")
        yield
    say(f"{title}: {duration(time.monotonic() - started)}")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose cells are plain text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*map(redact.for_terminal, row))
    width = None if sys.stdout.isatty() else 400
    Console(markup=False, highlight=False, emoji=False, width=width).print(grid)
