"""Writing the folder of a new pin, for `init` and `rebase`."""

from vllm_series.new_pin.folder import derive, require_free, settings_key
from vllm_series.new_pin.kernels import with_wheel

__all__ = ["derive", "require_free", "settings_key", "with_wheel"]
