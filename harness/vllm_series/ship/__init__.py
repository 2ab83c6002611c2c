"""Packing a series for a server, as an overlay or a wheel."""
