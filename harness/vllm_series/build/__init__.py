"""Making a source tree runnable: its environment, kernels, metadata and models."""
