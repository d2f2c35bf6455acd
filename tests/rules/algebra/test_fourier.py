"""Rules about the stages of a Fourier transform."""

from tests.rules.cases import table_test


def dft(length):
    return f'(DFT "forward" "half" {length} x:2x{length}x1)'


CASES = {
    "transform-by-table": [dft(40), dft(32)],
    "transform-in-small-stages": [dft(288), dft(20)],
}

test_rule = table_test("fourier", CASES)
