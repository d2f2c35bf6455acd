"""Compares an optimised program with the reference, and finds what is at fault."""
