"""Runs a program on example inputs, to time its kernels or to compare its results."""
