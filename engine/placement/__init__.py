"""Chooses between the GPU and the CPU for each operation."""
