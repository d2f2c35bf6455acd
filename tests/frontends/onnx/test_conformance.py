"""The node tests that ship with `onnx`: each has the verdict that `verdicts/` lists."""

import pytest

from tests.frontends.onnx.conformance import LISTS, cases, is_numeric, judge, reasons, recorded

PIECES = 16
HINT = "if a change is meant, run `python -m tests.frontends.onnx.conformance`"


def surprises(chosen, target, expected):
    """A line for each case with another verdict than expected. An unlisted one may have either."""
    lines = []
    for case in chosen:
        verdict, cause = judge(case, target)
        if verdict not in LISTS or verdict != expected.get(case.name, verdict):
            lines.append(f"{case.name}: {expected.get(case.name, 'new')} -> {verdict} {cause}")
    return lines


def check(chosen, target):
    expected = recorded()
    assert any(expected.get(case.name) == "passed" for case in chosen)
    if lines := surprises(chosen, target, expected):
        pytest.fail("\n".join([*lines, HINT]), pytrace=False)


def test_every_operator_on_the_reference():
    """Cases that write out an operator's function repeat those of the operator."""
    check([case for case in cases() if "_expanded" not in case.name], "reference")


def test_a_sample_on_the_cpu():
    check(cases()[::151], "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("piece", range(PIECES))
def test_all_on_the_cpu(piece):
    check(cases()[piece::PIECES], "cpu")


def test_a_changed_verdict_is_named_and_an_unlisted_case_is_not():
    chosen = [case for case in cases() if case.name in ("test_abs", "test_string_concat")]
    assert not surprises(chosen, "reference", {})
    wrong = {"test_abs": "refused", "test_string_concat": "passed"}
    first, second = surprises(chosen, "reference", wrong)
    assert first.startswith("test_abs: refused -> passed")
    assert second.startswith("test_string_concat: passed -> refused unsupported operators")


def test_each_numeric_case_passes_or_has_a_reason():
    verdicts, known = recorded(), {case.name: case for case in cases()}
    others = {x for x in known if is_numeric(known[x]) and verdicts.get(x, "passed") != "passed"}
    assert others == {name for name, reason in reasons().items() if reason and name in known}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("test_ai_onnx_ml_binarizer", "ai.onnx.ml is out of scope"),
        ("test_string_concat", "strings are out of scope"),
        ("test_equal_string", "strings are out of scope"),
    ],
)
def test_a_refusal_says_what_is_out_of_scope(name, cause):
    assert cause in judge(next(case for case in cases() if case.name == name), "reference")[1]
