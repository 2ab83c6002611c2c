"""Turning other people's patches, in files or in a fork, into commits of the series."""
