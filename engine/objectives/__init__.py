"""Extraction for goals that are no sum over nodes: a small pool, measured times."""
