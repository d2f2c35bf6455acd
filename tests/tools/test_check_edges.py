"""Rules that are true of small tensors fail at their edges, and those that are true there pass."""

import pytest

from benchmarks.mutation.corpus import MISTAKES, Mistake
from benchmarks.mutation.mutants import EDGE_KINDS, mutants
from benchmarks.mutation.oracle import is_refuted_by
from benchmarks.mutation.tally import is_caught, label
from saturant.engine.language.rulebook import builtin_rules
from saturant.tools.check.instances.stream import Instances
from saturant.tools.check.logical import checker
from saturant.tools.check.logical.lengths import check_any_length

PLAINLY_WRONG = {
    "first rows": (
        "(ReduceSum ax x) (ReduceSum ax (first 16 0 x)) :when ((has-axis ax 0))",
        "rounding",
    ),
    "flags in a byte": (
        '(ReduceSum ax (Cast "i32" m)) (Cast "i32" (ReduceSum ax (Cast "u8" m)))'
        " :when ((is-bool m))",
        "exact",
    ),
    "cancellation": ("(Tanh x) (Sub (Add x 1e30) 1e30)", "fast"),
    "six transposes": ("(sixfold p x) x :when ((= (shape x) (shape (Transpose p x))))", "exact"),
    "empty axis": ("(Max (ReduceMax ax x) (ReduceMin ax x)) (ReduceMax ax x)", "rounding"),
}


def loaded(sides, promise="exact"):
    return Mistake("", sides, promise, {}).load()[::-1]


def verdict(sides, promise="exact", seed=0):
    return check_any_length(*loaded(sides, promise), checker.EXAMPLES, seed)


@pytest.fixture
def unshrunk(monkeypatch):
    monkeypatch.setattr(checker._Check, "_shrunk", lambda self, failure: failure)
    monkeypatch.setattr(checker._Check, "_keeps", lambda self, promise: False)
    monkeypatch.setattr(checker, "with_simple_values", lambda violation: violation)


@pytest.mark.parametrize(
    "sides",
    [
        "(ReduceMax ax (Tile r x)) (ReduceMax ax x) :when ((= ax (all-axes x)))",
        '(Resize "linear" c ax n s x) (Resize "linear" c ax n (sampling "floor") x)',
    ],
    ids=["no repeats", "antialiasing"],
)
def test_rare_attributes_are_drawn(unshrunk, sides):
    assert verdict(sides, "rounding").status == "failed"


@pytest.mark.parametrize("name", PLAINLY_WRONG)
def test_a_plainly_wrong_rule_fails_on_ten_seeds(unshrunk, name):
    rule, book = loaded(*PLAINLY_WRONG[name])
    verdicts = [check_any_length(rule, book, checker.EXAMPLES, seed) for seed in range(10)]
    assert {found.status for found in verdicts} == {"failed"}


def test_a_counterexample_lies_just_beyond_the_edge():
    assert "x: f32[17" in verdict(*PLAINLY_WRONG["first rows"]).detail


def test_an_elementwise_counterexample_shows_the_shape_that_matters():
    assert "x: f32[37] = " in verdict("(Neg x) x :when ((= (dim x 0) 37) (= (rank x) 1))").detail


@pytest.mark.slow
@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.kind)
def test_an_authors_mistake_is_wrong_and_is_caught(unshrunk, mistake):
    book, rule = mistake.load()
    assert is_refuted_by(mistake.witness, book, rule), mistake
    assert is_caught(book, rule), mistake


@pytest.mark.parametrize(
    ("sides", "promise"),
    [
        (
            "(ReduceSum ax x) (ReduceSum ax (first 16 0 x)) :when ((<= (dim x 0) 16))",
            "rounding",
        ),
        (
            '(ReduceSum ax (Cast "i32" m)) (Cast "i32" (ReduceSum ax (Cast "u8" m)))'
            " :when ((is-bool m) (< (elements-along m ax) 256))",
            "exact",
        ),
        ("(sixfold p x) x :when ((= (shape x) (shape (Transpose p x))) (< (rank x) 4))", "exact"),
        (
            "(Max (ReduceMax ax x) (ReduceMin ax x)) (ReduceMax ax x) :when ((> (elements x) 0))",
            "rounding",
        ),
        (
            """(ReduceSum ax x)
               (Add (ReduceSum ax (first 100 0 x))
                    (ReduceSum ax (Slice 0 (min 100 (dim x 0)) 1 (max 0 (- (dim x 0) 100)) x)))
               :when ((has-axis ax 0))""",
            "rounding",
        ),
    ],
)
def test_the_same_rules_pass_once_they_are_mended(sides, promise):
    found = verdict(sides, promise)
    assert found.status == "passed", found.detail


def test_a_guard_that_is_one_too_generous_fails(unshrunk):
    sides = PLAINLY_WRONG["flags in a byte"][0].removesuffix(")") + " (<= (elements m) 256))"
    assert verdict(sides).status == "failed"


def test_a_rule_that_is_wrong_for_many_parts_fails(unshrunk):
    sides = "(Concat 0 x ...) (Concat 0 (Mul x (splat (max 1 (- (part-index) 10)) x)) ...)"
    assert verdict(sides, "fast").detail.startswith("with ")


def surveyed(sides):
    instances = Instances(*loaded(sides), ragged=False)
    found = [*instances.ordinary(100), *instances.edges(4000, 300_000)]
    return [{x.name: value for x, value in instance.values.items()} for instance in found]


def test_each_axis_of_a_product_is_empty_long_and_symbolic():
    found = surveyed("(MatMul a b) (MatMul a b)")
    rows, depths, columns = (
        {values[name].shape[axis] for values in found}
        for name, axis in (("a", -2), ("a", -1), ("b", -1))
    )
    batches = {size for values in found for size in values["a"].shape[:-2]}
    for sizes in (rows, depths, columns, batches):
        assert {0, 300} <= sizes and not all(isinstance(size, int) for size in sizes)
    assert 70_000 in depths


def test_permutations_have_every_cycle_type():
    def cycles(order):
        orbits = set()
        for axis in order:
            orbit = {axis}
            while (axis := order[axis]) not in orbit:
                orbit.add(axis)
            orbits.add(frozenset(orbit))
        return tuple(sorted(len(orbit) for orbit in orbits if len(orbit) > 1))

    assert (
        len({cycles(values["p"]) for values in surveyed("(Transpose p x) (Transpose p x)")}) == 11
    )


def test_a_branch_on_a_computed_number_is_taken_both_ways():
    sides = "(Neg x) (Neg (first (// (+ 700 (* 2 (dim x 1))) 7) 0 x)) :when ((= (rank x) 2))"
    shapes = [values["x"].shape for values in surveyed(sides) if values["x"].is_static]
    assert {-1, 0, 1} <= {rows - (700 + 2 * columns) // 7 for rows, columns in shapes}


@pytest.mark.slow
def test_the_oracle_sees_each_kind_of_edge_mutant_that_the_checker_catches(unshrunk):
    book, kinds = builtin_rules(), set()
    rule = next(rule for rule in book.rules if rule.name == "pull-sign-out-of-sum")
    for mutant in (mutant for mutant in mutants(rule) if mutant.kind in EDGE_KINDS):
        if (pair := mutant.load(book)) and label(*pair, mutant.kind) == "unsound":
            kinds.add(mutant.kind)
            assert is_caught(*pair), mutant
    assert kinds == {*EDGE_KINDS}
