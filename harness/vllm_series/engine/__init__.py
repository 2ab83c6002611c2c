"""Running a list of steps, with saved results, a bisect and a report. It names no check."""
