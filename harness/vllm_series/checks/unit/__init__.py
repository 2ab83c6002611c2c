"""The series' own tests, and those of upstream's that the pin lists."""
