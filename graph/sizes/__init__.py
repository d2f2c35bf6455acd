"""Integer expressions for sizes and indices, and the index maps that are made of them."""
