"""Environments and kernels that make a source tree runnable."""
