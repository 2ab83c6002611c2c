"""Comparing the speed and memory of the patched and unpatched servers. See docs/speed.md."""
