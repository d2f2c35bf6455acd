"""PyTorch modules, exported programs and `.pt2` files to Graphs.

Importing it imports PyTorch, and registers the `torch.ops.saturant` operators.
"""

from saturant.frontends.torch import custom_ops
from saturant.frontends.torch.sources import read

__all__ = ["custom_ops", "read"]
