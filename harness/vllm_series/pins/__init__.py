"""A pin (one vLLM release and its settings), the project that holds it, and its downloads."""
