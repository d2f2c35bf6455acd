"""Hypothesis strategies for dtypes, shapes, arrays and whole programs."""

from saturant.tools.generate.arrays import dtypes, shapes, tensors
from saturant.tools.generate.strategies import Case, Run, programs

__all__ = ["Case", "Run", "dtypes", "programs", "shapes", "tensors"]
