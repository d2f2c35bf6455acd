"""Products that decode their weights in registers."""
