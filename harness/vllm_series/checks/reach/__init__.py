"""Which of a series' new lines the tests and the probes execute."""
