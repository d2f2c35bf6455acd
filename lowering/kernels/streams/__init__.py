"""Kernels that go along a reduced axis in tiles or in pieces, and carry running totals."""
