"""The command line, with one file for each command.

Each command imports what it needs when it runs, so that the quick ones stay quick.
"""

import errno
import gc
import os
import pkgutil
import signal
import sys
import traceback
from importlib import import_module

import click

from vllm_series.cli import options
from vllm_series.cli.options import cli
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError

__all__ = ["cli", "main"]

for _module in pkgutil.iter_modules(__path__):  # Each registers its command.
    import_module(f"{__name__}.{_module.name}")


def _fail(error: BaseException, hint: str, status: int) -> None:
    console.stop_spinners()
    sys.stdout.flush()
    if options.verbose:
        console.say("".join(traceback.format_exception(error)).rstrip())
    console.say(f"error: {error}" + (f"\nhint: {hint}" if hint else ""))
    os._exit(status)  # Worker threads are not waited for; their children die with us.


def main() -> None:
    # Imports and syntax trees make many objects and no garbage, so Python need seldom look for any.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with hints.using(hints.detect()):
        try:
            cli.main(prog_name=hints.PROGRAM, standalone_mode=False, max_content_width=100)
        except click.ClickException as error:
            error.show()
            sys.exit(error.exit_code)
        except click.Abort:
            _fail(KeyboardInterrupt("interrupted"), "", 130)
        except SeriesError as error:
            _fail(error, error.hint, error.exit_status)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            _fail(error, "Free some disk space, then run this again." if full else "", 1)
        except Exception as error:
            where = f"{hints.option('verbose', True)} shows where it happened"
            _fail(error, f"This {type(error).__name__} is a bug in vllm-series; {where}.", 1)
