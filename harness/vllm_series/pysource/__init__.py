"""Reading Python without running it: definitions, callers, and a change's own tests."""
