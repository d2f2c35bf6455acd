"""Depthwise convolutions, whose filters stay in registers where they are wide and small."""

import numpy as np
import pytest

import saturant as st
from tests.api.models import normal, parse


@pytest.mark.parametrize(("channels", "side", "stride"), [(200, 3, 1), (147, 2, 2), (144, 5, 1)])
def test_each_channel_has_its_own_filter(channels, side, stride):
    text = f"""g (float[n, 4, 7, w] x) => (float[n, 5, rows, columns] y) {{
        a = Conv (x, expand)  b = Relu (a)
        c = Conv <group = {channels}, strides = [{stride}, {stride}]> (b, depthwise)
        d = Relu (c)  y = Conv (d, project)
    }}"""
    shapes = (channels, 4, 1, 1), (channels, 1, side, side), (5, channels, 1, 1)
    weights = zip(("expand", "depthwise", "project"), shapes, strict=True)
    model = parse(text, **{name: normal(*shape) / 4 for name, shape in weights})
    program = st.compile(model, normal(1, 4, 7, 16))
    for x in (normal(1, 4, 7, 16), normal(2, 4, 7, 5)):
        np.testing.assert_allclose(program(x), st.compile(model, target="reference")(x), atol=1e-4)
