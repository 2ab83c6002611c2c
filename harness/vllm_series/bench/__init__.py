"""Side-by-side measurements behind the figures in the docs."""
