"""Checks the rules of the logical e-graph, by evaluating both of their sides."""
