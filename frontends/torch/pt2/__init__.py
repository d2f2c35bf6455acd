"""Reads `.pt2` files without running their code."""
