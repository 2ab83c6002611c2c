"""The lm_eval gate."""
