"""Upstream's own tests: choosing those that bear on a change, and running them on both sides."""
