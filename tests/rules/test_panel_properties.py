"""Drawn programs with block-quantised weights, compiled in many ways, against the reference."""

import random
import tempfile
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies

import saturant as st
from saturant.backends.cpu import host
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import evaluate_shape, symbol
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.target import TARGETS
from saturant.graph.types import TensorType
from saturant.tools.generate.quantised import QuantisedDraft, product, transposed
from tests.rules.test_panels import rounded

N = symbol("n")
ROWS = [(1,), (2,), (5,), (7,), (13,), (50,), (N,), (N,), (2, N), (N, 3), (1, 1), (2, 3), ()]
COLUMNS = [2, 7, 16, 33, 64, 67, 130, 259]
OPTIONS = [
    *[{}] * 4,
    *({"tiling": x} for x in ("full", "weights")),
    *({"cost": x} for x in ("flops", "launches", "memory", "graviton3")),
    *({"math": x} for x in ("exact", "fast")),
    *({"without": x} for x in ("fusion", "algebra", "encoding")),
    {"materialize": "early"},
    {"max_memory": "64KiB"},
    {"extractor": "greedy"},
    {"debug": "memory"},
]


def part(x, axis, start, step, extent):
    return x.then(core.View(IndexMap.slice(x.shape, x.axis(axis), start, step, extent)))


def joined(axis, a, b):
    return a.then(core.Concat(a.axis(axis)), b)


def centred(y):
    return y - y.then(core.Reduce("Max", (y.rank - 1,)))


#: Each gives an operand exactly, from an input with four more columns. The last needs rows.
PROLOGUES = [
    lambda x, k: part(x, -1, 0, 1, k),
    lambda x, k: part(x, -1, 3, 1, k),
    lambda x, k: abs(part(x, -1, k, -1, k)),
    lambda x, k: joined(-1, part(x, -1, 4, 1, k - 2), part(x, -1, 0, 1, 2)),
    lambda x, k: joined(0, part(x, -1, 0, 1, k), part(x, -1, 4, 1, k)),
]
EPILOGUES = [
    *[lambda y, bias: y] * 2,
    lambda y, bias: (y + bias).apply("Max", 0),
    lambda y, bias: y * bias,
    lambda y, bias: centred(y),
    lambda y, bias: y.then(named.Silu()),
    lambda y, bias: part(y, -1, 1, 1, y.shape[-1] - 1),
    lambda y, bias: part(y, -1, 0, 2, y.shape[-1] // 2),
    lambda y, bias: joined(-1, y, -y),
    lambda y, bias: y.then(core.View(IndexMap.transpose(y.shape, range(y.rank)[::-1]))),
    lambda y, bias: y.then(core.Reduce("Max", (y.rank - 1,))),
]


class Drawn:
    """A program, and its two halves: its left operand, and what it makes of any such operand."""

    def __init__(self, seed):
        self.seed, rng = seed, random.Random(f"{seed} program")
        self.rows, self.is_coarse = rng.choice(ROWS), rng.random() < 0.65
        prologue = rng.choice([None] * 3 + PROLOGUES[: None if self.rows else -1])
        depth = self._weights(Builder(), 2).shape[0]
        x = self._input((*self.rows, depth + 4 * bool(prologue)))
        x = prologue(x, depth) if prologue else x
        self.left, self.whole = x.builder.finish([("x", x.node)]), self._finished(x)
        shape = (n if isinstance(n, int) else symbol(f"r{at}") for at, n in enumerate(x.shape))
        self.rest = self._finished(self._input(tuple(shape)))

    @staticmethod
    def _input(shape):
        builder = Builder()
        return Tensor(builder, builder.input("x", TensorType(DType.f32, shape)))

    def _weights(self, builder, columns):
        """They have the same formula and the same depth, whatever their columns."""
        return QuantisedDraft(builder, random.Random(self.seed), columns).weights()

    def _finished(self, x):
        builder, rng, outputs = x.builder, random.Random(f"{self.seed} products"), []
        for columns in rng.choices(COLUMNS, k=rng.choice([1, 1, 2, 3])):
            w = self._weights(builder, columns)
            bias = Tensor(builder, builder.constant(np.cos(np.arange(columns, dtype="f4"))))
            outputs.append(rng.choice(EPILOGUES)(product(rng, x, w, self.is_coarse), bias))
        if rng.random() < 0.5 and all(y.shape[:-1] == x.shape[:-1] for y in outputs):
            outputs = [reduce(partial(joined, -1), outputs)]
        if rng.random() < 0.25:
            ids = (part(x, -1, 0, 1, 2) > 100).cast(DType.i64) + (columns - 1)
            outputs.append(transposed(w).then(core.Gather(0), ids))
        return builder.finish((f"y{at}", y.node) for at, y in enumerate(outputs))

    def check(self, run, may_round):
        """Each element is the reference's, for the operand as it is or as it is rounded."""
        left, rest, rng = reference(self.left), reference(self.rest), np.random.default_rng(0)
        w = self._weights(Builder(), 16)
        (matrix,) = reference(w.builder.finish([("w", w.node)]))([])
        room = 1e-5 * np.abs(matrix).max() * np.sqrt(len(matrix))
        for n in (1, 6, 7, 20, 0) if N in self.rows else (1,):
            shape = evaluate_shape(self.left.nodes[self.left.inputs[0].node].type.shape, {"n": n})
            x = rng.standard_normal(shape).astype(np.float32)
            forms = left([x])
            for block in (8, 16, 32) if may_round and n else ():
                if len(matrix) % block == 0:
                    forms.append(np.float32(rounded(forms[0], block)))
            for actual, *allowed in zip(run([x]), *(rest([y]) for y in forms), strict=True):
                assert actual.shape == allowed[0].shape
                assert np.abs(np.array(allowed) - actual).min(0).max(initial=0) <= room


def reference(graph):
    return st.compile(graph, target="reference").executable.run


def check_program(seed, target):
    drawn, rng = Drawn(seed), random.Random(f"{seed} options")
    options = {"threads": rng.choice([1, 2, 3]), "target": target, **rng.choice(OPTIONS)}
    if "cuda" in target:
        options = {name: x for name, x in options.items() if name not in ("threads", "debug")}
    may_round = drawn.is_coarse and options.get("math") != "exact"
    space = st.saturate(drawn.whole, **options)
    plan = space.extract()
    # Small weights are often cheapest as plain floats.
    offered = {rule.name for rule in plan.rules if rule.matches and not rule.used}
    for name in ("multiply-codes", "round-by-blocks", "decode-in-product", "decode-left-weights"):
        if name in offered and rng.random() < 0.7:
            with suppress(st.OptionError):  # What it makes may be of no use to any plan.
                plan = space.extract(force=name)
                break
    with tempfile.TemporaryDirectory() as folder:
        path, use = (
            Path(folder, "saved"),
            rng.choice(["run"] * 3 + ["save", "plan", "explain", "bind"]),
        )
        if use == "plan":
            plan.save(path)
            plan = st.load_plan(path)
        elif use == "explain":
            assert "chosen" in str(plan.why("y0"))
            assert "<html" in plan.html(run=False)
        program = plan.compile()
        if use == "save" and "cuda" not in target:
            program.save(path)
            program = st.load(path)
        program = program.bind() if use == "bind" else program
        drawn.check(program.executable.run, may_round)
    return options, use, plan


def examples(share):
    count = max(round(settings.default.max_examples * share), 1)
    return settings(max_examples=count, phases=[Phase.explicit, Phase.generate])


SEEDS = strategies.integers(0, 10**6)


@examples(0.02)
@given(SEEDS)
def test_programs_agree_with_the_reference(seed):
    check_program(seed, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu:avx2", "cuda-emulated"])
@examples(0.04)
@given(SEEDS)
def test_programs_agree_on_other_targets(target, seed):
    if target in TARGETS and not host.can_run(TARGETS[target]):
        pytest.skip(f"this machine lacks {target}")
    check_program(seed + 1, target)
