import pytest

from saturant.graph.dtypes import DType
from saturant.graph.plan import Apply
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import ProductCut
from saturant.graph.sizes.expr import evaluate, symbol
from saturant.graph.target import TARGETS
from saturant.lowering.ir import ContractPhase, MapPhase, ReducePhase, Slot
from tests.backends.cpu.kernels.harness import Writer, packed

B, S = symbol("B"), symbol("S")


def kinds(lowered):
    return [type(phase) for phase in lowered.routine.phases]


def functions(lowered):
    phases = lowered.routine.phases
    bodies = [x.body for x in phases] + [x.term for x in phases if isinstance(x, ReducePhase)]
    return [step.function for body in bodies for step in body.steps if isinstance(step, Apply)]


def dense(rows=(B, S), width=384, unused=0):
    w = Writer()
    for _ in range(unused):
        w.tensor([]), w.axes(2)
    *m, n, k = w.axes(*rows, width, 384)
    y = w.product(w.input(*m, k), w.input(k, n, encoding=packed("mk,kn->mn")), (), m, [n], [k])
    return w.finish(w.apply("Add", y, w.input(n)), [*m, n]).lower()


def test_layers_share_a_routine_whatever_their_tensors_and_symbols():
    first, second = dense(), dense((symbol("batch"), symbol("length")), unused=3)
    assert first.routine == second.routine
    assert hash(first.routine) == hash(second.routine)
    assert (first.tensors, second.tensors) == ((0, 1, 2, 3), (3, 4, 5, 6))
    assert "batch" not in str(second.routine)
    assert dense(width=368).routine != first.routine


def test_a_dense_layer_reads_its_operands_in_place():
    (phase,) = dense().routine.phases
    assert isinstance(phase.left.buffer, Slot)
    assert isinstance(phase.right.buffer, Slot)
    assert "= Add of arg0[384*" in str(dense().routine)


def test_a_few_rows_are_shared_out_by_columns():
    lowered = dense()
    assert [evaluate(lowered.blocks, {"B": 1, "S": rows}) for rows in (1, 16, 128)] == [4, 12, 24]
    assert evaluate(lowered.blocks, {"B": 0, "S": 16}) == 0


def test_contiguous_axes_collapse_and_blocks_follow_the_work():
    w = Writer()
    axes = w.axes(B, S, 3)
    lowered = w.finish(w.apply("Neg", w.input(*axes)), axes).lower(threads=4)
    assert len(lowered.routine.grid) == 1
    assert [evaluate(lowered.blocks, {"B": b, "S": 1000}) for b in (0, 1, 1000)] == [0, 1, 32]


@pytest.mark.parametrize(("function", "axes"), [("Tanh", 1), ("Neg", 2)])
def test_only_costly_work_joins_a_short_axis_to_its_neighbour(function, axes):
    w = Writer()
    i, j = w.axes(S, 2)
    y = w.apply(function, w.apply("Mul", w.input(i, j), w.input(i)))
    assert len(w.finish(y, [i, j]).lower().routine.grid) == axes


def test_an_axis_that_is_only_divided_is_split():
    w = Writer()
    (i,) = w.axes(S * 12)
    x = w.load(w.tensor([12, S]), ar.mod(i.expr, 12), ar.floordiv(i.expr, 12))
    text = str(w.finish(x, [i]).lower().routine)
    assert "div" not in text
    assert "mod" not in text


def test_a_costly_step_is_kept_and_a_cheap_one_recomputed():
    w = Writer()
    i, j = w.axes(B, S)
    softmax = w.finish(w.softmax(w.input(i, j), j), [i, j], [i]).lower()
    assert kinds(softmax) == [ReducePhase, ReducePhase, MapPhase]
    assert functions(softmax).count("Exp") == 1
    w = Writer()
    norm = w.finish(w.normalise(w.input(i, j), j), [i, j], [i]).lower()
    assert (functions(norm).count("Sub"), functions(norm).count("Sqrt")) == (2, 1)


@pytest.mark.parametrize("axis", [0, 1])
def test_lanes_lie_across_rows_only_where_rows_are_contiguous(axis):
    w = Writer()
    axes = w.axes(B, S)
    lowered = w.finish(w.fold("Add", w.input(*axes), axes[axis]), [axes[1 - axis]]).lower()
    assert (lowered.routine.phases[0].partial is not None) == (axis == 0)


def test_a_product_with_a_vector_is_a_reduction():
    w = Writer()
    m, k = w.axes(B, S)
    y = w.product(w.input(m, k), w.input(k), (), [m], (), [k])
    assert kinds(w.finish(y, [m]).lower()) == [ReducePhase]


def test_attention_holds_one_array_of_scores():
    w = Writer()
    b, i, j, d, e = w.axes(B, S, S, 48, 48)
    scores = w.product(w.input(b, i, d), w.input(b, j, d), [b], [i], [j], [d])
    y = w.product(w.softmax(scores, j), w.input(b, j, e), [b], [i], [e], [j])
    lowered = w.finish(y, [b, i, e], [b, i]).lower()
    assert kinds(lowered) == [
        MapPhase,
        ContractPhase,
        ReducePhase,
        ReducePhase,
        MapPhase,
        MapPhase,
        ContractPhase,
    ]
    first, second = (x for x in lowered.routine.phases if isinstance(x, ContractPhase))
    assert first.body.stores[0].buffer == second.left.buffer
    assert evaluate(lowered.scratch_bytes, {"B": 8, "S": 4096}) < 4096 * 4096 * 4 // 16


def test_a_sum_precedes_the_product_that_shares_its_terms():
    w = Writer()
    b, i, j, d, e = w.axes(B, S, S, 48, 48)
    weights = w.apply("Exp", w.product(w.input(b, i, d), w.input(b, j, d), [b], [i], [j], [d]))
    y = w.product(weights, w.input(b, j, e), [b], [i], [e], [j])
    lowered = w.finish(w.apply("Div", y, w.fold("Add", weights, j)), [b, i, e], [b, i]).lower()
    assert kinds(lowered) == [MapPhase, ContractPhase, ReducePhase, MapPhase, ContractPhase]
    assert functions(lowered).count("Exp") == 1
    first, second = (x for x in lowered.routine.phases if isinstance(x, ContractPhase))
    assert [x.element.buffer.position for x in (*first.ahead, *second.ahead)] == [2, 1]


def test_scratch_across_few_rows_is_no_more_than_they_need():
    w = Writer()
    j, i = w.axes(S, B)
    lowered = w.finish(w.softmax(w.input(j, i), j), [j, i], [i]).lower()
    assert evaluate(lowered.scratch_bytes, {"B": 2, "S": 10**6}) < 9 * 10**6


@pytest.mark.parametrize(("rows", "columns", "depth"), [(257, 384, 1536), (257, 1536, 384)])
def test_a_few_large_blocks_are_as_many_for_each_thread(rows, columns, depth):
    cut = ProductCut(1, rows, columns * depth, False, True, TARGETS["cpu:avx512"], threads=2)
    height, width = cut.rectangle(columns, depth, DType.f32)
    assert columns % width == 0 and -(-rows // height) * (columns // width) % 2 == 0
