"""Apply, build and prove a patch series for vLLM."""
