"""The sources of the shipped pins' real releases, for the few tests that read them."""

from vllm_series.pins.pin import Pin
from vllm_series.pins.project import shipped_defaults
from vllm_series.series.checkout import base
from world import ROOT

SHIPPED = [Pin.load(ROOT / "patches" / name) for name in shipped_defaults().shipped]
# The oldest and the newest.
PINS = [SHIPPED[0], SHIPPED[-1]]


def read(pin, path):
    """Return a file of the release, which is downloaded on first use."""
    return base.repository(pin).read(base.TAG, path)


def names_in(pin, folder):
    return base.repository(pin).names("ls-tree", "-r", "--name-only", base.TAG, folder)
