"""A `.pt2` file is read without running its code. The code here would only make a marker file."""

import collections
import dataclasses
import enum
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import saturant as st
from saturant.cli.app import app
from tests.frontends.torch.checking import Function, assert_same, needed, torch

nn, Dim, pytree = torch.nn, torch.export.Dim, needed("torch.utils._pytree")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = torch.arange(6.0).view(3, 2)
MODEL, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Network(nn.Module):
    """It has every part of a file, and an operator for which PyTorch traces it again."""

    def __init__(self):
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.tensor([2.0, 3])), torch.tensor([1.0, 5])

    def forward(self, x, *, label):
        return {"y": torch.hstack([x * self.scale + self.shift, x])}


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def members():
    sizes = {"x": {0: Dim.AUTO}, "label": None}
    exported = torch.export.export(Network(), (X,), {"label": "a"}, dynamic_shapes=sizes)
    torch.export.save(exported, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


class File:
    """A copy of the ordinary file, to be changed."""

    def __init__(self, members, folder):
        self.members, self.folder, self.marker = dict(members), folder, folder / "marker"
        self.code = f"__import__('pathlib').Path({str(self.marker)!r}).touch()"
        self.pickle = saved(Marker(self.marker))

    def replace(self, old, new, member=MODEL):
        """Text within the strings of a JSON member."""
        old, new = (json.dumps(text)[1:-1].encode() for text in (old, new))
        assert old in self.members[member]
        self.members[member] = self.members[member].replace(old, new)

    def edit(self, change, member=MODEL):
        change(record := json.loads(self.members[member]))
        self.members[member] = json.dumps(record).encode()

    def result(self, container):
        """Have the result be this container, which may name a module that makes the marker."""
        (self.folder / "makes_marker.py").write_text(self.code)
        leaf = {"type": None, "context": None, "children_spec": []}
        text = json.dumps([1, {**container, "children_spec": [leaf]}])
        self.edit(lambda x: signature(x).update(out_spec=text))

    def write(self):
        with zipfile.ZipFile(self.folder / "m.pt2", "w") as archive:
            for name, data in self.members.items():
                archive.writestr(f"m/{name}", data)
        return self.folder / "m.pt2"


@pytest.fixture
def file(members, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield (made := File(members, tmp_path))
    assert not made.marker.exists()


def signature(record):
    return record["graph_module"]["module_call_graph"][0]["signature"]


def nodes(record):
    return record["graph_module"]["graph"]["nodes"]


def pickled(file, member, folder, path, data):
    changes = {"use_pickle": True, "path_name": path}
    file.edit(lambda x: next(iter(x["config"].values())).update(changes), member)
    file.members[f"data/{folder}/{path}"] = data


def test_no_route_reads_the_sample_inputs(file):
    file.members["data/sample_inputs/model.pt"] = file.pickle
    path = file.write()
    result = st.compile(path, target="reference")(X, label="a")
    assert_same(result, {"y": Network()(X, label="a")["y"].detach()})
    st.saturate(path)
    assert CliRunner().invoke(app, ["plan", str(path)]).exit_code == 0
    assert not file.marker.exists()
    torch.load(io.BytesIO(file.pickle), weights_only=False)
    file.marker.unlink()  # It is there, so the pickle does what the tests suppose.


ENUM = [{"__enum__": True, "fqn": "makes_marker:Kind", "name": "a"}]
FACTORY = {"default_factory_module": "makes_marker", "default_factory_name": "f"}
HARMLESS = {
    "another program": lambda f: f.members.update(
        {"models/other.json": f.members[MODEL], "data/sample_inputs/other.pt": f.pickle}
    ),
    "machine code": lambda f: f.members.update({"data/aotinductor/model/model.so": b"none"}),
    "an enum": lambda f: f.result({"type": "builtins.dict", "context": json.dumps(ENUM)}),
    "a default": lambda f: f.result(
        {"type": "collections.defaultdict", "context": {**FACTORY, "dict_context": ["y"]}}
    ),
    "a guard on strides": lambda f: f.edit(
        lambda x: x.update(guards_code=[f"{f.code} or 1 .stride()"])
    ),
    "older weights": lambda f: f.members.update(
        {"data/weights/model.pt": saved(Network().state_dict(keep_vars=True))}
    ),
}


@pytest.mark.parametrize("part", HARMLESS)
def test_code_that_the_program_does_not_need_is_passed_over(file, part):
    HARMLESS[part](file)
    (result,) = pytree.tree_leaves(st.compile(file.write(), target="reference")(X, label="a"))
    assert_same(result, Network()(X, label="a")["y"].detach())


def call(target, *inputs):
    arguments = [{"name": name, "arg": arg, "kind": 1} for name, arg in inputs]
    node = {"target": target, "inputs": arguments, "outputs": [], "metadata": {}}
    return lambda record: nodes(record).append(node)


REFUSED = {
    "a weight": lambda f: pickled(f, WEIGHTS, "weights", "weight_0", f.pickle),
    "a constant": lambda f: pickled(f, CONSTANTS, "constants", "tensor_0", f.pickle),
    "an object": lambda f: pickled(
        f, CONSTANTS, "constants", "opaque_obj_0", pickle.dumps(Marker(f.marker), 2)
    ),
    "older weights": lambda f: f.members.update({"data/weights/model.pt": f.pickle}),
    "older constants": lambda f: f.members.update({"data/constants/model.pt": f.pickle}),
    "a formula": lambda f: f.replace("Symbol(", f"{f.code} or Symbol("),
    "text in a formula": lambda f: f.replace("integer=True)", f"integer=True) + Abs({f.code!r})"),
    "a guard": lambda f: f.edit(lambda x: x.update(guards_code=[f"{f.code} is None"])),
    "an input's name": lambda f: f.replace("p_scale", f"p_scale={f.code}"),
    "a parameter's name": lambda f: f.edit(
        lambda x: signature(x).update(forward_arg_names=["x", f"label={f.code}"])
    ),
    "a keyword": lambda f: f.replace('\\"label\\"', f"\\\"a': {f.code}, 'b\\\""),
    "a tensor's path": lambda f: f.replace("shift", f'shift" + str({f.code}) + "', CONSTANTS),
    "a function": lambda f: f.edit(call("torch.os.mkdir", ("", {"as_string": str(f.marker)}))),
    "an operator on files": lambda f: f.edit(
        call("torch.ops.aten.from_file.default", ("filename", {"as_string": str(f.marker)}))
    ),
    "TorchScript's save": lambda f: f.edit(
        call("torch.ops.aten.save.default", ("filename", {"as_string": str(f.marker)}))
    ),
}


@pytest.mark.parametrize("part", REFUSED)
def test_code_in_the_program_is_refused(file, part):
    REFUSED[part](file)
    with pytest.raises(st.ModelError, match=r"cannot read '.*m\.pt2'|cannot check"):
        st.compile(file.write(), target="reference")


def test_the_oldest_layout_is_not_read_beside_the_newest(file):
    with zipfile.ZipFile(file.folder / "old.pt2", "w") as archive:
        archive.writestr("version", "8.0")
        archive.writestr("serialized_exported_program.json", file.members[MODEL])
        archive.writestr("m/models/model.json", file.members[MODEL])
        for name in ("state_dict", "constants", "example_inputs"):
            archive.writestr(f"serialized_{name}.pt", file.pickle)
    with pytest.raises(st.ModelError, match="not a program"):
        st.compile(file.folder / "old.pt2")


Span = collections.namedtuple("Span", "low high")
Kind = enum.Enum("Kind", "near far", module="kinds")


@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    span: Span


class Bag:
    def __init__(self, items):
        self.items = items


class Nested(nn.Module):
    def forward(self, batch, bag, table):
        total = torch.hstack([batch.ids, batch.span.low]) + bag.items.sum() + table["a"][0].sum()
        return Batch(total if bag.items.shape[0] > 2 else -total, Span(total, batch.span.high))


def test_registered_classes_are_kept_and_others_get_stand_ins(tmp_path):
    pytree._register_namedtuple(Span, serialized_type_name="tests.Span")
    torch.export.register_dataclass(Batch, serialized_type_name="tests.Batch")
    pytree.register_pytree_node(
        Bag,
        lambda x: ([x.items], None),
        lambda parts, _: Bag(*parts),
        serialized_type_name="tests.Bag",
        flatten_with_keys_fn=lambda x: ([(pytree.GetAttrKey("items"), x.items)], None),
    )
    args = Batch(X + 1, Span(X + 2, X + 3)), Bag(X + 4), {"a": [X + 5]}
    sizes = torch.export.ShapesCollection()
    sizes[args[1].items] = {0: Dim.AUTO}
    torch.export.save(torch.export.export(Nested(), args, dynamic_shapes=sizes), tmp_path / "m.pt2")
    known = st.compile(tmp_path / "m.pt2", target="reference")
    result, expected = known(*args), Nested()(*args)
    assert (type(result), type(result.span)) == (Batch, Span)
    feeds = dict(zip((x.name for x in known.inputs), pytree.tree_leaves(args), strict=True))
    for kind in (Span, Batch, Bag):
        pytree._deregister_pytree_node(kind)
    unknown = st.compile(tmp_path / "m.pt2", target="reference")
    assert unknown.inputs == known.inputs
    assert_same(unknown(**feeds).span.low, expected.span.low)
    with pytest.raises(st.InputError, match="guard"):
        unknown(**{**feeds, "bag_items": X[:2]})


def test_an_enum_that_is_imported_stays_a_key(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kinds", module := type(sys)("kinds"))
    module.Kind = Kind
    exported = torch.export.export(Function(lambda x: {Kind.far: x + 1}), (X,))
    torch.export.save(exported, tmp_path / "m.pt2")
    assert_same(st.compile(tmp_path / "m.pt2", target="reference")(X), {Kind.far: X + 1})


@pytest.mark.slow
def test_branches_and_sizes_of_every_kind_are_read(tmp_path):
    def function(x):
        with torch.no_grad():
            kept = x[x > 0] * x.sum().item()
        grown = nn.functional.interpolate(x.t()[None], scale_factor=1.5) * x.shape[0] ** 0.5
        return torch.cond(x.sum() > 20, lambda: x + 1, lambda: x * 2), kept, grown, x[::2]

    module = Function(function)
    exported = torch.export.export(module, (X.repeat(2, 1),), dynamic_shapes=[({0: Dim.AUTO},)])
    torch.export.save(exported, tmp_path / "m.pt2")
    program = st.compile(tmp_path / "m.pt2", target="reference")
    for x in (X, X.repeat(3, 1)):
        assert_same(program(x), module(x))
