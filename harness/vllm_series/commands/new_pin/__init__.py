"""Writing the folder of a new pin, for `init` and `rebase`."""

from vllm_series.commands.new_pin.folder import (
    copy,
    derive,
    empty,
    require_free,
    settings_key,
)

__all__ = ["copy", "derive", "empty", "require_free", "settings_key"]
