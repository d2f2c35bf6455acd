import random

import numpy as np
import pytest

import saturant
from saturant.engine.language.rulebook import all_rules, builtin_rules
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import RuleError
from saturant.graph.ops import core, named
from saturant.graph.target import TARGETS
from saturant.graph.types import Contraction, Encoding, TensorType
from saturant.tools.check.kernels.forcing import Forcing
from saturant.tools.check.lowered.running import Plans, expand, run_lowered


def program(write, *shapes):
    builder = Builder()
    inputs = [builder.input(f"x{i}", TensorType(DType.f32, s)) for i, s in enumerate(shapes)]
    return builder.finish([("y", write(builder, *inputs))])


DIFFERENCE = program(lambda b, x, y: b.apply("Sub", b.apply("Sin", x), y), (4, 4), (4, 4))
UNEVEN = program(lambda b, x, y: b.apply("Sub", x, b.apply("Sin", y)), (4, 4), (4,))
SUM = program(lambda b, x: b.apply("Sin", b.add(core.Reduce("Add", (1,)), x)), (4, 4))
PRODUCT = program(lambda b, x, y: b.apply("Sin", b.add(named.MatMul(), x, y)), (4, 4), (4, 4))
JOINED = program(lambda b, x, y: b.add(core.Concat(0), b.apply("Sin", x), y), (4, 4), (4, 4))


TARGET = TARGETS["cpu:avx2"]


def rule_file(text, tmp_path):
    path = tmp_path / "mine.egg"
    path.write_text(f'; family: fusion\n({text} :name "mine" :ruleset exact)')
    return path


MALFORMED = {
    "given": (DIFFERENCE, "rule ((loadable t)) ((union (Buffer t) (Given t)))", "not given"),
    "another's memory": (
        DIFFERENCE,
        "rule ((= t (Sub _ y))) ((union (Buffer t) (Buffer y)))",
        "another tensor's",
    ),
    "too few operands": (
        DIFFERENCE,
        "rule ((= v (Value k at t)) (= t (Sub _ _))) ((union v (Compute0 k at t)))",
        "takes 2 operands",
    ),
    "computed input": (
        DIFFERENCE,
        "rule ((= v (Value k at t)) (given t)) ((union v (Compute0 k at t)))",
        "cannot compute",
    ),
    "wrong operand": (
        DIFFERENCE,
        "rule ((= v (Value k at t)) (= t (Sub _ y)))"
        " ((let b (Value k at y)) (union v (Compute2 k at t b b)))",
        "another element stands for",
    ),
    "wrong buffer": (
        DIFFERENCE,
        "rule ((= v (Value k at t)) (= t (Sin x))) ((union v (Load k at t (Buffer x))))",
        "another tensor's",
    ),
    "map of another shape": (
        UNEVEN,
        "rule ((= v (Value k at t)) (= t (View _ (Sin y)))) ((union v (Load k at y (Buffer y))))",
        "does not fit",
    ),
    "reduction in flat loops": (
        SUM,
        "rule ((= v (Value k at t)) (= k (Kernel _ _ (Flat))) (= t (Reduce _ axes x)))"
        " ((union v (Compute1 k at t (Value k (reduced-map at axes x) x))))",
        "loops do not suit",
    ),
    "contraction in flat loops": (
        PRODUCT,
        "rule ((= v (Value (Kernel _ _ (Flat)) _ t)) (contracts t _ _ _)) ((multiplies v))",
        "loops do not suit",
    ),
    "loops over a part": (
        DIFFERENCE,
        "rule ((= r (Region _ _ t))) ((Kernel r (slice-map t 0 0 1 2) (Flat)))",
        "each element once",
    ),
    "a result stored in part": (
        DIFFERENCE,
        "rule ((is-output t) (= at (slice-map t 0 0 1 2)))"
        " ((let k (Kernel (Results t t) at (Flat))) (let v (Value k at t)) (compute v)"
        " (union (Buffer t) (StoreResult k at t (Started k) v)))",
        "each element once",
    ),
    "a result of a kernel that has only one": (
        DIFFERENCE,
        "rule ((root v) (= v (Value k at t)))"
        " ((union (Buffer t) (StoreResult k at t (Started k) v)))",
        "not started as one with several",
    ),
    "one band twice": (
        JOINED,
        "rule ((= r (Both _ second))) ((union r (Both second second)))",
        "bands are not",
    ),
    "one band alone": (
        JOINED,
        "rule ((= r (Both _ second)) (= second (Launch k v))) ((union r (Launch k v)))",
        "writes elsewhere",
    ),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_node_is_refused_and_its_rule_named(name, tmp_path):
    graph, text, problem = MALFORMED[name]
    book = all_rules([rule_file(text, tmp_path)])
    (rule,) = [rule for rule in book.rules if rule.name == "mine"]
    core = expand(graph, builtin_rules().select(["algebra", "encoding"]))
    plans = Plans(core, book, TARGET, {}, [rule])
    with pytest.raises(RuleError, match=f"malformed at t.*{problem}.*'mine' .*mine.egg:2"):
        for seed in range(8):
            plans.plan(Forcing(plans).force([rule], random.Random(seed)))


def compile_with(graph, text, tmp_path):
    return saturant.compile(graph, rules=[rule_file(text, tmp_path)], without=["algebra"])


def test_a_compile_validates(tmp_path):
    with pytest.raises(RuleError, match=r"malformed.*'mine'"):
        compile_with(*MALFORMED["given"][:2], tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "rule ((= r (Both a b))) ((union r (Both b a)))",
        "rule ((given t)) ((Kernel (Buffer t) (identity-map t) (Flat)))",
        "rule ((= v (Value k at (Neg (Neg x))))) ((union v (Value k at x)))",
    ],
)
def test_sound_and_unusable_nodes_do_no_harm(text, tmp_path):
    def write(b, x, y):
        return b.add(core.Concat(0), b.apply("Abs", b.apply("Neg", b.apply("Neg", x))), y)

    x, y = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    compiled = compile_with(program(write, (4, 4), (4, 4)), text, tmp_path)
    np.testing.assert_array_equal(compiled.run(None, {"x0": x, "x1": y})[0], np.r_[abs(x), y])


def test_an_encoding_may_drop_a_lookup_along_an_axis_of_size_1():
    b = Builder()
    row = b.input("row", TensorType(DType.f32, (1, 3)))
    encoding = Encoding.lhs(Contraction("mk", "kn", "mn"))
    table = b.add(core.UnsetEncoding(encoding), b.add(core.SetEncoding(encoding), row))
    indices = b.input("indices", TensorType(DType.i64, (2,)))
    graph = b.finish([("y", b.add(core.Gather(0), table, indices))])
    (y,) = run_lowered(graph, [np.array([[1, 2, 3]], np.float32), np.array([0, -1])])
    assert y.tolist() == [[1, 2, 3]] * 2
