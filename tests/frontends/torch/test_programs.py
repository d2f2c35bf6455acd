"""Modules, exported programs and files: how they are read, called and refused."""

import collections
import subprocess
import sys

import numpy as np
import pytest

import saturant as st
from tests.frontends.torch.checking import TARGETS, Function, assert_same, check, devices, torch

nn, Dim = torch.nn, torch.export.Dim
Pair = collections.namedtuple("Pair", "low high")


def reference(source, inputs=None, **options):
    return st.compile(source, inputs, target="reference", **options)


@torch.library.custom_op("tests::positives", mutates_args=())
def positives(x: torch.Tensor, shift: float) -> torch.Tensor:
    return x[x > 0] + shift


positives.register_fake(lambda x, _: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


class Shifted(nn.Module):
    def forward(self, x):
        return positives(x * 2, 1.5).exp()


class Nested(nn.Module):
    def forward(self, features, scale, *, bias):
        total = features["a"][0] + features["a"][1] * scale + bias
        return {"pair": Pair(total.amin(1), total.amax(1)), "rest": [None, len(features), total]}


def small_network():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 5)
    return nn.Sequential(*layers, *head).eval()


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_module_serves_any_batch(target):
    check(small_network(), *((torch.randn(n, 3, 8, 8),) for n in (1, 3, 0)), target=target)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("target", TARGETS)
def test_operators_without_a_converter_are_spelled_out(target):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    check(layer, (torch.randn(2, 5, 8),), (torch.randn(3, 7, 8),), target=target)
    check(nn.GRU(3, 4), (torch.randn(3, 2, 3),), target=target)
    rare = lambda x: (torch.hstack([x, x]), x.nansum(1), torch.sinc(x), x.rot90())  # noqa: E731
    check(rare, (torch.randn(4, 3),), (torch.randn(1, 3),), target=target)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("decomposed", [False, True])
def test_a_file_keeps_its_dynamic_sizes_and_takes_an_empty_batch(tmp_path, decomposed):
    module, sizes = small_network(), [{0: Dim("batch", max=9)}]
    exported = torch.export.export(module, (torch.randn(2, 3, 8, 8),), dynamic_shapes=sizes)
    torch.export.save(exported.run_decompositions() if decomposed else exported, tmp_path / "m.pt2")
    program = reference(tmp_path / "m.pt2")
    assert devices(program) == {"cpu"}
    for x in (torch.randn(n, 3, 8, 8) for n in (0, 1, 9)):
        assert_same(program(x), module(x).detach())
    with pytest.raises(st.InputError, match="10"):
        program(torch.randn(10, 3, 8, 8))


def test_sizes_are_named_pinned_and_related():
    rows = Dim("rows")
    sizes = {"args": ({0: rows}, {0: rows * 2})}
    function = Function(lambda x, y: y.view(-1, 2).sum(1) + x)
    exported = torch.export.export(function, (torch.ones(3), torch.ones(6)), dynamic_shapes=sizes)
    program = reference(exported)
    assert [x.shape for x in program.inputs] == [("rows",), ("2*rows",)]
    assert program(torch.ones(1), torch.ones(2)).tolist() == [3]
    with pytest.raises(st.InputError):
        program(torch.ones(2), torch.ones(6))
    assert [x.shape for x in reference(exported, shapes={"rows": 5}).inputs] == [(5,), (10,)]
    own = reference(function, (torch.ones(3), torch.ones(6)), dynamic_shapes=sizes)
    assert own.inputs == program.inputs


def test_a_branch_on_a_size_is_checked_in_each_call():
    program = check(
        lambda x: x + 1 if x.shape[0] > 4 else x - 1, (torch.ones(6),), (torch.ones(5),)
    )
    with pytest.raises(st.InputError, match="guard"):
        program(torch.ones(4))
    program = check(lambda x: x + 1 if x.shape[0] % 2 else x, (torch.ones(3),), (torch.ones(1),))
    with pytest.raises(st.InputError, match="guard"):
        program(torch.ones(4))
    program = check(lambda x: x - x.mean() if x.shape[0] > 1 else x, (torch.ones(3),))
    with pytest.raises(st.InputError, match=r"branch that the example took at test_programs\.py"):
        program(torch.ones(1))


def test_a_size_that_a_branch_needs_to_be_one_is_fixed():
    module = Function(lambda x: x + 1 if x.shape[0] == 1 else x)
    program = reference(module, (torch.ones(1, 3),))
    assert [x.shape for x in program.inputs] == [(1, 3)]
    with pytest.raises(st.InputError, match="must have size 1"):
        program(torch.ones(2, 3))


def test_an_axis_of_size_one_that_is_broadcast_or_squeezed_stays_fixed():
    one, many = torch.randn(1, 3, 3), torch.randn(4, 3, 3)
    check(torch.matmul, (one, many), (one, many[:2]))
    check(lambda x, y: x.expand_as(y) + 1, (one, many), (one, many[:0]))
    check(lambda x: x.squeeze(), (one,))
    check(lambda x: x.squeeze(0).sum(0), (one,))
    program = check(lambda x: x.squeeze(0).sum(0), (many,), (many[:0],))
    with pytest.raises(st.InputError, match="rank would change"):
        program(one)


@pytest.mark.parametrize("target", TARGETS)
def test_cond_runs_one_branch(target):
    def function(x, ids):
        return torch.cond(ids.max() < x.shape[0], lambda: x[ids] * 2, lambda: ids + x.sum()).exp()

    calls = [(torch.randn(n), torch.tensor(ids)) for n, ids in ((3, [0, 2]), (4, [9, 1, 1]))]
    program = st.compile(Function(function), calls[0], target=target)
    for x, ids in calls:
        assert_same(program(x, ids), (x[ids] * 2 if ids.max() < len(x) else ids + x.sum()).exp())


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_that_depend_on_data(target):
    def function(x, lengths):
        first, second = x[x > 0].split(lengths.tolist())
        torch._check(first.shape[0] <= 3)
        return torch.cat([second, first * 2]), first.shape[0] + 1

    x = torch.tensor([1.0, -1, 2, 3, 4])
    calls = [(x, torch.tensor(lengths)) for lengths in ([1, 3], [0, 4], [3, 1])]
    program = check(function, *calls, (x[:0], torch.tensor([0, 0])), target=target)
    for lengths in ([4, 0], [1, 1], [-1, 5]):
        with pytest.raises(st.InputError):
            program(x, torch.tensor(lengths))


def test_nests_keep_their_structure():
    x = torch.randn(3, 2)
    features, module = {"a": [x, x + 1]}, Nested()
    program = reference(module, {"features": features, "scale": 2, "bias": x})
    result = program(features, 2, bias=-x)
    assert_same(result, module(features, 2, bias=-x))
    assert isinstance(result["pair"], Pair)
    arrays = program({"a": [x.numpy()] * 2}, scale=2, bias=x.numpy())
    assert isinstance(arrays["rest"][2], np.ndarray)
    assert_same(program.bind(bias=-x.numpy())(features, 2), result)
    with pytest.raises(st.InputError, match="scale was fixed as 2"):
        program(features, 3, bias=x)
    with pytest.raises(st.InputError, match=r"features\['a'\] must be a list of 2"):
        program({"a": [x]}, 2, bias=x)
    with pytest.raises(st.InputError, match="'bias' needs a gradient"):
        program(features, 2, bias=x.clone().requires_grad_())


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_an_unmapped_operator_runs_in_pytorch_and_the_plan_shows_it(target):
    for _ in range(2):  # The second comes from the cache.
        program = st.compile(Shifted(), (torch.randn(5),), target=target)
        assert "torch" in devices(program)
        for x in (torch.randn(9), torch.ones(0)):
            assert_same(program(x), Shifted()(x))
    assert target == "reference" or "tests::positives" in str(program.plan)


def test_an_aten_operator_without_a_spelling_runs_in_pytorch():
    x = torch.eye(3) + torch.rand(3, 3) / 4
    program = reference(Function(lambda x: torch.linalg.inv(x * 2) + 1), (x,))
    assert "torch" in devices(program)
    assert_same(program(x), torch.linalg.inv(x * 2) + 1)
    with pytest.raises(st.InputError, match="singular"):
        program(x * 0)


@pytest.mark.parametrize("target", TARGETS)
def test_a_mapped_operator_is_traced(target):
    ops = {"tests::positives": lambda x, shift: x[x > 0] + shift}
    check(Shifted(), (torch.randn(5),), (torch.randn(9),), target=target, ops=ops)
    with pytest.raises(st.ModelError, match=r"tests::positives.*returned bool"):
        reference(Shifted(), (torch.randn(5),), ops={"tests::positives": lambda x, _: x > 0})
    with pytest.raises(st.OptionError, match="namespace::name"):
        reference(Shifted(), (torch.randn(5),), ops={"positives": abs})


def test_a_file_whose_operator_is_not_registered(tmp_path):
    with torch.library._scoped_library("gone", "DEF") as library:
        library.define("twice(Tensor[] xs, float shift) -> Tensor")
        library.impl("twice", lambda xs, shift: xs[0] * 2 + shift, "CompositeExplicitAutograd")
        function = Function(lambda x: torch.ops.gone.twice([x, x], 1.0) + 1)
        torch.export.save(torch.export.export(function, (torch.ones(2),)), tmp_path / "m.pt2")
    program = reference(tmp_path / "m.pt2", ops={"gone::twice": lambda xs, shift: sum(xs) + shift})
    assert program(torch.ones(2)).tolist() == [4, 4]
    with pytest.raises(st.ModelError, match=r"gone::twice.*not registered"):
        reference(tmp_path / "m.pt2")


@pytest.mark.parametrize("target", TARGETS)
def test_writes_to_views_of_intermediates_are_functionalised(target):
    def function(x):
        y = x + 1
        row = y[:, 1]
        y[:, 1:3] *= 2
        y[y > 3] = 0
        y.diagonal().add_(5)
        return y, row

    check(function, (torch.randn(4, 4),), (torch.randn(6, 4),), target=target)


def test_a_write_passes_through_a_view_that_no_schema_declares():
    def function(x):
        y = x + 1
        nn.functional.dropout(y, 0.5, training=False).add_(1)
        torch.einsum("ab->ba", y).mul_(2)
        y.unsafe_chunk(2)[0].add_(3)
        torch.broadcast_tensors(y, x)[0].sub_(5)
        return y

    exported = torch.export.export(Function(function), (x := torch.ones(2, 1),))
    before = str(exported.graph)
    assert reference(exported)(x).tolist() == [[4], [1]] == function(x).tolist()
    assert str(exported.graph) == before


def test_mutation_is_refused_by_name():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x + self.calls.add_(1)

    class Doubler(nn.Module):
        def forward(self, scores):
            return scores[1:].mul_(2) + 1

    with pytest.raises(st.ModelError, match="changes the buffer 'calls'"):
        reference(Counter(), (torch.ones(3),))
    with pytest.raises(st.ModelError, match="changes the input 'scores'"):
        reference(Doubler(), (torch.ones(3),))
    with pytest.raises(st.ModelError, match=r"eval\(\)"):
        reference(small_network().train(), (torch.ones(2, 3, 8, 8),))


@pytest.mark.parametrize("target", TARGETS)
def test_an_id_outside_its_table_raises(target):
    program = check(nn.Embedding(4, 2), (torch.tensor([0, 3]),), target=target)
    for ids in ([4], [-1]):
        with pytest.raises(st.InputError, match="out of range"):
            program(torch.tensor(ids))


def test_bad_sources_are_named(tmp_path):
    (tmp_path / "text.pt2").write_text("hello")
    with pytest.raises(st.ModelError, match=r"text\.pt2' is not a program"):
        reference(tmp_path / "text.pt2")
    with pytest.raises(st.InputError, match="needs example arguments"):
        reference(nn.ReLU())
    with pytest.raises(st.ModelError, match="complex64 is not supported"):
        reference(Function(torch.neg), (torch.ones(2, dtype=torch.complex64),))
    with pytest.raises(st.ModelError, match="could not trace"):
        reference(Function(lambda x: x if x.sum() > 0 else -x), (torch.ones(2),))


def test_other_sources_do_not_import_pytorch():
    code = """
import sys, numpy, saturant as st
sys.modules["torch"] = None
assert st.compile(lambda x: x + 1, (numpy.ones(2),), target="reference")(numpy.ones(2))[0] == 2
try:
    st.compile("model.pt2")
except st.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "saturant[torch]" in done.stdout


def test_a_pin_holds_for_the_sizes_that_must_equal_it():
    guard = torch.ops.saturant.group_length_guard_sparse
    function = Function(lambda m, n, x, y: guard([m, n], [x, y]))
    example = torch.tensor([1, 2]), torch.tensor([2, 2]), torch.arange(3), torch.arange(4)
    program = reference(function, example, shapes={"args_0_dim0": 2})
    assert [x.shape for x in program.inputs[:2]] == [(2,), (2,)]
    assert_same(program(*example), function(*example))


def test_a_file_may_end_in_capitals(tmp_path):
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2),)), tmp_path / "m.pt2")
    program = reference((tmp_path / "m.pt2").rename(tmp_path / "M.PT2"))
    assert program(torch.tensor([-1.0, 2.0])).tolist() == [0, 2]


def test_run_and_bind_take_bfloat16_tensors():
    x = torch.tensor([-1.5, 2.5], dtype=torch.bfloat16)
    program = reference(nn.ReLU(), (x,))
    assert program.run(None, {"input": x})[0].tolist() == [0, 2.5]
    assert program.bind(input=x)().tolist() == [0, 2.5]
