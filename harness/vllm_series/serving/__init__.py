"""Starting vLLM's servers, and reading what they send."""
