"""The tag by which files name each class of saved values.

A tag never changes. When its class is moved or renamed, only the right side of its row does. A
field that a class gains needs a default, which older files then get.
"""

from __future__ import annotations

import importlib
import re
from typing import Any

_CLASSES = {
    "budget.Budget": "saturant.graph.budget:Budget",
    "dtypes.DType": "saturant.graph.dtypes:DType",
    "dtypes.Scalar": "saturant.graph.dtypes:Scalar",
    "foreign.TorchOperator": "saturant.graph.tasks.pytorch:TorchOperator",
    "graph.Node": "saturant.graph.graph:Node",
    "graph.Port": "saturant.graph.graph:Port",
    "graph.Check": "saturant.graph.graph:Check",
    "graph.Count": "saturant.graph.graph:Count",
    "graph.Graph": "saturant.graph.graph:Graph",
    "jagged.Scan": "saturant.graph.ops.jagged:Scan",
    "jagged.Offsets": "saturant.graph.ops.jagged:Offsets",
    "jagged.Head": "saturant.graph.ops.jagged:Head",
    "jagged.Take": "saturant.graph.ops.jagged:Take",
    "jagged.Fit": "saturant.graph.ops.jagged:Fit",
    "jagged.Select": "saturant.graph.ops.jagged:Select",
    "jagged.Pick": "saturant.graph.ops.jagged:Pick",
    "jagged.Positions": "saturant.graph.ops.jagged:Positions",
    "jagged.Tally": "saturant.graph.ops.jagged:Tally",
    "jagged.Pool": "saturant.graph.ops.jagged:Pool",
    "jagged.Search": "saturant.graph.ops.jagged:Search",
    "library.Sort": "saturant.graph.tasks.library:SortAlong",
    "library.ArgSort": "saturant.graph.tasks.library:ArgSort",
    "library.TopK": "saturant.graph.tasks.library:TopK",
    "library.Unique": "saturant.graph.tasks.library:Unique",
    "library.Scatter": "saturant.graph.tasks.library:Scatter",
    "library.Bincount": "saturant.graph.tasks.library:Bincount",
    "lists.ListType": "saturant.graph.ops.lists:ListType",
    "lists.Pack": "saturant.graph.ops.lists:Pack",
    "lists.At": "saturant.graph.ops.lists:At",
    "lists.Stored": "saturant.graph.ops.lists:Stored",
    "lists.TakeAll": "saturant.graph.ops.lists:TakeAll",
    "lists.SelectAll": "saturant.graph.ops.lists:SelectAll",
    "lists.Host": "saturant.graph.ops.lists:Host",
    "maps.IndexMap": "saturant.graph.sizes.maps:IndexMap",
    "mixes.Mix": "saturant.graph.ops.mixes:Mix",
    "named.Reshape": "saturant.graph.ops.named:Reshape",
    "named.Transpose": "saturant.graph.ops.named:Transpose",
    "named.Slice": "saturant.graph.ops.named:Slice",
    "named.Broadcast": "saturant.graph.ops.named:Broadcast",
    "named.MatMul": "saturant.graph.ops.named:MatMul",
    "named.ReduceMean": "saturant.graph.ops.named:ReduceMean",
    "named.Softmax": "saturant.graph.ops.named:Softmax",
    "named.LogSoftmax": "saturant.graph.ops.named:LogSoftmax",
    "named.LayerNorm": "saturant.graph.ops.named:LayerNorm",
    "named.Relu": "saturant.graph.ops.named:Relu",
    "named.Sigmoid": "saturant.graph.ops.named:Sigmoid",
    "named.Gelu": "saturant.graph.ops.named:Gelu",
    "named.GeluTanh": "saturant.graph.ops.named:GeluTanh",
    "named.LeakyRelu": "saturant.graph.ops.named:LeakyRelu",
    "named.HardSigmoid": "saturant.graph.ops.named:HardSigmoid",
    "named.Elu": "saturant.graph.ops.named:Elu",
    "named.Silu": "saturant.graph.ops.named:Silu",
    "named.Softplus": "saturant.graph.ops.named:Softplus",
    "named.Mish": "saturant.graph.ops.named:Mish",
    "named.RmsNorm": "saturant.graph.ops.named:RmsNorm",
    "numerics.Fourier": "saturant.graph.tasks.numerics:Fourier",
    "numerics.Determinant": "saturant.graph.tasks.numerics:Determinant",
    "numerics.Reinterpret": "saturant.graph.tasks.numerics:Reinterpret",
    "numerics.Suppress": "saturant.graph.tasks.numerics:Suppress",
    "objective.Level": "saturant.graph.objective:Level",
    "objective.Profile": "saturant.graph.objective:DeviceProfile",
    "objective.Term": "saturant.graph.objective:Term",
    "objective.Objective": "saturant.graph.objective:Objective",
    "ops.Input": "saturant.graph.ops.core:Input",
    "ops.Constant": "saturant.graph.ops.core:Constant",
    "ops.Splat": "saturant.graph.ops.core:Splat",
    "ops.Index": "saturant.graph.ops.core:Index",
    "ops.Elementwise": "saturant.graph.ops.core:Elementwise",
    "ops.Cast": "saturant.graph.ops.core:Cast",
    "ops.View": "saturant.graph.ops.core:View",
    "ops.Reduce": "saturant.graph.ops.core:Reduce",
    "ops.Contract": "saturant.graph.ops.core:Contract",
    "ops.TiledContract": "saturant.graph.ops.core:TiledContract",
    "ops.EncodedView": "saturant.graph.ops.core:EncodedView",
    "ops.DecodedView": "saturant.graph.ops.core:DecodedView",
    "ops.SetEncoding": "saturant.graph.ops.core:SetEncoding",
    "ops.UnsetEncoding": "saturant.graph.ops.core:UnsetEncoding",
    "ops.Gather": "saturant.graph.ops.core:Gather",
    "ops.Concat": "saturant.graph.ops.core:Concat",
    "ops.Copy": "saturant.graph.ops.core:Copy",
    "plan.Load": "saturant.graph.plan:Load",
    "plan.Immediate": "saturant.graph.plan:Immediate",
    "plan.Apply": "saturant.graph.plan:Apply",
    "plan.Locate": "saturant.graph.plan:Locate",
    "plan.Accumulate": "saturant.graph.plan:Accumulate",
    "plan.Product": "saturant.graph.plan:Product",
    "plan.Mix": "saturant.graph.plan:MixSum",
    "plan.Bisect": "saturant.graph.plan:Bisect",
    "plan.Running": "saturant.graph.plan:Running",
    "plan.Move": "saturant.graph.plan:Move",
    "plan.Segments": "saturant.graph.plan:Segments",
    "plan.KernelResult": "saturant.graph.plan:KernelResult",
    "plan.Stripe": "saturant.graph.plan:Stripe",
    "plan.Link": "saturant.graph.plan:Link",
    "plan.Slab": "saturant.graph.plan:Slab",
    "plan.Chain": "saturant.graph.plan:Chain",
    "plan.Correction": "saturant.graph.plan:Correction",
    "plan.Derivative": "saturant.graph.plan:Derivative",
    "plan.Carried": "saturant.graph.plan:Carried",
    "plan.Kernel": "saturant.graph.plan:Kernel",
    "plan.RuleUse": "saturant.graph.plan:RuleUse",
    "plan.Search": "saturant.graph.plan:SearchStats",
    "plan.Plan": "saturant.graph.plan:KernelPlan",
    "regions.Body": "saturant.graph.tasks.control_flow:Body",
    "regions.If": "saturant.graph.tasks.control_flow:If",
    "regions.OnCpu": "saturant.graph.tasks.control_flow:OnCpu",
    "regions.Loop": "saturant.graph.tasks.control_flow:Loop",
    "schedule.Policy": "saturant.graph.schedule:Policy",
    "schedule.Call": "saturant.graph.schedule:RoutineCall",
    "schedule.Launch": "saturant.graph.schedule:Launch",
    "schedule.Buffer": "saturant.graph.schedule:Buffer",
    "schedule.Constant": "saturant.graph.schedule:PackedConstant",
    "schedule.Schedule": "saturant.graph.schedule:Schedule",
    "sizes.Symbol": "saturant.graph.sizes.expr:Symbol",
    "sizes.Sum": "saturant.graph.sizes.expr:Sum",
    "sizes.Axis": "saturant.graph.sizes.expr:Axis",
    "sizes.Lookup": "saturant.graph.sizes.expr:Lookup",
    "sizes.Place": "saturant.graph.sizes.expr:Place",
    "sizes.Call": "saturant.graph.sizes.expr:SizeCall",
    "sizes.Expr": "saturant.graph.sizes.expr:Expr",
    "steps.Variable": "saturant.graph.ops.row_steps:RowVariable",
    "steps.Step": "saturant.graph.ops.row_steps:RowStep",
    "target.Gpu": "saturant.graph.target:Gpu",
    "target.Target": "saturant.graph.target:Target",
    "types.Contraction": "saturant.graph.types:Contraction",
    "types.Encoding": "saturant.graph.types:Encoding",
    "types.TensorType": "saturant.graph.types:TensorType",
    "windows.Window": "saturant.graph.ops.windows:Window",
    "windows.Conv": "saturant.graph.ops.windows:Conv",
    "record.KernelReport": "saturant.runtime.reports.record:KernelReport",
    "record.LaunchReport": "saturant.runtime.reports.record:LaunchReport",
    "record.BufferReport": "saturant.runtime.reports.record:BufferReport",
    "record.PoolReport": "saturant.runtime.reports.record:PoolReport",
    "record.TensorReport": "saturant.runtime.reports.record:TensorReport",
    "record.CostReport": "saturant.runtime.reports.record:CostReport",
    "record.Summary": "saturant.runtime.reports.record:Summary",
    "record.GridReport": "saturant.runtime.reports.record:GridReport",
    "record.GpuReport": "saturant.runtime.reports.record:GpuReport",
    "record.RegionReport": "saturant.runtime.reports.record:RegionReport",
    "record.PlanReport": "saturant.runtime.reports.report:PlanReport",
}
_TAGS = {path: tag for tag, path in _CLASSES.items()}


def tag_of(kind: type) -> str:
    """A class that is never saved, such as one in a cache key, goes by its path."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    return _TAGS.get(path, path)


def class_of(tag: str) -> Any:
    """Only the module of a class that a file holds is imported."""
    if tag not in _CLASSES:
        raise ValueError(f"{tag!r} is not a class of plain data")
    module, _, name = _CLASSES[tag].partition(":")
    return getattr(importlib.import_module(module), name)


def migrated(tag: str) -> str:
    """Format 1 wrote the path that a class then had, of which its tag is the end."""
    return re.sub(r"^saturant\.(?:graph|reports)\.(\w+):", r"\1.", tag)
