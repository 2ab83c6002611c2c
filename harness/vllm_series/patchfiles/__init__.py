"""Patch files: reading and checking them, and turning them into commits and back."""
