"""Checks the rules of the kernel e-graph, by running plans that use them."""
