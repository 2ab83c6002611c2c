"""The `overlay` command: one small file that puts a series into an installed vLLM."""
