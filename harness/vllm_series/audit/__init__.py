"""The `audit` command: asking a running server for more than its cap, on each route."""
