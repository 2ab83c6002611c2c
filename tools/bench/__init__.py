"""The `bench` command: the side-by-side measurements behind the figures in the docs."""
