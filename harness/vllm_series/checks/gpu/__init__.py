"""What only a run on a GPU needs: the preflight, and upstream's GPU tests."""
