"""Runs a graph or a plan as native code, for the checks."""
