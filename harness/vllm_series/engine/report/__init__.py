"""The results of a run as data, and as text, JSON, JUnit and HTML."""
