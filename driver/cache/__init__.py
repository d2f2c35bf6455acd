"""The compile cache: programs, kernels and outlines of models, kept on disk by content."""
