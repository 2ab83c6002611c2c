"""The git checkout in which the user works: the release, then one commit for each patch."""
