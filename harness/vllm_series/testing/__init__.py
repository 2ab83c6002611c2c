"""Running pytest on a vLLM tree."""
