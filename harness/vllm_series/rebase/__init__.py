"""New pins: from another pin, or from nothing."""
