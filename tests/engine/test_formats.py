"""The command `encoding`, and what `saturant check` makes of one."""

import re
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

import saturant as st
from saturant.driver.formats import Formats
from saturant.engine.language.rulebook import builtin_rules
from saturant.tools.check.formats import check_format

ROOT = Path(__file__).parents[2]
FROM_MANUAL = (ROOT / "docs" / "formats.md").read_text("utf-8").split("```lisp")[1].split("```")[0]
MINE = """(encoding mine :block 32 :storage ((d "f16" 1) (qs "u8" 16))
  :decode (scaled d (less-zero 8 (unpack-bits 4 16 qs)))
  :encode ((d (Cast "f16" (Div (signed-peak w) -8)))
           (qs (pack-bits 4 16 (Add (nearest-whole -8 7 (unscaled d w)) 8)))))"""
CODES = "(less-zero 8 (unpack-bits 4 16 qs))"
IQ4_NL = """
(encoding iq4_nl :block 32 :storage ((d "f16" 1) (qs "u8" 16))
  :tables ((levels "i8" -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113))
  :decode (scaled d (Gather 0 levels (unpack-bits 4 16 qs))))"""


def changed(old, new):
    assert old in MINE
    return builtin_rules().extended({"mine.egg": MINE.replace(old, new, 1)}).formats["mine"]


@pytest.mark.parametrize("name", ["q4_1", "iq4_nl"])
def test_a_user_declares_another_of_gguf(name):
    format = Formats({"manual.egg": FROM_MANUAL, "more.egg": IQ4_NL})[name]
    data = np.random.default_rng(0).integers(256, size=(9, format.layout.itemsize), dtype=np.uint8)
    data[:, [1, 3]] &= 0xBF  # The scales are then finite.
    expected = quants.dequantize(data, GGMLQuantizationType[name.upper()])
    assert np.array_equal(format.decode(format.split(data)), expected)


def test_a_declaration_hides_a_built_in_one_and_may_call_any_operation():
    text = """(encoding q4_0 :block 2 :storage ((x "i16" 2)) :decode (halved x))
              (operation (halved x) (Mul (Cast "f32" x) 0.5))"""
    format = Formats({"mine.egg": text})["q4_0"]
    assert format.decode(format.split(np.uint8([3, 0, 0, 255]))).tolist() == [[1.5, -128]]


@pytest.mark.parametrize(
    ("old", "new", "place", "problem"),
    [
        ("mine :block", ":block", "1:1", "expected (encoding name"),
        ("mine", "Mine", "1:11", "small letters"),
        ("mine", "int8", "1:11", "is a precision already"),
        ("mine", "expand-relu", "1:11", "is the name of a rule"),
        (MINE, MINE + MINE, "4:89", "already declared, at mine.egg:1"),
        (":block 32", "", "1:1", ":block is missing"),
        (":block 32", ":blocks 32", "1:16", "did you mean ':block'"),
        (":block 32", ":block 0", "1:23", "from 1 to 65,536"),
        (
            ":block 32",
            ":block 16",
            "2:11",
            "gives f32[blocks, 32], and has to give f32[blocks, 16]",
        ),
        ('((d "f16" 1) (qs "u8" 16))', '(d "f16" 1)', "1:36", 'expected (name "dtype" count)'),
        ('"f16" 1', "f16 1", "1:39", "a dtype in quotes"),
        ('"f16" 1', '"f8" 1', "1:39", "unknown dtype"),
        ('"f16" 1', '"bool" 1', "1:39", "no stored form"),
        ('"f16" 1', '"f16" 1.5', "1:45", "a number of elements"),
        ('(d "f16"', '(qs "f16"', "1:50", "'qs' is in use"),
        ('(d "f16"', '(w "f16"', "1:37", "stands for the weights"),
        (":decode", ':tables ((t "u8" 1 256)) :decode', "2:22", "u8 cannot hold 256"),
        (":decode", ':tables ((t "f16" 1e9)) :decode', "2:21", "f16 cannot hold 1e9"),
        (":decode", ':tables ((t "u8")) :decode', "2:13", "from 1 to 65,536 numbers"),
        ("16 qs", "16 qz", "2:52", "unbound variable 'qz'"),
        ("16 qs", "16 w", "2:52", "unbound variable 'w'"),
        ("(scaled", "(scale", "2:12", "unknown name 'scale'"),
        ("(scaled d", "(Mul d", "2:11", "ill-typed Mul of f16[blocks, 1], i8[blocks, 32]"),
        ("unpack-bits 4", "unpack-bits 3", "2:34", "has no value"),
        ("4 16 qs", "4 5 qs", "2:34", "has no value"),
        (CODES, "(Reshape (dims (dim qs 0) 32) qs)", "2:21", "another element count"),
        (CODES, "(ReduceSum (axes 0) qs)", "2:21", "blocks have to stay apart"),
        (CODES, "(Broadcast (dims (dim d 0) 9999999) d)", "2:21", "at most 1,048,576 elements"),
        (CODES, "(Buffer qs)", "2:21", "expected a tensor"),
        (CODES, "(Concat 1 qs ...)", "2:31", "cannot repeat"),
        ('(Cast "f16"', '(Cast "f32"', "3:15", "has to give f16[blocks, 1]"),
        ("(qs (pack", "(codes (pack", "3:11", "gives the field 'qs' no value"),
        ("(qs (pack", "(d (pack", "4:13", "'d' is in use"),
    ],
)
def test_a_mistake_is_located(old, new, place, problem):
    with pytest.raises(st.RuleError, match=f"^mine.egg:{place}: .*{re.escape(problem)}"):
        changed(old, new)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (CODES, f'(Div 1 (Cast "f32" {CODES}))', "is decoded as"),
        (
            f":decode (scaled d {CODES})",
            ':tables ((t "u8" 1 2)) :decode (scaled d (Gather 0 t (unpack-bits 4 16 qs)))',
            "index 15 is out of range",
        ),
        ("16 qs", "16 (Slice 0 (- (dim qs 0) 1) -1 (dim qs 0) qs)", "depend on the other blocks"),
        (f"(scaled d {CODES})", f"(Add (scaled d {CODES}) 1e-9)", "a block of zeros"),
        (
            "(pack-bits 4 16",
            "(pack-bits 4 1",
            "normal weights come back with a relative error of 1.4",
        ),
        ("less-zero 8", "less-zero 7", "when they are encoded again"),
        ("(signed-peak w)", "(ReduceMax (axes 1) w)", "weights"),
    ],
)
def test_check_finds_a_wrong_encoding(old, new, fault):
    verdict = check_format(changed(old, new), 4, 0)
    assert verdict.status == "failed" and fault in verdict.detail


@pytest.mark.slow
def test_the_example_and_the_manuals_encoding_pass_check(tmp_path):
    (tmp_path / "manual.egg").write_text(FROM_MANUAL)
    verdicts = st.testing.check_rules([ROOT / "examples" / "nf4.egg", tmp_path / "manual.egg"], 10)
    assert [x.rule.name for x in verdicts] == ["nf4", "q4_1"]
