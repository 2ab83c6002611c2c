"""Unit tests, live tests, linters and the proof of each patch."""
