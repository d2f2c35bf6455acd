import dataclasses
import random
from contextlib import closing

import numpy as np
import pytest

from benchmarks.mutation.kernels import kernel_mutant_is_unsound
from saturant.backends.cpu.guards import MemoryFault
from saturant.backends.cpu.host import host_target
from saturant.engine.language.rulebook import builtin_rules
from saturant.graph import plan
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import core, mixes, named
from saturant.graph.sizes.expr import Axis, symbol
from saturant.graph.sizes.maps import IndexMap, shape_axes, shape_index
from saturant.graph.types import Contraction, Encoding, TensorType
from saturant.tools.check.kernels.checker import check_kernel_rules
from saturant.tools.check.kernels.patterns import Patterns
from saturant.tools.check.kernels.programs import MOTIFS, draw_example
from saturant.tools.check.lowered.memory import PoisonedProgram
from saturant.tools.check.lowered.running import run_lowered
from saturant.tools.check.lowered.worker import Hang, RunFailure, WorkerProcess
from saturant.tools.check.opt_in import usual
from saturant.tools.generate import motifs

RNG = np.random.default_rng(0)
PRODUCT = Contraction("mk", "kn", "mn")


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize("is_named", [False, True])
def test_runs_ragged_encoded_tensors(is_folded, is_named):
    x, w = floats(7, 5), floats(5, 19)
    b = Builder()
    left = b.input("x", TensorType(DType.f32, (symbol("n"), 5)))
    left = b.add(
        core.SetEncoding(Encoding.lhs(PRODUCT)), b.add(named.Relu(), left) if is_named else left
    )
    right = b.add(core.SetEncoding(Encoding.rhs(PRODUCT)), b.constant(w))
    graph = b.finish(
        [
            ("y", b.add(core.TiledContract(PRODUCT, Encoding.result(PRODUCT)), left, right)),
            ("w", right),
            ("x", 0),
        ]
    )
    y, weights, same = run_lowered(graph, [x], {right} if is_folded else set())
    np.testing.assert_allclose(y, (np.maximum(x, 0) if is_named else x) @ w, atol=1e-5)
    np.testing.assert_array_equal(weights, w)
    np.testing.assert_array_equal(same, x)


def test_runs_a_mix_whose_rows_an_empty_loop_picks():
    b = Builder()
    mixed = b.add(mixes.Mix((0,), "1 2 0; 0 -1 0"), b.input("x", TensorType(DType.f32, (3, 4))))
    rows = IndexMap((0, 4), (2, 4), shape_index((0, 4)))
    (y,) = run_lowered(b.finish([("y", b.add(core.View(rows), mixed))]), [floats(3, 4)])
    assert y.shape == (0, 4)


def copying(extent, read=lambda i: i, write=lambda i: i, dtype=DType.f32, through=False):
    """A plan, by hand, that copies so many of 8 elements, perhaps through the pool."""
    b = Builder()
    x = b.input("x", TensorType(dtype, (8,)))
    middle = b.add(core.Copy(1), x)
    graph = b.finish([("y", b.add(core.Copy(0), middle))])

    def kernel(source, dest, extent, read=lambda i: i, write=lambda i: i):
        axes = shape_axes((extent,))
        load = plan.Load(dtype, source, (read(axes[0].expr),))
        return plan.Kernel("copy", axes, axes, (load,), 0, dest, (write(axes[0].expr),))

    kernels = [kernel(0, 2 - through, extent, read, write), kernel(1, 2, 8)][: 1 + through]
    return plan.KernelPlan(graph, tuple(kernels), host_target(), {})


@pytest.mark.parametrize("through", [False, True])
def test_what_is_unwritten_or_read_past_an_end_is_nan(through):
    x = floats(8)
    for wrong in (copying(7, through=through), copying(8, lambda i: i + 1, through=through)):
        (y,) = PoisonedProgram(wrong).run([x])
        assert np.isnan(y).tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(("through", "name"), [(False, "'y'"), (True, "t1")])
def test_a_stray_store_is_a_fault(through, name):
    with pytest.raises(MemoryFault, match=f"outside {name}"):
        PoisonedProgram(copying(8, write=lambda i: i + 1, through=through)).run([floats(8)])


def test_an_unwritten_bool_is_a_fault():
    with pytest.raises(MemoryFault, match="no bool"):
        PoisonedProgram(copying(7, dtype=DType.bool)).run([np.ones(8, bool)])


def test_the_padding_of_a_packed_constant_is_nan():
    b = Builder()
    packed = b.add(core.SetEncoding(Encoding.rhs(PRODUCT)), b.constant(floats(1, 3)))
    graph = b.finish([("y", b.add(core.UnsetEncoding(Encoding.rhs(PRODUCT)), packed))])
    (axis,) = shape_axes((3,))
    load = plan.Load(DType.f32, packed, (0, axis.expr + 1))
    kernel = plan.Kernel("copy", (axis,), (axis,), (load,), 0, packed + 1, (0, axis.expr))
    (y,) = PoisonedProgram(plan.KernelPlan(graph, (kernel,), host_target(), {})).run([])
    assert np.isnan(y).tolist() == [[False, False, True]]


def test_the_worker_survives_a_crash_and_a_hang():
    good, x, forever = copying(8), floats(8), Axis(1, 1 << 50)
    (kernel,) = good.kernels
    steps = (*kernel.steps, plan.Accumulate(DType.f32, "Add", (forever,), (0,)))
    endless = dataclasses.replace(kernel, steps=steps, result=1)
    with closing(WorkerProcess()) as worker:
        with pytest.raises(RunFailure, match="crashed"):
            worker.run(copying(8, read=lambda i: i + (1 << 58)), 1, [[x]])
        np.testing.assert_array_equal(worker.run(good, 1, [[x]])[0][0], x)
    with closing(WorkerProcess(seconds=1.0)) as worker, pytest.raises(Hang):
        worker.run(dataclasses.replace(good, kernels=(endless,)), 1, [[x]])


def test_programs_depend_on_the_seed_alone():
    def draw(seed):
        return str(draw_example(random.Random(seed), MOTIFS[:3], Patterns([])).program.graph)

    assert draw(1) == draw(1) != draw(2)


def book_with(*texts, promise="exact"):
    lines = [f'({text} :name "rule{i}" :ruleset {promise})' for i, text in enumerate(texts)]
    book = builtin_rules().extended({"mine.egg": "\n".join(["; family: fusion", *lines])})
    return book, list(book.rules[-len(texts) :])


def check(*texts, examples=20, promise="exact", **options):
    book, rules = book_with(*texts, promise=promise)
    return check_kernel_rules(rules, book, examples, 0, **options)


SOUND = "rule ((= v (Value k at (Neg (Neg x))))) ((union v (Value k at x)))"
DROPS_NEGATION = "rule ((= v (Value k at (Neg x)))) ((union v (Value k at x)))"


def test_a_wrong_value_is_shrunk_and_blamed_on_its_rule_alone():
    sound, unsound = check(SOUND, DROPS_NEGATION)
    assert (sound.status, unsound.status, unsound.weaker) == ("passed", "failed", None)
    assert "but should be" in unsound.detail
    assert "kernel over" in unsound.detail
    assert "= Neg(" in unsound.detail
    assert "  t6:" not in unsound.detail


def test_a_node_that_no_cost_model_would_choose_is_forced():
    (verdict,) = check(
        "rule ((= v (Value k at t)) (= t (Sub x y)) (compute v))"
        " ((union v (Compute2 k at t (Value k at y) (Value k at x))))",
        shrink=False,
    )
    assert verdict.status == "failed"
    assert "malformed" in verdict.detail


@pytest.mark.slow
def test_a_rule_that_only_rounds_differently_names_the_weaker_ruleset():
    (verdict,) = check(
        "rule ((= v (Value k at (Div (Mul x y) y))) (is-float x)) ((union v (Value k at x)))",
        examples=40,
        shrink=False,
    )
    assert (verdict.status, verdict.weaker) == ("failed", "rounding")


def test_a_rule_about_one_number_is_exercised():
    (verdict,) = check("rule ((= t (Min x 6))) ((border t))", examples=2)
    assert verdict.status == "passed"


def test_a_node_that_breaks_planning_fails_its_rule(monkeypatch):
    monkeypatch.setattr("saturant.tools.check.lowered.running.assemble", lambda *_: [][0])
    book = builtin_rules()
    rules = [rule for rule in book.rules if rule.name == "see-input"]
    (verdict,) = check_kernel_rules(rules, book, 1, shrink=False)
    assert verdict.status == "failed"
    assert "planning raised IndexError" in verdict.detail


def test_a_rule_that_never_fires_is_untested(monkeypatch):
    monkeypatch.setattr("saturant.tools.check.kernels.checker._PATIENCE", 3)
    (verdict,) = check("rule ((given t) (immediate t)) ((border t))")
    assert (verdict.status, verdict.examples) == ("untested", 0)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("rule ((= t (Sub _ _))) ((border t))", False),
        (DROPS_NEGATION, True),
        ("rule ((given t) (immediate t)) ((border t))", None),
    ],
)
def test_the_oracle_labels_rules(text, label):
    book, (rule,) = book_with(text)
    assert kernel_mutant_is_unsound(book, rule) is label


def test_each_run_has_inputs_of_its_own():
    example = draw_example(random.Random(3), [motifs.dense], Patterns([]), runs=8)
    inputs = {tuple((x.shape, x.tobytes()) for x in run.feeds.values()) for run in example.runs}
    assert len(inputs) == len(example.runs) > 4


def test_rules_on_request_are_left_out_of_other_checks():
    left_out = set(builtin_rules().rules) - set(usual(builtin_rules()).rules)
    layouts = {rule.name for rule in left_out if rule.family != "precision"}
    assert layouts == {"force-tiling", "pack-apart", "unpack-apart"}
    assert {"multiply-in-bf16", "multiply-in-int8"} <= {rule.name for rule in left_out}
    graphs = (
        draw_example(random.Random(seed), [motifs.dense], Patterns([])).program.graph
        for seed in range(12)
    )
    kinds = {type(node.op) for graph in graphs for node in graph.nodes}
    assert {core.Contract, core.TiledContract, core.EncodedView} <= kinds
