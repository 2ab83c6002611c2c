"""The `pr` command, which turns patches into a pull request that a person can submit."""
