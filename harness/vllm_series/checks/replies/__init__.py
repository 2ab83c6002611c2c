"""Comparing the patched server's replies with the release's, over the whole API."""
