"""Finds rules: `saturant discover`."""
