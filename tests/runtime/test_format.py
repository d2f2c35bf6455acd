import json
import math
import subprocess
import sys
from hashlib import sha256

import numpy as np
import pytest

from saturant.frontends.onnx import load
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.sizes.expr import symbol
from saturant.runtime.formats import codec, container, digests
from tests.api import models


def test_a_graph_survives_json():
    graph = load(models.embedding())
    parts = graph.nodes, graph.inputs, graph.checks, {"é\ud800": (math.inf, None, frozenset({1}))}
    assert codec.decode(json.loads(json.dumps(codec.encode(parts)))) == parts


def test_a_digest_follows_value_and_not_identity():
    used, fresh = symbol("n") * 2, symbol("n") * 2
    assert used.key
    assert codec.digest(used, used) == codec.digest(used, fresh)
    nans = [Scalar(DType.f32, bits) for bits in (0x7FC00000, 0x7FC00001)]
    distinct = [1, 1.0, True, "1", (1,), ((1,), (True,)), ((1,), (1,)), 0.0, -0.0, used, *nans]
    assert len(set(map(codec.digest, distinct))) == len(distinct)


@pytest.mark.parametrize(
    "table",
    [
        [],
        [["tuple", [3]]],
        [["subprocess:Popen", "true"]],
        [["builder.Builder"]],
        [["graph.Port", "one field"]],
        [["absent.Thing"]],
    ],
)
def test_only_plain_data_is_decoded(table):
    with pytest.raises(ValueError):
        codec.decode(table)


@pytest.mark.parametrize("size", [0, 1, 999, 1000, 4321])
def test_a_file_and_its_bytes_have_one_digest(size, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(digests, "_PIECE_BYTES", 300)
    data = np.random.default_rng(0).bytes(size)
    (tmp_path / "data").write_bytes(data)
    assert digests.of_file(tmp_path / "data") == digests.of_bytes(memoryview(data))
    assert digests.of_file(tmp_path / "data") != digests.of_bytes(memoryview(data + b"\0"))
    assert digests.of_file(tmp_path) is None


def test_chunks_are_hashed_in_a_forked_child_and_at_exit():
    script = """
import atexit, os
from saturant.runtime.formats import digests
def show():
    print(digests.of_bytes(memoryview(bytes(range(251)) * 40_000)), flush=True)
show()
if not os.fork():
    show()
    os._exit(0)
os.wait()
atexit.register(show)
"""
    data = bytes(range(251)) * 40_000
    parts = (sha256(data[at : at + (4 << 20)]).digest() for at in range(0, len(data), 4 << 20))
    shown = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert shown.split() == [sha256(b"".join(parts)).hexdigest()] * 3


def test_every_flipped_byte_and_every_wrong_length_is_noticed(tmp_path):
    def read(data, name="name"):
        (tmp_path / "file").write_bytes(data)
        with open(tmp_path / "file", "rb") as file:
            reader = container.ContainerReader(file, name)
            return reader.record, [reader.read(n) for n in range(len(reader.sizes))]

    sections = [b"weights", b"", b"code"]
    whole = b"".join(container.pieces("name", (1, "two"), list(map(memoryview, sections))))
    assert read(whole) == ((1, "two"), sections)
    assert whole.index(b"weights") % 64 == 0
    flipped = [whole[:i] + bytes([whole[i] ^ 0x80]) + whole[i + 1 :] for i in range(len(whole))]
    for data in (*flipped, *(whole[:i] for i in range(len(whole))), whole + b" "):
        with pytest.raises(container.Unreadable):
            read(data)
    with pytest.raises(container.Unreadable, match="something else"):
        read(whole, "other")
