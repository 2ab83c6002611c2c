"""A series as exact patch files, and as the commits of a checkout."""
