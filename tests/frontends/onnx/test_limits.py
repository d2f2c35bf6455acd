"""Models at and beyond the stated limits."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.frontends.onnx import context, load
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.test_functions import with_functions
from tests.frontends.running import assert_same

X = np.float32([0, 1, 2])


def test_a_chain_of_20_000_nodes():
    body = " ".join(f"t{at + 1} = Neg(t{at})" for at in reversed(range(20_000)))
    assert_same(st.compile(model("float[3] t0", body, outputs="t20000"), target="reference")(X), X)


def test_too_many_nodes_are_refused_before_any_is_translated(monkeypatch):
    monkeypatch.setattr(context, "MAX_NODES", 2)
    with pytest.raises(st.ModelError, match=r"^the model has more than 2 nodes"):
        load(model("float[3] x", "a = Neg(undefined) b = Neg(a) y = Neg(b)"))


def test_the_nodes_of_a_standard_function_count(monkeypatch):
    monkeypatch.setattr(context, "MAX_NODES", 2)
    with pytest.raises(st.ModelError, match="more than 2 nodes"):
        load(model("float[2,3,4,5] x", "y = MeanVarianceNormalization(x)"))


def test_functions_that_double_at_each_level_are_stopped():
    levels = [f"F{n}(x) => (y) {{ a = my.F{n + 1}(x) y = my.F{n + 1}(a) }}" for n in range(30)]
    with pytest.raises(st.ModelError, match=r"^the model has more than 250000 nodes"):
        load(with_functions("y = my.F0(x)", *levels, "F30(x) => (y) { y = Neg(x) }"))


def test_subgraphs_and_functions_nest_to_their_limits_together():
    branch = """y = If(c) <then_branch = t () => (a) {{ a = my.F{}(x, c) }},
        else_branch = e () => (b) {{ b = Abs(x) }}>"""

    def nested(depth):
        levels = [
            f"F{n}(x, c) => (y) {{ {(branch if n < depth else 'y = my.F{}(x, c)').format(n + 1)} }}"
            for n in range(context.MAX_CALLS - 1)
        ]
        last = f"F{len(levels)}(x, c) => (y) {{ y = Neg(x) }}"
        return with_functions("s = ReduceSum(x) c = Cast<to = 9>(s) y = my.F0(x, c)", *levels, last)

    assert_same(st.compile(nested(context.MAX_DEPTH), target="reference")(X), -X)
    with pytest.raises(st.ModelError, match="nested more than 12 deep"):
        load(nested(context.MAX_DEPTH + 1))


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        (f"float[{2**40}, {2**40}] x", "y = Size(x)", "input 'x': the shape .* has over"),
        ("float[3] x", f"{ints(s=[2**62, 3])} y = Expand(x, s)", "Expand node 'y': the shape"),
        ("float[3] x", f"{ints(s=[1] * 24 + [3])} y = Reshape(x, s)", "over the limit of 24"),
        ("float[3] x", f"y = SequenceConstruct(x{', x' * 4096})", "of over 4096 tensors"),
    ],
)
def test_sizes(inputs, body, message):
    with pytest.raises(st.ModelError, match=message):
        load(model(inputs, body))


def test_a_huge_constant_is_refused_before_it_is_computed():
    body = f"{ints(a=0, b=2**29, c=1)} r = Range(a, b, c) m = ReduceMax(r) y = Add(x, m)"
    with pytest.raises(st.AllocationError, match=r"'r'.* would take 4294967296 bytes"):
        st.compile(model("int64[1] x", body))


def test_external_data_beyond_2_gb(tmp_path):
    """The file is sparse, so it takes no room."""
    built, offset = model("float[3] x", "y = Add(x, w)"), 2**32 + 4096
    built.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.external_data_helper.set_external_data(built.graph.initializer[0], "w.bin", offset, 12)
    built.graph.initializer[0].ClearField("raw_data")
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(offset)
        file.write(X.tobytes())
    (tmp_path / "m.onnx").write_bytes(built.SerializeToString())
    assert_same(st.compile(tmp_path / "m.onnx", target="reference")(X), 2 * X)
