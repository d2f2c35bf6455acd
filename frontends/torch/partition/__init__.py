"""Which parts of a graph from `torch.compile` are compiled, and which PyTorch runs."""
