"""Checks and times a program beside its peers, for the commands and the benchmarks."""
