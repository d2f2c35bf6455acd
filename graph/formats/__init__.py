"""Weights that are stored in blocks of bytes."""

from saturant.graph.formats.format import BLOCKS, StoredField, WeightFormat

__all__ = ["BLOCKS", "StoredField", "WeightFormat"]
