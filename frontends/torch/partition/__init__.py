"""Which parts of a graph from `torch.compile` are compiled, and what those may rely on."""
