"""Why a patch conflicts in a file, as data."""

from enum import StrEnum

import msgspec


class Cause(StrEnum):
    """From the one that most needs a person to the one that least does."""

    GONE = "gone"
    SAME_CODE = "same code"
    MOVED = "moved"
    # The folder of a new file has become several.
    SPLIT = "folder split"
    NEIGHBOURS = "neighbouring lines"
    REFORMATTED = "reformatted"
    IMPORTS = "imports"
    UPSTREAM_HAS_IT = "upstream has it"
    # Only for a merge.
    RESOLVED_BEFORE = "resolved before"


class FileConflict(msgspec.Struct, frozen=True):
    file: str
    cause: Cause
    # In how many places it conflicts, and how many lines the patch adds or removes in those.
    places: int = 0
    lines: int = 0
    moved_to: list[str] = []
    functions: list[str] = []
    # What upstream did to those functions, or else to those places, as a diff.
    upstream_change: str = ""
