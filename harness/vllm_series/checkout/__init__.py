"""The git checkout: release plus one commit a patch."""
