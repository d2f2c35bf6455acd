"""The NumPy back end, which runs a program as it was loaded."""

from saturant.backends.reference.executable import ReferenceExecutable

__all__ = ["ReferenceExecutable"]
