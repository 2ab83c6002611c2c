"""The checks: unit tests, live tests, linters, the proof of each patch and the accuracy gate."""
