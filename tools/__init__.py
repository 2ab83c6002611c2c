"""What only a clone has: the harness's own tests and benchmarks. None of it is installed."""
