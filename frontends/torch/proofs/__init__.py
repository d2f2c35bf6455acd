"""What a translation may rely on under `torch.compile`, since PyTorch guards it."""
