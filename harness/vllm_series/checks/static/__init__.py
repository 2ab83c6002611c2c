"""Whether patched code holds together, found without running or installing any of it."""
