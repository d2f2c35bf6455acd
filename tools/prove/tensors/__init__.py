"""Tensors of any rank and any extents, as functions from an index to an element."""
