"""Small models that have more than one good plan."""

import numpy as np

from tests.api.models import normal, parse

X = normal(512, 256)
BUFFER = X.nbytes


def shared():
    """Two outputs need `cheap` and `dear`."""
    return parse("""
        shared (float[512, 256] x) => (float[512, 256] y, float[512, 256] z) {
            cheap = Abs (x)
            wave = Sin (x)
            dear = Exp (wave)
            y = Mul (cheap, dear)
            z = Sub (cheap, dear)
        }""")


def assert_computes_shared(program):
    cheap, dear = np.abs(X), np.exp(np.sin(X))
    np.testing.assert_allclose(program(X), (cheap * dear, cheap - dear), rtol=1e-5, atol=1e-5)


def products():
    text = """
        products (float[n, 64] a, float[64, 64] b, float[64, 64] c) => (float[n, 64] y) {
            p = MatMul (a, b)
            q = MatMul (a, c)
            s = Add (p, q)
            e = Tanh (s)
            y = MatMul (e, w)
        }"""
    return parse(text, w=normal(64, 64))
