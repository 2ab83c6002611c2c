"""Resolving the conflicts that need no judgement. docs/rebasing.md has the rules.

Each merge has three texts: the `old` file that the patch was written for, the `patched` one that it
made of that, and `upstream`'s on the new release.
"""
