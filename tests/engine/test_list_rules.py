"""Rules that match and build lists of any length with `...`."""

import numpy as np
import pytest

import saturant as st
from saturant.engine import search
from saturant.engine.egraph.saturation import saturate
from saturant.engine.explain.near_miss import nearest_miss, tables_of
from saturant.engine.language.rulebook import LOGICAL, is_required
from saturant.frontends.numpy import trace
from saturant.graph.budget import Budget
from saturant.graph.ops import core
from tests.engine.planning import book_with
from tests.frontends.jagged.running import agree, column, stored
from tests.rules.cases import Program

MERGE = """(rewrite (Concat 1 (MatMul a w) ...) (MatMul a (Concat 1 w ...))
             :when ((= (rank a) 2) (= (rank w) 2) ...) :name "r" :ruleset exact)"""
MAP = '(rewrite (Exp (Concat axis x ...)) (Concat axis (Exp x) ...) :name "r" :ruleset exact)'


def joined(parts, axis=1):
    """A concatenation as front ends write it."""
    half = len(parts) // 2
    if not half:
        return parts[0]
    return f"(Concat {axis} {joined(parts[:half], axis)} {joined(parts[half:], axis)})"


def products(length):
    return [f"(MatMul a W{i}:6x{i % 3 + 1})" for i in range(length)]


def saturated(rules, text):
    """The space of a program under some rules and no other algebra. Its e-classes must be true."""
    book = book_with(rules)
    book = book.select([rule.name for rule in book.rules if rule.builtin and not is_required(rule)])
    program = Program(text)
    space = search.saturate(program.graph, book, Budget(seconds=60))
    program.assert_classes_agree(space)
    return space


def roots(space):
    """The names of the operations in the output's e-class."""
    eclass = space.run.snapshot.classes[space.graph.outputs[0].node]
    return {node.op.name for node in space.logical.nodes[eclass]}


@pytest.mark.parametrize("length", [2, 7])
def test_a_pattern_matches_each_part_and_shares_what_is_also_used_outside(length):
    assert roots(saturated(MERGE, joined(products(length)))) == {"Concat", "Contract"}


def test_parts_may_have_been_joined_one_at_a_time_and_have_symbolic_or_no_extent():
    text = "(Exp (Concat 1 (Concat 1 (Concat 1 a:4xn b:4x0) c:4x2) a))"
    assert roots(saturated(MAP, text)) == {"Exp", "Concat"}


def test_one_part_that_does_not_match_stops_the_rule_before_it_builds_anything():
    misses = ["(MatMul b V:6x2)", "(Neg (MatMul a V))"]
    text = " ".join(
        joined([*products(2), miss, "(MatMul a U:6x1)"][::step])
        for miss, step in zip(misses, (1, -1), strict=True)
    )
    space = saturated(MERGE, text)
    assert "r" not in space.run.matches
    concats = [n for nodes in space.logical.nodes for n in nodes if isinstance(n.op, core.Concat)]
    assert len(concats) == 6


def test_the_work_is_linear_though_each_part_matches_in_two_ways():
    rules = """(rewrite (Mul a b) (Mul b a) :name "swap" :ruleset exact)
               (rewrite (Concat 1 (Mul a b) ...) (Mul (Concat 1 a ...) (Concat 1 b ...))
                 :name "r")"""
    space = saturated(rules, joined([f"(Mul a{i} b{i})" for i in range(100)]))
    assert roots(space) == {"Concat", "Mul"}
    assert max(space.run.matches.values()) < 3000


def test_two_lists_go_part_by_part_and_have_one_length():
    rule = """(rewrite (Sub (Concat axis a ...) (Concat axis b ...)) (Concat axis (Sub a b) ...)
                :when ((= (shape a) (shape b)) ...) :name "r")"""
    left = joined(["a:4x1", "b:4x2", "c:4x3"])
    rights = ["d:4x1", "e:4x2", "f:4x3"], ["e", "d", "f"], ["g:4x3", "f"]
    space = saturated(rule, " ".join(f"(Sub {left} {joined(right)})" for right in rights))
    assert roots(space) == {"Sub", "Concat"}
    assert len(space.run.snapshot.rows("Binary")) == 3 + 3


def test_a_list_that_one_rule_builds_is_matched_by_another():
    rules = MAP + '(rewrite (Neg (Concat axis x ...)) (Concat axis (Neg x) ...) :name "s")'
    assert "Concat" in roots(saturated(rules, f"(Neg (Exp {joined(['a', 'b', 'c'])}))"))


@pytest.mark.slow
def test_numbers_fold_in_guards_and_count_the_earlier_parts():
    rule = """(rewrite (Concat axis (Slice axis start 1 extent x) ...) x
                :when ((= start (sum-before extent)) ... (= (+ extent ...) (dim x axis))
                       (>= (part-count) 3) (<= (max extent ...) 3))
                :name "r" :ruleset exact)"""

    def fires(*bands):
        parts = [f"(Slice 1 {start} 1 {extent} x)" for start, extent in bands]
        return "r" in saturated(rule, joined(parts)).run.matches

    assert fires((0, 1), (1, 3), (4, 2))
    assert not fires((0, 1), (3, 3), (1, 2))
    assert not fires((0, 1), (1, 3), (4, 1))
    assert not fires((0, 3), (3, 3))


def test_an_action_for_each_part_can_use_what_was_built_from_all():
    rule = """(rule ((Concat 1 p ...) (= p (MatMul a w)) ...)
                    ((let all (MatMul a (Concat 1 w ...)))
                     (union p (Slice 1 (sum-before (dim w 1)) 1 (dim w 1) all)) ...) :name "r")"""
    space = saturated(rule, joined(products(3)))
    assert "r" in space.run.matches
    assert len(space.run.snapshot.rows("Slice")) == 3


def test_a_result_folds_a_list_beside_single_operands():
    rule = """(rewrite (ReduceSum (axes 1) (Concat 1 x ...))
                (Add 0 (ReduceSum (axes 1) x) ...) :name "r")
              (rewrite (Concat 0 x ...) (Reshape (dims (+ (dim x 0) ...) 6) (Concat 0 x ...))
                :when ((= 6 (length (axes 9 (part-index) ... 9)))) :name "s")"""
    text = f'(Reduce "Add" (1) {joined(["a", "b", "c"])}) {joined(["a", "b", "c", "d"], 0)}'
    space = saturated(rule, text)
    assert roots(space) == {"Reduce", "Add"}
    assert "s" in space.run.matches


@pytest.mark.slow
def test_lists_of_jagged_columns_are_decomposed_by_a_rule_of_ones_own(tmp_path):
    path = tmp_path / "mine.egg"
    path.write_text("""; family: lists
        (rewrite (TakeAll steps counts (Pack r ...) (Pack o ...) (Pack p ...) (Pack x ...))
          (Pack (Take (nth steps (part-index)) (nth counts (part-index)) r o p x) ...)
          :name "r" :ruleset exact)""")

    def clip(columns):
        return [x.values * 2 for x in st.jagged.flip_and_truncate(columns, [3, 1, 2])]

    columns = [column(9, seed, dtype=np.int32) for seed in range(3)]
    plan = agree(clip, (columns,), rules=path, without="take-by-column")
    assert not stored(plan)
    assert [(x.name, x.used) for x in plan.rules if x.name.split()[0] == "r"] == [("r", True)]


def test_without_leaves_out_the_whole_rule_and_knows_none_of_its_steps():
    book = book_with(MERGE)
    assert [rule.name for rule in book.written if not rule.builtin] == ["r"]
    assert all(rule.builtin for rule in book.select(["r"]).rules)
    with pytest.raises(st.Error, match="no rule or family is called"):
        book.select(["r (step 1)"])


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("(rewrite (Concat ... x) x)", "repeats the argument before it, and there is none"),
        ("(rewrite (Concat 0 x... ) x)", "put a space before"),
        ("(rewrite (Concat x ...) x)", "with the axis first"),
        ("(rewrite (Concat 0 (Neg x) ...) x)", "also used without ...: 'x' on line 2"),
        ("(rewrite (Concat 0 x ... ...) x)", "cannot be inside another"),
        ("(rewrite (Concat 0 (Concat 1 x ...) ...) 0)", "cannot be inside another"),
        ("(rewrite (Concat 0 a x ...) a)", "takes one form with ..., and no other parts"),
        ("(rewrite (Add x ...) 0)", "only Concat and Pack match a list"),
        ("(rewrite (Concat 0 x ...) (Sub x ...))", "cannot repeat an argument of Sub"),
        ("(rewrite (Concat 0 x ...) (Concat 0 y ...))", "unbound variable 'y'"),
        ("(rewrite (Concat 0 x ...) (Neg x) ...)", "is out of place"),
        ("(rewrite (Concat 0 x ...) (At 0 (Pack x ...)))", "a Pack can only replace a list"),
        ("(rewrite (Concat 0 x ...) 0 :when ((= 1 (part-index))))", "so it needs ..."),
        ("(rewrite (Concat 0 x ...) 0 :subsume)", "cannot be subsumed"),
        ("(rule ((= t (Concat 0 x ...))) ((let y (Neg x)) ... (union t y)))", "nothing|needs ..."),
        ("(rewrite (Neg a) a :when ((= a (Abs b)) ...))", "the rule matches no list"),
        ("(rewrite (Neg a) a :when ((= 2 (part-count))))", "is for a rule that matches a list"),
        ("(operation (All x) (Concat 0 x ...))", "an operation cannot hold"),
        ("(rewrite (Neg a) a :when ((= 2 (nth 3 0))))", "expected a list of axes, a shape or"),
        ('(rewrite (Contract "ij,jk->il" a b) a)', "'i|k' must be once each"),
    ],
)
def test_a_mistake_is_named_with_its_place(rule, cause):
    with pytest.raises(st.Error, match=rf"^mine\.egg:2:\d+: .*({cause})"):
        book_with(f"; A comment.\n{rule}")


def test_a_fixed_number_of_parts_matches_what_front_ends_write():
    rule = '(rewrite (Exp (Concat 1 a b c)) (Concat 1 (Exp a) (Exp b) (Exp c)) :name "r")'
    assert roots(saturated(rule, f"(Exp {joined(['a', 'b', 'c'])})")) == {"Exp", "Concat"}


def test_an_operation_can_take_a_tensor_both_for_its_elements_and_for_its_type():
    text = """(operation (zeros-in c) (* (- 1 (density c)) (elements c)))
              (rewrite (Abs c) c :when ((= 0 (zeros-in c))) :name "r")"""
    assert "r" in saturated(text, "(Abs C)").run.matches


def test_a_rule_about_kernels_cannot_hold_lists():
    with pytest.raises(st.Error, match=r"mine\.egg:2:1: \.\.\. is for rules that rewrite tensors"):
        book_with("; family: fusion\n(rule ((Concat _ x ...)) ((fusible x) ...))")


def test_nth_and_length_read_axes_and_shapes():
    rule = """(rewrite (Transpose order x) x :name "r"
                :when ((= (length order) 3) (= (nth order -1) 2)
                       (= (nth (shape x) 0) 1) (= (dim x 1) 1)))"""
    text = "(Transpose (1 0 2) x:1x1x3) (Transpose (0 2 1) x) (Transpose (1 0) y:1x1)"
    assert len(saturated(rule, text).run.snapshot.firings["r"]) == 1


def test_subscripts_match_a_contraction_whatever_its_letters():
    rule = '(rewrite (Contract "ik,jk->ij" a b) (MatMul a (flipped b)) :name "r")'
    text = '(Contract "xz,yz->xy" a b) (Contract "xz,yz->yx" a b)'
    assert len(saturated(rule, text).run.snapshot.firings["r"]) == 1


def test_a_call_that_is_repeated_counts_once_but_expansion_has_a_limit():
    doubling = "".join(f"(operation (D{i + 1} x) (Add (D{i} x) (D{i} x)))\n" for i in range(40))
    rules = f"(operation (D0 x) (Neg x))\n{doubling}"
    assert len(book_with(f"{rules}(rewrite (Abs x) (D9 x))").rules[-1].actions) == 11
    with pytest.raises(st.Error, match="may expand to at most 10,000 calls"):
        book_with(f"{rules}(rewrite (Abs x) (D25 x))")


@pytest.mark.parametrize(
    ("guard", "passing", "failing"),
    [
        ("(is-positive c)", [1e-30, np.inf], [[1, 0], [1, np.nan]]),
        ("(<= (density c) 0.25)", [0, -0.0, 0, 3], [[0, 0, np.nan, 3]]),
        ("(= (least-element c) -2) (= (greatest-element c) 0.5)", [0.5, -2], [[2, -0.5]]),
        ("(< (greatest-magnitude c) 4)", [3, -3], [[3, -4]]),
    ],
)
def test_a_guard_sees_the_elements_of_a_constant_and_of_nothing_else(guard, passing, failing):
    book = book_with(f'(rewrite (Atan2 x c) (Neg (Atan2 (Neg x) c)) :when ({guard}) :name "r")')
    constants = [np.array(values, np.float32) for values in (passing, *failing)]
    xs = [np.ones_like(c) for c in constants]

    def program(xs):
        return [*map(np.arctan2, xs, constants), np.arctan2(xs[0], xs[0])]

    space = search.saturate(trace(program, (xs,), {}).graph, book, Budget())
    column = [x.name for x in book.rules[-1].variables].index("c")
    matched = {firing[column] for firing in space.run.snapshot.firings["r"]}
    first = next(at for at, x in enumerate(space.graph.nodes) if isinstance(x.op, core.Constant))
    assert matched == {space.run.snapshot.classes[first]}


POSITIVE = '(rewrite (Abs (Mul x c)) (Mul (Abs x) c) :when ((is-positive c)) :name "r")'


def test_a_guard_sees_a_constant_that_is_broadcast_to_a_symbolic_size():
    def program(x, y):
        row, count = np.float32([1, 2, 3]), np.ones_like(x).sum(0)
        known = [3, row, np.ones_like(x) + row]
        return [abs(x * c) for c in (*known, -3, row - 1, count, np.tril(np.ones_like(x)), y)]

    x = st.Spec("float32", ("n", 3))
    space = search.saturate(trace(program, (x, x), {}).graph, book_with(POSITIVE), Budget())
    snapshot = space.run.snapshot
    matched = {eclass for firing in snapshot.firings["r"] for eclass in firing}
    found = [snapshot.classes[port.node] in matched for port in space.graph.outputs]
    assert found == [True] * 3 + [False] * 5


def test_why_not_names_the_guard_that_finds_no_constant():
    book, graph = book_with(POSITIVE), Program("(Abs (Mul a b))").graph
    rule, outputs = next(x for x in book.rules if x.name == "r"), [graph.outputs[0].node]
    run = saturate(graph.nodes, outputs, book, LOGICAL, Budget(), tables_of(rule))
    reason = nearest_miss(rule, graph, run.snapshot).reason
    assert reason.startswith(
        "the guard (is-positive c) takes a constant, but the elements of Input"
    )


def test_why_not_names_the_part_that_does_not_match():
    text = "(Concat 1 (Concat 1 (MatMul a U:6x2) (MatMul a V:6x2)) (MatMul b W:6x2))"
    book, graph = book_with(MERGE), Program(text).graph
    rule, outputs = next(x for x in book.rules if x.name == "r"), [graph.outputs[0].node]
    run = saturate(
        graph.nodes, outputs, book.select(["slices"]), LOGICAL, Budget(), tables_of(rule)
    )
    miss = nearest_miss(rule, graph, run.snapshot)
    assert "a has to be Input 'a' (f32[4, 6]), but is Input 'b'" in miss.reason
    assert "w[0]" not in miss.bindings


@pytest.mark.slow
def test_verify_blames_a_false_rule_over_lists_by_its_own_name(tmp_path):
    (path := tmp_path / "mine.egg").write_text(MAP.replace("(Exp x) ...", "(Neg x) ..."))
    x = np.ones((64, 8), np.float32)
    report = st.verify(lambda a, b: np.exp(np.concatenate([a, b, a])), (x, x), rules=path)
    assert [fault.rule for fault in report.faults] == ["r"]
