"""The published all-MiniLM-L6-v2 file, against onnxruntime with its optimisations off."""

import os
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

import saturant as st
from benchmarks.workloads.minilm import SIZES, VOCABULARY, download, sentences
from saturant.tools.bench.peers import open_onnxruntime


@pytest.fixture(scope="module")
def model():
    try:
        return download()
    except LocalEntryNotFoundError as error:
        if "CI" in os.environ:
            raise
        pytest.skip(f"MiniLM is not cached and cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def oracle(model):
    return open_onnxruntime(model, threads=1, optimise=False)


@pytest.fixture(scope="module")
def program(model):
    return st.compile(model)


def assert_agrees(actual, oracle, feeds):
    np.testing.assert_allclose(actual, oracle(feeds)[0], rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize(("batch", "length"), SIZES)
def test_one_compile_agrees_at_every_size(program, oracle, batch, length):
    feeds = sentences(batch, length)
    assert length == 1 or not feeds["attention_mask"].all()
    assert_agrees(program(**feeds), oracle, feeds)


def test_the_plan_is_fused_and_pooled(program):
    plan = program.plan.to_dict()
    assert plan["sizes"] == {"batch_size": 1, "sequence_length": 128}
    assert plan["limits"] == []
    assert plan["summary"]["kernels"] <= 80
    assert 0 < plan["summary"]["pool_bytes"] <= 1.1 * plan["summary"]["live_peak_bytes"]


def test_the_table_folds_the_layers_and_names_the_last_by_its_own_operations(program):
    table = str(program.plan).split("\n\n")[2].splitlines()
    assert len(table) < 80
    assert "layer.5" in table[-1]


def packed(plan):
    return [tensor for tensor in plan.tensors if tensor.role == "constant" and tensor.encoding]


def test_without_fusion_the_same_answers_take_more_kernels(model, program, oracle):
    unfused, feeds = st.compile(model, without=["fusion"]), sentences(3, 37)
    assert unfused.plan.summary.kernels > 2 * program.plan.summary.kernels
    assert_agrees(unfused(**feeds), oracle, feeds)


def test_without_encoding_the_same_answers_come_from_plain_weights(model, program, oracle):
    plain, feeds = st.compile(model, without=["encoding"]), sentences(3, 37)
    assert packed(program.plan)
    assert not packed(plain.plan)
    assert_agrees(plain(**feeds), oracle, feeds)


def test_the_command_line_runs_it(model, oracle, tmp_path):
    feeds = sentences(2, 19)
    np.savez(tmp_path / "in.npz", **feeds)
    arguments = ["run", model, "--input", "in.npz", "--output", "out.npz"]
    subprocess.run(
        [sys.executable, "-m", "saturant", *arguments], cwd=tmp_path, check=True, timeout=300
    )
    with np.load(tmp_path / "out.npz") as outputs:
        assert_agrees(outputs["last_hidden_state"], oracle, feeds)


def test_a_sentence_longer_than_the_table_of_positions_is_an_error(program):
    with pytest.raises(st.InputError, match=r"513|512"):
        program(**sentences(1, 513))


@pytest.mark.parametrize("token", [VOCABULARY, -VOCABULARY - 1, 2**40])
def test_a_bad_token_is_an_error_and_the_program_still_works(program, oracle, token):
    feeds = sentences(2, 9)
    bad = feeds["input_ids"].copy()
    bad[1, 3] = token
    with pytest.raises(st.InputError, match=r"word_embeddings.*out of range"):
        program(**feeds | {"input_ids": bad})
    assert_agrees(program(**feeds), oracle, feeds)
