"""Runs the node tests that ship with `onnx`, and judges them as its own runner does.

`python -m tests.frontends.onnx.conformance [TARGET [PATTERN]]` prints the tally, and brings the
lists in `verdicts/` up to date with the cases that it ran.
"""

import functools
import re
import sys
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node
from onnx.backend.test.runner import Runner

import saturant as st
from saturant import onnx_backend

VERDICTS = Path(__file__).with_name("verdicts")
REFUSAL = re.compile("(is|are) not supported|unsupported operators")

#: The passing cases are listed too, so that a case which a later `onnx` adds is in no list.
LISTS = {x: VERDICTS / f"{x}.txt" for x in ("passed", "excused", "refused")}

#: The cases that are excused from their own test, for reasons that `verdicts/reasons.toml` gives.
#: These are judged by other relative and absolute tolerances, and the random ones by their types.
NEAR = {"test_attention_4d_causal_fp16_expanded": (2**-9, 1e-7)}
NEAR |= dict.fromkeys(("test_dft_inverse", "test_dft_inverse_opset19"), (1e-3, 1e-6))
RANDOM = re.compile("test_bernoulli|test_training_dropout(?!_zero)")


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(node.collect_testcases(None), key=lambda case: case.name)


def is_numeric(case):
    """Whether every input and output is a tensor, and none of strings."""
    types = [value.type for value in (*case.model.graph.input, *case.model.graph.output)]
    strings = onnx.TensorProto.STRING
    return all(x.HasField("tensor_type") and x.tensor_type.elem_type != strings for x in types)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def recorded():
    """The committed verdict of each case."""
    return {name: verdict for verdict, path in LISTS.items() for name in path.read_text().split()}


def reasons():
    """Why a numeric case does not pass, by its name."""
    groups = tomllib.loads((VERDICTS / "reasons.toml").read_text())["group"]
    return {name: group["reason"] for group in groups for name in group["cases"]}


def judge(case, target):
    """A verdict and its cause. A wrong answer or a crash has the verdict "FAILED"."""
    rtol, atol = NEAR.get(case.name, (case.rtol, case.atol))
    try:
        prepared = onnx_backend.prepare(case.model, target=target, cache=False)
        for inputs, outputs in case.data_sets:
            actual, expected = (
                prepared.run(list(map(as_array, inputs))),
                list(map(as_array, outputs)),
            )
            if RANDOM.match(case.name):
                actual, expected = (list(map(np.zeros_like, x)) for x in (actual, expected))
            Runner.assert_similar_outputs(expected, actual, rtol, atol)
    except Exception as error:
        if isinstance(error, st.ModelError) and REFUSAL.search(str(error)):
            return "refused", str(error)
        return "FAILED", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "excused" if case.name in NEAR or RANDOM.match(case.name) else "passed", ""


def main(target="reference", pattern=""):
    tally, verdicts = Counter(), recorded()
    for case in (case for case in cases() if re.search(pattern, case.name)):
        verdict, cause = judge(case, target)
        if verdict in LISTS:
            verdicts[case.name] = verdict
        if verdict != "passed":
            print(verdict, case.name, cause[:400], flush=True)
        tally["numeric" if is_numeric(case) else "other", verdict] += 1
    for (kind, verdict), count in sorted(tally.items()):
        print(f"{kind}: {count} {verdict}")
    for verdict, path in LISTS.items():
        path.write_text("".join(f"{x}\n" for x in sorted(verdicts) if verdicts[x] == verdict))


if __name__ == "__main__":
    main(*sys.argv[1:])
