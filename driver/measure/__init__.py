"""Times kernels on example inputs, for the cost model `measured`."""
