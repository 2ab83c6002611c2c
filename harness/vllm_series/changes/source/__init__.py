"""Reading the interface of a release from its source, with no environment."""
