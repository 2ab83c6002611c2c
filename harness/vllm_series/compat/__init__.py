"""What keeps programs working that were written against an earlier release. See moved.py."""
