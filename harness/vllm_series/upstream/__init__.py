"""From a patch to a pull request that a person can submit."""
