"""Blocks through a chain of kernels, so that the tensors between them never exist whole."""
