"""Small models that have more than one good plan."""

import numpy as np

from tests.api.models import normal, parse

X = normal(512, 256)
BUFFER = X.nbytes


def shared():
    """Two outputs need `cheap` and `dear`. They are upside down, and so share no kernel."""
    return parse(
        """
        shared (float[512, 256] x) => (float[512, 256] y, float[512, 256] z) {
            cheap = Abs (x)
            wave = Sin (x)
            dear = Exp (wave)
            product = Mul (cheap, dear)
            difference = Sub (cheap, dear)
            y = Slice (product, back, end, axis, back)
            z = Slice (difference, back, end, axis, back)
        }""",
        back=np.array([-1]),
        end=np.array([-513]),
        axis=np.array([0]),
    )


def assert_computes_shared(program):
    cheap, dear = np.abs(X[::-1]), np.exp(np.sin(X[::-1]))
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
