"""The steps of a run, one in each file. step.py has their type, and scheduler.py runs them."""
