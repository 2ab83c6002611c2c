"""Where the files that come with the harness are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
INSTALLED = (PACKAGE / "shipped").is_dir()
# Holds patches/, ci/thresholds.toml and tests/live/: the clone, or their copy in the wheel.
SHIPPED = PACKAGE / "shipped" if INSTALLED else PACKAGE.parents[1]
