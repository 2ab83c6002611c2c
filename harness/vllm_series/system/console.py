"""What the user sees. Progress goes to stderr and results to stdout."""

import json
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from vllm_series.system import redact

if TYPE_CHECKING:
    from rich.progress import Progress


def say(message: str) -> None:
    # In one write, so that the lines of two threads cannot mix.
    print(redact.for_terminal(message) + "\n", end="", file=sys.stderr, flush=True)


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


class _Spinners:
    """One display with a line for each long step, since a terminal can hold only one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None

    @property
    def possible(self) -> bool:
        # While the display is up, it stands in for stderr.
        return self._display is not None or sys.stderr.isatty()

    @contextmanager
    def showing(self, title: str) -> Iterator[None]:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        with self._lock:
            if self._display is None:
                text = TextColumn("{task.description}", markup=False)
                columns = (SpinnerColumn(), text, TimeElapsedColumn())
                self._display = Progress(*columns, console=Console(stderr=True), transient=True)
                self._display.start()
            display = self._display
            line = display.add_task(redact.for_terminal(title))
        try:
            yield
        finally:
            with self._lock:
                display.remove_task(line)
                if not display.tasks:
                    display.stop()
                    self._display = None

    def stop(self) -> None:
        with self._lock:
            if self._display:
                self._display.stop()


_spinners = _Spinners()


def stop_spinners() -> None:
    """Give the terminal its cursor back, before an exit that does not wait for other threads."""
    _spinners.stop()


@contextmanager
def progress(title: str) -> Iterator[None]:
    """Show a long step: a spinner on a terminal, plain lines in a log."""
    started = time.monotonic()
    if _spinners.possible:
        with _spinners.showing(title):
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
