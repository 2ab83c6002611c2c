"""The CPU backend of a pin that does not define one. patches/cpu/ranges.toml has the data."""

from typing import Any

from packaging.version import InvalidVersion, Version

from vllm_series.pins import layers
from vllm_series.pins.shipped import SHIPPED
from vllm_series.system import formats

FOLDER = SHIPPED / "patches" / "cpu"
NAME = "cpu"
_FORMAT = 1
# The CPU environment is resolved as the pin's CUDA environment is.
_FROM_CUDA = ("exclude_newer", "overrides")


def oldest() -> str:
    return str(_ranges()[0]["from"])


def _ranges() -> list[dict[str, Any]]:
    return list(formats.parse(FOLDER / "ranges.toml", newest=_FORMAT)["range"])


def settings_for(version: str) -> layers.Table:
    """Return the tables for a release, which are none if it is too old."""
    try:
        release = Version(Version(version).base_version)
    except InvalidVersion:
        return {}
    found: layers.Table = {}
    for one in _ranges():
        if Version(one.pop("from")) <= release:
            layers.lay_over(found, one)
    if found:
        backend = found["backends"][NAME]
        # A range takes back an earlier one's entry by setting it to false.
        for table in ("env", "entry_points"):
            backend[table] = {name: one for name, one in backend.get(table, {}).items() if one}
        extra = backend.get("extra_files", {})
        extra.update({target: str(FOLDER / name) for target, name in extra.items()})
    return found


def with_cpu_backend(settings: dict[str, Any]) -> layers.Table:
    """Put the release's CPU backend under a pin's settings, unless they have a recipe for a CPU."""
    try:
        recipes = [table.get("recipe") for table in settings.get("backends", {}).values()]
        cuda = settings.get("environments", {}).get("cuda", {})
        inherited = {key: cuda[key] for key in _FROM_CUDA if key in cuda}
    except (AttributeError, TypeError):  # Checking the settings will say what is wrong with them.
        return settings
    if any(recipe and not str(recipe).startswith("cuda") for recipe in recipes):
        return settings
    if under := settings_for(str(settings.get("version"))):
        under["environments"][NAME] |= inherited
    return layers.lay_over(under, settings)
