"""The `rebase` command, which carries a series to another release as a new pin."""
