"""Proving each patch alone: its tests fail without it, and pass with it."""
