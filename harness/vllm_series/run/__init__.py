"""Models, and servers of a built tree."""
