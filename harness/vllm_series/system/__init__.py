"""Plumbing that knows nothing of vLLM: errors, messages, processes, files, the cache and git."""
