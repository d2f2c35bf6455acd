"""Small files, changed at random: each gives a result or an `st.Error`."""

import contextlib
import functools
import math
from collections import defaultdict

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given, note, settings
from hypothesis import strategies as some

import saturant as st
from saturant.frontends.onnx import load
from saturant.frontends.onnx.loader import CONVERTERS
from saturant.graph.sizes.expr import evaluate_shape
from tests.frontends.onnx import regions, test_functions
from tests.frontends.onnx.conformance import as_array, cases, is_numeric
from tests.frontends.onnx.test_quantised import network

INTEGERS = [
    0,
    1,
    2,
    3,
    5,
    7,
    9,
    10,
    16,
    22,
    -1,
    -2,
    -5,
    1000,
    2**31 - 1,
    2**40,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -1.0, 0.3, 1e30, math.inf, math.nan]
UNREAD = ("doc_string", "producer_name", "ir_version", "value_info")


@functools.cache
def seeds():
    """Some node tests for each operator, in which small inputs after the first are constants."""
    found = defaultdict(list)
    for case in filter(is_numeric, cases()):
        if len(case.model.graph.node) == 1:
            found[case.model.graph.node[0].op_type].append(case)
    models = [network(), *(case[0] for case in regions.CASES.values())]
    functions = test_functions.LEAK, test_functions.TWICE
    models.append(test_functions.with_functions("y = my.Twice<s = 2.0>(x)", *functions))
    for case in (case for group in found.values() for case in group[:: len(group) // 4 + 1]):
        models.append(built := onnx.ModelProto.FromString(case.model.SerializeToString()))
        for value, x in list(zip(built.graph.input, case.data_sets[0][0], strict=True))[1:]:
            if (array := as_array(x)).size <= 8:
                built.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    return [built.SerializeToString() for built in models]


def fields(message):
    """Each field that is set, at any depth, with the message that holds it."""
    for field, value in message.ListFields():
        is_list = not isinstance(value, str | bytes) and hasattr(value, "append")
        if field.name not in UNREAD:
            yield message, field, is_list
            if field.message_type and field.name != "output":
                for inner in value if is_list else [value]:
                    yield from fields(inner)


def replacement(random, field, old, words):
    if field.name == "op_type":
        return random.choice(sorted(CONVERTERS))
    if field.name == "raw_data" and len(old) % 8 == 0 and old:
        numbers = np.frombuffer(old, np.int64).copy()
        numbers[random.randrange(len(numbers))] = random.choice(INTEGERS)
        return numbers.tobytes()
    if isinstance(old, str):
        return random.choice(["", *words])
    if isinstance(old, bytes):
        return old[: random.randrange(len(old) + 1)] + random.choice([b"", b"\xff"])
    return random.choice(
        FLOATS if field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE) else INTEGERS
    )


def mutate(random, built):
    """Change, drop or repeat one field."""
    message, field, is_list = random.choice(list(fields(built)) or [(None, None, None)])
    if message is None:
        return
    words = [name for node in built.graph.node for name in (*node.input, *node.output)]
    value, action = getattr(message, field.name), random.random()
    at = random.randrange(len(value)) if is_list else None
    with contextlib.suppress(ValueError):  # A number may not fit its field.
        if is_list and (field.message_type or action < 0.3):
            value.append(value[at]) if random.random() < 0.5 else value.pop(at)
        elif is_list:
            value[at] = replacement(random, field, value[at], words)
        elif field.message_type or action < 0.1:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, replacement(random, field, value, words))


def exercise(path):
    """Load it, and run it unless that would take long."""
    graph = load(path)
    sizes = defaultdict(lambda: 2)
    shapes = [evaluate_shape(node.type.shape, sizes) for node in graph.nodes]
    loops = any(
        getattr(node.op, "task", None) and node.op.task.name == "Loop" for node in graph.nodes
    )
    if (
        not loops
        and not graph.counts
        and all(math.prod(max(n, 1) for n in s) < 1e5 for s in shapes)
    ):
        arrays = [
            np.ones(shapes[x.node], graph.nodes[x.node].type.dtype.numpy) for x in graph.inputs
        ]
        st.compile(graph, target="reference")(*arrays)


@settings(max_examples=5 * settings().max_examples)
@given(some.randoms(use_true_random=True), some.integers(1, 3), some.integers(0, 4))
def test_a_changed_file_gives_a_result_or_an_error(tmp_path_factory, random, changes, kind):
    data = bytearray(random.choice(seeds()))
    if kind:
        built = onnx.ModelProto.FromString(bytes(data))
        for _ in range(changes):
            mutate(random, built)
        data = built.SerializeToString()
    else:
        for _ in range(changes):
            data[random.randrange(len(data))] = random.choice([0, 1, 255, random.randrange(256)])
    note(bytes(data))
    (path := tmp_path_factory.getbasetemp() / "changed.onnx").write_bytes(data)
    with contextlib.suppress(st.Error):
        exercise(path)
