"""Holds a graph in egglog, and runs rules over it."""
