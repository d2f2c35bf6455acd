"""The logical e-graph, of equal tensors, as an extraction problem."""
