"""Writing the folder of a new pin, for `init` and `rebase`."""

from vllm_series.new_pin.folder import derive, require_free, settings_key

__all__ = ["derive", "require_free", "settings_key"]
