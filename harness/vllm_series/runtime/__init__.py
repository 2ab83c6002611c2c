"""Making a source tree runnable (environment, kernels, metadata), and running servers of it."""
