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
    "foreign.TorchOperator": "saturant.graph.foreign:TorchOperator",
    "graph.Node": "saturant.graph.graph:Node",
    "graph.Port": "saturant.graph.graph:Port",
    "graph.Check": "saturant.graph.graph:Check",
    "graph.Count": "saturant.graph.graph:Count",
    "graph.Graph": "saturant.graph.graph:Graph",
    "jagged.Scan": "saturant.graph.jagged:Scan",
    "jagged.Offsets": "saturant.graph.jagged:Offsets",
    "jagged.Head": "saturant.graph.jagged:Head",
    "jagged.Take": "saturant.graph.jagged:Take",
    "jagged.Fit": "saturant.graph.jagged:Fit",
    "jagged.Select": "saturant.graph.jagged:Select",
    "jagged.Pick": "saturant.graph.jagged:Pick",
    "jagged.Positions": "saturant.graph.jagged:Positions",
    "jagged.Tally": "saturant.graph.jagged:Tally",
    "jagged.Pool": "saturant.graph.jagged:Pool",
    "jagged.Search": "saturant.graph.jagged:Search",
    "library.Sort": "saturant.graph.library:Sort",
    "library.ArgSort": "saturant.graph.library:ArgSort",
    "library.TopK": "saturant.graph.library:TopK",
    "library.Unique": "saturant.graph.library:Unique",
    "library.Scatter": "saturant.graph.library:Scatter",
    "library.Bincount": "saturant.graph.library:Bincount",
    "lists.ListType": "saturant.graph.lists:ListType",
    "lists.Pack": "saturant.graph.lists:Pack",
    "lists.At": "saturant.graph.lists:At",
    "lists.Stored": "saturant.graph.lists:Stored",
    "lists.TakeAll": "saturant.graph.lists:TakeAll",
    "lists.SelectAll": "saturant.graph.lists:SelectAll",
    "lists.Host": "saturant.graph.lists:Host",
    "maps.IndexMap": "saturant.graph.maps:IndexMap",
    "mixes.Mix": "saturant.graph.mixes:Mix",
    "named.Reshape": "saturant.graph.named:Reshape",
    "named.Transpose": "saturant.graph.named:Transpose",
    "named.Slice": "saturant.graph.named:Slice",
    "named.Broadcast": "saturant.graph.named:Broadcast",
    "named.MatMul": "saturant.graph.named:MatMul",
    "named.ReduceMean": "saturant.graph.named:ReduceMean",
    "named.Softmax": "saturant.graph.named:Softmax",
    "named.LogSoftmax": "saturant.graph.named:LogSoftmax",
    "named.LayerNorm": "saturant.graph.named:LayerNorm",
    "named.Relu": "saturant.graph.named:Relu",
    "named.Sigmoid": "saturant.graph.named:Sigmoid",
    "named.Gelu": "saturant.graph.named:Gelu",
    "named.GeluTanh": "saturant.graph.named:GeluTanh",
    "numerics.Fourier": "saturant.graph.numerics:Fourier",
    "numerics.Determinant": "saturant.graph.numerics:Determinant",
    "numerics.Reinterpret": "saturant.graph.numerics:Reinterpret",
    "numerics.Suppress": "saturant.graph.numerics:Suppress",
    "objective.Level": "saturant.graph.objective:Level",
    "objective.Profile": "saturant.graph.objective:Profile",
    "objective.Term": "saturant.graph.objective:Term",
    "objective.Objective": "saturant.graph.objective:Objective",
    "ops.Input": "saturant.graph.ops:Input",
    "ops.Constant": "saturant.graph.ops:Constant",
    "ops.Splat": "saturant.graph.ops:Splat",
    "ops.Index": "saturant.graph.ops:Index",
    "ops.Elementwise": "saturant.graph.ops:Elementwise",
    "ops.Cast": "saturant.graph.ops:Cast",
    "ops.View": "saturant.graph.ops:View",
    "ops.Reduce": "saturant.graph.ops:Reduce",
    "ops.Contract": "saturant.graph.ops:Contract",
    "ops.TiledContract": "saturant.graph.ops:TiledContract",
    "ops.EncodedView": "saturant.graph.ops:EncodedView",
    "ops.DecodedView": "saturant.graph.ops:DecodedView",
    "ops.SetEncoding": "saturant.graph.ops:SetEncoding",
    "ops.UnsetEncoding": "saturant.graph.ops:UnsetEncoding",
    "ops.Gather": "saturant.graph.ops:Gather",
    "ops.Concat": "saturant.graph.ops:Concat",
    "ops.Copy": "saturant.graph.ops:Copy",
    "plan.Load": "saturant.graph.plan:Load",
    "plan.Immediate": "saturant.graph.plan:Immediate",
    "plan.Apply": "saturant.graph.plan:Apply",
    "plan.Locate": "saturant.graph.plan:Locate",
    "plan.Accumulate": "saturant.graph.plan:Accumulate",
    "plan.Product": "saturant.graph.plan:Product",
    "plan.Mix": "saturant.graph.plan:Mix",
    "plan.Bisect": "saturant.graph.plan:Bisect",
    "plan.Running": "saturant.graph.plan:Running",
    "plan.Move": "saturant.graph.plan:Move",
    "plan.Segments": "saturant.graph.plan:Segments",
    "plan.Kernel": "saturant.graph.plan:Kernel",
    "plan.RuleUse": "saturant.graph.plan:RuleUse",
    "plan.Search": "saturant.graph.plan:Search",
    "plan.Plan": "saturant.graph.plan:Plan",
    "regions.Body": "saturant.graph.regions:Body",
    "regions.If": "saturant.graph.regions:If",
    "regions.OnCpu": "saturant.graph.regions:OnCpu",
    "regions.Loop": "saturant.graph.regions:Loop",
    "schedule.Policy": "saturant.graph.schedule:Policy",
    "schedule.Call": "saturant.graph.schedule:Call",
    "schedule.Launch": "saturant.graph.schedule:Launch",
    "schedule.Buffer": "saturant.graph.schedule:Buffer",
    "schedule.Constant": "saturant.graph.schedule:Constant",
    "schedule.Schedule": "saturant.graph.schedule:Schedule",
    "sizes.Symbol": "saturant.graph.sizes:Symbol",
    "sizes.Sum": "saturant.graph.sizes:Sum",
    "sizes.Axis": "saturant.graph.sizes:Axis",
    "sizes.Lookup": "saturant.graph.sizes:Lookup",
    "sizes.Place": "saturant.graph.sizes:Place",
    "sizes.Call": "saturant.graph.sizes:Call",
    "sizes.Expr": "saturant.graph.sizes:Expr",
    "steps.Variable": "saturant.graph.steps:Variable",
    "steps.Step": "saturant.graph.steps:Step",
    "target.Gpu": "saturant.graph.target:Gpu",
    "target.Target": "saturant.graph.target:Target",
    "types.Contraction": "saturant.graph.types:Contraction",
    "types.Encoding": "saturant.graph.types:Encoding",
    "types.TensorType": "saturant.graph.types:TensorType",
    "windows.Window": "saturant.graph.windows:Window",
    "windows.Conv": "saturant.graph.windows:Conv",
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
    "record.PlanReport": "saturant.runtime.reports.record:PlanReport",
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
