"""Corrects the guesses of the logical e-graph, by the kernels that its programs really have."""
