"""A branch on a size is taken rightly or refused, and sizes of 0 and 1 work where they can."""

import sysconfig

import pytest

import saturant as st
from tests.frontends.torch.checking import Function, assert_same, check, torch

nn, Dim, F = torch.nn, torch.export.Dim, torch.nn.functional


def rows(count):
    return torch.arange(count * 3.0).view(count, 3).sin()


def served(program, module, sizes=(0, 1, 2, 3, 7)):
    """The sizes that are not refused. The result must be right at each."""
    found = []
    for size in sizes:
        try:
            result = program(rows(size))
        except st.InputError:
            continue
        assert_same(result, module(rows(size)))
        found.append(size)
    return found


def compiled(module, size=4, **options):
    return st.compile(module, (rows(size),), target="reference", cache=False, **options)


def written(text):
    """A module of code that lies in no file, as a notebook's does."""
    return Function(eval(f"lambda x: {text}", {"torch": torch, "F": F}))


#: With the sizes that are refused.
BRANCHES = {
    "x.new_zeros(3) if x.shape[0] == 0 else x.mean(0)": [0],
    "x.sum(0) if x.numel() else x.new_ones(3)": [0],
    "x.softmax(0) + 1 if x.size(0) != 1 else x": [1],
    "x.new_ones(3) if x.numel() < 4 else x.sum(0)": [0, 1],
    "x.sum(0) / max(x.shape[0], 1) * min(x.shape[0], 1) + (x.shape[0] > 0)": [],
    "x.sum(0) if x[:1].shape[0] else x.new_ones(3)": [0],
    "x + x.squeeze().ndim": [1],
    "x[:0] if x.shape[0] == 0 else x": [],
    "x.reshape(-1, 3) * 2 if x.shape[0] > 1 else x.contiguous() * 2": [],
}
MORE_BRANCHES = {
    "x.new_ones(3) if not x.shape[0] else x.sum(0)": [0],
    "x.sum(0) + bool(x.shape[0])": [0],
    "x.sum(0) + int(x.shape[0] > 0)": [0],
    "x.new_ones(3) if 0 in x.shape else x.sum(0)": [0],
    "x + 1 if x.shape == (1, 3) else x": [1],
    "x.sum(0) + sum(range(min(x.shape[0], 1) + 1))": [0],
    "x.new_ones(3) if x[1:].numel() == 0 else x.sum(0)": [0, 1],
    "x.new_ones(3) if len((x * 2)[-1:].abs()) == 0 else x.sum(0)": [0],
    "x + 1 if x.shape[0] / 2 < 0.7 else x": [0, 1],
    "x + 1 if x.shape[0] ** 0.5 > 2.5 else x": [7],
    "x + 1 if x.shape[0] // 2 == 1 else x": [2, 3],
    "x + 1 if len(x) == 1 else x": [0, 1, 2, 3, 7],
    "x + x.squeeze().shape[0]": [1],
    "x + 1 if x.is_same_size(x[:1]) else x": [0, 1],
    "x + 1 if x[:, :2].is_contiguous() else x": [0, 1],
    "x.t() * 2 if x.t().is_contiguous() else x.t().contiguous() * 2": [],
    "x + len(x.chunk(2))": [0, 1],
    "x + len(x.split(4))": [0, 7],
    "torch._check(x.shape[0] > 0) or x": [0],
    "F.batch_norm(x, None, None, training=True)": [1],
    "torch.cond(x.shape[0] == 0, lambda: x.new_ones(3), lambda: x.mean(0))": [],
    "torch.cond(x.sum() < 9, lambda: x + 1 if x.shape[0] == 1 else x * 2, lambda: -x)": [1],
}


@pytest.mark.parametrize(
    "text", [*BRANCHES, *(pytest.param(text, marks=pytest.mark.slow) for text in MORE_BRANCHES)]
)
def test_a_branch_is_taken_rightly_or_refused(text):
    module, refused = written(text), (BRANCHES | MORE_BRANCHES)[text]
    assert served(compiled(module), module) == [n for n in (0, 1, 2, 3, 7) if n not in refused]


def test_a_branch_in_an_installed_package():
    path = f"{sysconfig.get_path('purelib')}/pooling/layers.py"
    code = compile("lambda x: x.mean(0) if x.shape[0] > 1 else x.new_zeros(3)", path, "eval")
    program = compiled(Function(eval(code)))
    with pytest.raises(st.InputError, match=r"branch that the example took at layers\.py:1"):
        program(rows(1))


@pytest.mark.parametrize("size", [Dim("rows"), Dim.AUTO])
def test_a_branch_under_the_users_own_dynamic_shapes(size):
    module = written("x.sum(0) if x[:2].shape[0] == 2 else x.new_ones(3)")
    assert served(compiled(module, dynamic_shapes=[({0: size},)]), module) == [2, 3, 7]


def test_a_branch_at_a_pinned_size():
    same = written("x * 2 if x.shape[0] > 1 else x.clone() * 2")
    assert served(compiled(same, shapes={"args_0_dim0": 1}), same) == [1]
    with pytest.raises(st.ModelError, match="goes another way"):
        compiled(written("x * 2 if x.shape[0] > 1 else x"), shapes={"args_0_dim0": 1})


def test_an_empty_example():
    module = written("x.sum(0) if x.shape[0] else x.new_ones(3)")
    assert served(compiled(module, 0), module) == [1, 2, 3, 7]
    layer = nn.Linear(3, 2).requires_grad_(False)
    assert served(compiled(layer, 0), layer) == [0, 1, 2, 3, 7]


def test_the_other_side_has_branches_of_its_own():
    def function(x, y):
        if x.shape[0] == 1 and y.shape[0] > 5:
            return x.sum() - y
        return x.sum() + y

    program = check(function, (rows(3), rows(4)), (rows(1), rows(5)), (rows(2), rows(6)))
    with pytest.raises(st.InputError, match="branch"):
        program(rows(1), rows(6))


def test_a_branch_on_an_int_argument():
    module, sizes = Function(lambda x, n: x * n if n > 1 else -x), [(None, Dim.AUTO)]
    exported = torch.export.export(module, (rows(2), 3), dynamic_shapes=sizes)
    own = st.compile(module, (rows(2), 3), dynamic_shapes=sizes, target="reference")
    for program in (own, st.compile(exported, target="reference")):
        assert_same(program(rows(2), 5), rows(2) * 5)
        with pytest.raises(st.InputError):
            program(rows(2), 1)


class Centred(nn.Module):
    def forward(self, x):
        count, _ = x.shape
        if count == 1:
            return x
        return x - x.sum(0)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Tanh()

    def forward(self, x):
        return self.inner(x).sum(0) if x.numel() else x.new_ones(3)


def total(x):
    return x.sum(0) if x.shape[0] > 0 else x.new_ones(3)


class Delegating(nn.Module):
    def pool(self, x):
        return total(x.tanh())

    def forward(self, x):
        return self.pool(x)


@pytest.mark.parametrize(
    ("module", "size", "refused"),
    [
        (Delegating(), Dim("rows"), [0]),
        (Centred(), Dim("rows"), [1]),
        (Pooled(), Dim.AUTO, [0]),
        (written("x.new_zeros(3) if x.shape[0] == 0 else x.mean(0)"), Dim("rows"), [0]),
        (written("x.std(0) if x.shape[0] > 1 else x.sum(0)"), Dim.AUTO, [0, 1]),
        (written("x + 1 if x.shape[0] // 2 > 1 else x"), Dim.AUTO, [0, 1, 2, 3]),
        (written("x + 1 if x.shape[0] * 0.5 > 1.2 else x"), Dim.AUTO, [0, 1, 2]),
        (written("x.sum(0) if x.shape[0] else x.new_ones(3)"), Dim("rows", min=1), [0]),
        (written("x + x.squeeze().ndim"), Dim.AUTO, [0, 1]),
        (written("x.squeeze()"), Dim("rows"), [1]),
        (written("x[1:].mean(1) * 2 + x.sum()"), Dim.AUTO, []),
    ],
)
def test_a_program_that_was_exported_elsewhere(tmp_path, module, size, refused):
    sizes = torch.export.ShapesCollection()
    sizes[example := rows(4)] = {0: size}
    exported = torch.export.export(module, (example,), dynamic_shapes=sizes)
    torch.export.save(exported, tmp_path / "m.pt2")
    for source in (exported, tmp_path / "m.pt2"):
        found = served(st.compile(source, target="reference", cache=False), module)
        assert found == [n for n in (0, 1, 2, 3, 7) if n not in refused]


def test_a_guard_that_no_call_can_check_is_refused():
    module = written("x + 1")
    exported = torch.export.export(module, (rows(4),), dynamic_shapes=[({0: Dim.AUTO},)])
    exported._guards_code = ["math.log2(L['args'][0].size()[0]) > 1.5"]
    with pytest.raises(st.ModelError, match=r"log2.*cannot check"):
        st.compile(exported, target="reference")


@pytest.mark.slow
@pytest.mark.parametrize("text", [*BRANCHES, "x.squeeze()"])
def test_torch_compile_takes_each_side(text):
    torch.compiler.reset()
    module = written(text)
    fast = torch.compile(module, backend="saturant", dynamic=True, options={"target": "reference"})
    assert served(fast, module, (4, 0, 1, 2)) == [4, 0, 1, 2]


@pytest.mark.parametrize("text", ["x.squeeze(0)", "x.sum(1).squeeze()", "x[x > 0.9].squeeze()"])
def test_a_squeezed_axis_of_an_output_is_not_kept(text):
    module = written(text)
    assert served(compiled(module), module, (1, 7)) == [7]


def test_a_slice_of_one_row_is_squeezed():
    module = written("x[-1:].squeeze(0) + x[:1].squeeze()")
    assert served(compiled(module), module) == [1, 2, 3, 7]


def test_chunks_are_as_many_as_pytorchs():
    module = written("x.chunk(2)")
    assert served(compiled(module, dynamic_shapes=[({0: Dim.AUTO},)]), module, (1, 2, 7)) == [2, 7]
