"""What `torch.compile` needs for a call with gradients, besides converters for its operators."""
