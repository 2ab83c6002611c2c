"""The black-box tests in tests/live, against real servers."""
