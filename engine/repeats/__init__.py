"""Searching a few of a model's equal layers, and making the plan for all from those."""
