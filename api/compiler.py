"""`saturant.compile`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from saturant.driver.options import KEYWORDS, Cost, Options, ShapeHint, StrPath
from saturant.driver.pipeline import compile_source
from saturant.driver.sources import Source, split_inputs
from saturant.graph.budget import Budget
from saturant.program import Program
from saturant.system.progress import Progress


def compile(
    source: Source,
    inputs: Any = None,
    *,
    shapes: Mapping[str, ShapeHint] | None = None,
    target: str = "cpu",
    cost: Cost = "roofline",
    extractor: str = "auto",
    rules: StrPath | Iterable[StrPath] = (),
    without: str | Iterable[str] = (),
    force: str | Iterable[str] = (),
    check_rules: bool = True,
    math: str = "rounding",
    precision: str = "f32",
    kv_cache: str = "auto",
    threads: int | None = None,
    cache: bool = True,
    budget: Budget | None = Options.budget,
    tiling: str = "auto",
    materialize: str = "late",
    max_memory: int | str | None = None,
    planner: str = "offsets",
    debug: str | Iterable[str] = (),
    ops: Mapping[str, Callable[..., Any]] | None = None,
    dynamic_shapes: Any = None,
    seed: int | None = None,
    progress: Progress | None = None,
) -> Program:
    """Compile a model or a function. One program serves every value of its symbolic dimensions.

    Args:
        source: The path of an ONNX, GGUF or `.pt2` file, an `onnx.ModelProto`, a PyTorch module or
            `ExportedProgram`, a NumPy function, or a `Graph`.
        inputs: Example arguments, as a tuple or a dict. A function or a module needs them; their
            sizes guide the cost model.
        shapes: For a symbolic dimension, a size that pins it, or `(low, typical, high)`.
        target: "cpu" for this machine, a kind such as "cpu:avx2", or "reference" for NumPy.
        cost: "roofline", "memory", "launches", "flops", "measured", a device profile, a callable
            from a candidate node to its cost, or a weighted sum of those.
        extractor: "auto", "greedy" or "ilp".
        rules: Rule files or folders to run beside the built-in ones.
        without: Names of rules or families to leave out.
        force: Names of rules or families that the plan must use, whatever that costs.
        check_rules: Whether a rule that is not built in is tested where it fired, if the plan
            uses it. A wrong one raises `RuleError`.
        math: The weakest promise that a rule may make: "exact", "rounding" or "fast".
        precision: "bf16" or "int8" multiplies by weights in that precision, which is faster and
            less accurate. "int4", or the name of another encoding, quantises weights by blocks.
        kv_cache: "f16" keeps a decoder's key-value cache in half the bytes; "auto" in the model's
            own dtype.
        threads: How many threads compile and run the program; by default one for each usable core.
        cache: Whether the compile cache on disk is read and written.
        budget: Limits on the search, past which the best plan so far is taken.
        tiling: "auto" lets the cost model choose; "weights" packs right operands at most, and
            "full" packs both operands and the result of every contraction.
        materialize: "late" fixes tiles after fusion, and "early" before it, for comparison.
        max_memory: The most bytes for the pool and scratch at the example sizes, or a text such as
            "64MiB". The plan is the cheapest found that fits.
        planner: "offsets" packs buffers tightly; "groups" gives each group of them one place.
        debug: Any of "launches" (one kernel in each), "blocks" (one at a time) and "memory" (no
            reuse, with poisoned buffers and guard bytes).
        ops: For a PyTorch operator, by "namespace::name", a NumPy function to trace in its place.
        dynamic_shapes: For a module, `torch.export`'s argument of that name.
        seed: For a model that draws random numbers. Each call draws afresh, and programs with one
            seed draw the same in their first calls, in their second, and so on.
        progress: Called with a short description of each step as it starts. Without it, a compile
            that takes over a second shows its steps on stderr, if that is a terminal.

    Raises:
        saturant.Error: The source, an input, a rule or an option is at fault.
    """
    given = locals()
    options = Options(**{name: given[name] for name in KEYWORDS})
    return Program.of(compile_source(source, split_inputs(inputs), options, progress))
