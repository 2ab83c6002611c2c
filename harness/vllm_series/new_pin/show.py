"""Telling the user what to do with a pin that `init` has made."""

from pathlib import Path

from vllm_series.build import backends
from vllm_series.pins.pin import Pin
from vllm_series.system import console, hints
from vllm_series.system.errors import UsageError


def new_pin(folder: Path) -> None:
    console.out(f"Made {folder}.")
    with hints.about_new_pin(folder):
        try:
            backends.default_backend(Pin.load(folder))
        except UsageError as error:
            console.out(f"\nNote: {error}.\n{error.hint}\n")
        console.out(f"Next, run {hints.command('apply')}.")
