"""One folder for each check, and the pipelines that put their steps in order."""
