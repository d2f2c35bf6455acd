"""The kernel e-graph as an extraction problem, and a choice in it as kernels."""
