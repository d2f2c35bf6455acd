"""PyTorch's side of saturant. Importing it registers the `torch.ops.saturant` operators."""

from saturant.graph.tasks.pytorch import import_torch

import_torch("saturant.torch")

from saturant.frontends.torch.export import exportable  # noqa: E402
from saturant.frontends.torch.partition.recovery import EagerWarning  # noqa: E402
from saturant.torch.dynamo import backend  # noqa: E402

__all__ = ["EagerWarning", "backend", "exportable"]
