"""What a named operation says of itself holds of its expansion."""

import dataclasses

import numpy as np
import onnxruntime
import pytest

import saturant as st
from saturant.engine.language.vocabulary import COMPOSITES
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import named
from saturant.graph.types import TensorType
from tests.rules.cases import Program, assert_same

ATTRIBUTES = {"axes": "(1)", "epsilon": "1e-5"}


def composite(cls):
    attributes = (ATTRIBUTES[field.name] for field in dataclasses.fields(cls))
    others = ("1" if name == "rate" else "0.3" for name in cls.operands[1:])
    return " ".join([*attributes, "x:2x256", *others])


ARGUMENTS = {
    **{name: composite(cls) for name, cls in COMPOSITES.items()},
    "Broadcast": "(3 4 6) x",
    "Conv": "(1) (1) 2 x:1x4x9 w:6x2x3",
    "MatMul": "x:2x4x6 y:6x5",
    "ReduceLogSumExp": "(1) x:2x256",
    "ReduceMean": "(1) x:2x256",
    "Reshape": "(24) x",
    "Slice": "0 1 1 2 x",
    "Transpose": "(1 0) x",
    "Window": "(2) (1) (1) x:1x2x5",
}


def work(graph):
    """The additions of a program, and the kind of its heaviest operation."""
    nodes = [(x.op, x.type, [graph.nodes[at].type for at in x.inputs]) for x in graph.nodes]
    kinds = {op.kind for op, _, operands in nodes if operands}
    heaviest = next(kind for kind in ("contract", "reduce", "map", "view") if kind in kinds)
    return sum(op.flops(type, *operands) for op, type, operands in nodes), heaviest


@pytest.mark.parametrize("name", ARGUMENTS)
def test_its_work_is_that_of_its_cheapest_expansion(name):
    """It may state a little less, so that `st.optimize` keeps the name where rules fold a step."""
    program = Program(f"({name} {ARGUMENTS[name]})")
    (stated, kind), (expanded, heaviest) = work(program.graph), work(program.choose("flops"))
    assert kind == heaviest
    assert stated <= expanded <= stated * 1.1 + 2 * program.inputs[0].size * (kind == "reduce")


@pytest.mark.parametrize("name", COMPOSITES)
def test_an_optimised_model_computes_it(name):
    program = Program(f"({name} {ARGUMENTS[name]})")
    x = (program.inputs[0] - 1) * 12
    session = onnxruntime.InferenceSession(st.optimize(program.graph).SerializeToString())
    assert_same(session.run(None, {"x": x})[0], st.compile(program.graph, target="reference")(x))


def test_a_declaration_hides_an_activation_from_its_own_file_alone(tmp_path):
    rules = tmp_path / "mine.egg"
    rules.write_text('(operation (Silu a) (Sin a)) (rewrite (Silu a) a :name "mine" :ruleset fast)')
    builder, x = Builder(), np.float32([0.5, 2])
    given = builder.input("x", TensorType(DType.f32, (2,)))
    graph = builder.finish(
        [("silu", builder.add(named.Silu(), given)), ("sin", builder.apply("Sin", given))]
    )
    silu, sin = st.compile(graph, rules=rules, math="fast", check_rules=False)(x)
    assert_same(silu, x / (1 + np.exp(-x)))
    assert_same(sin, x)
