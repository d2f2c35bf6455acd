"""A converter for each PyTorch operator."""
