"""Resizing integers, and resizing by ratios that only a call can tell."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import TARGETS, graph, node, normal, octets, oracle
from tests.frontends.running import assert_same


def resized(x, sizes, target="reference", given="x - - sizes", **attributes):
    """Our result with every size symbolic, and the model."""
    weights = {"sizes": np.int64(sizes), "roi": np.float32([0.1, -0.2, 0.8, 0.9])}
    nodes = [node("Resize", given, **attributes)]
    model = graph(nodes, {"x": x}, weights, x=tuple("abcde"[: x.ndim]))
    return st.compile(model, target=target)(x), model


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "coordinates"),
    [
        ("u1", (2, 3, 9, 11), (2, 3), "half_pixel"),
        ("u1", (2, 9, 11, 3), (1, 2), "half_pixel"),
        ("i1", (2, 9, 11, 3), (1, 2), "align_corners"),
        ("i1", (9, 11), (0, 1), "asymmetric"),
        ("i4", (2, 9, 11, 3), (1, 2), "pytorch_half_pixel"),
        ("u1", (5, 9, 11), (0, 1, 2), "half_pixel"),
    ],
)
def test_linear_integers_are_those_of_onnxruntime(dtype, shape, axes, coordinates, target):
    x = octets(*shape).astype(dtype)
    x[..., :4, :] = 100  # Weights that add up to just under 1 make 99 of these.
    attributes = {"mode": "linear", "axes": axes, "coordinate_transformation_mode": coordinates}
    y, model = resized(x, (14, 7, 13)[: len(axes)], target, **attributes)
    assert_same(y, oracle(model).run(None, {"x": x})[0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["u1", "i4"])
def test_antialiased_integers_are_rounded_after_each_axis(dtype, mode, target):
    x = octets(1, 3, 29, 41).astype(dtype)
    y, model = resized(x, (13, 50), target, mode=mode, antialias=1, axes=(2, 3))
    gaps = abs(y.astype(int) - oracle(model).run(None, {"x": x})[0])
    assert y.dtype == x.dtype and gaps.max() <= 1 and gaps.mean() < 0.02


def test_cubic_integers_saturate():
    """onnxruntime has no such kernel."""
    x = (octets(6, 7) > 127).astype("u1") * 255
    y, floats = (resized(z, (11, 9), mode="cubic")[0] for z in (x, x.astype("f")))
    assert floats.min() < -1 and floats.max() > 256
    assert abs(y - floats.clip(0, 255)).max() < 0.501


def test_a_region_of_integers():
    x, attributes = octets(9, 11), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    y, model = resized(
        x, (5, 8), given="x roi - sizes", mode="linear", extrapolation_value=7.0, **attributes
    )
    assert (y[:, 0] == 7).all()
    assert abs(y.astype(int) - oracle(model).run(None, {"x": x})[0]).max() <= 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_one_program_blurs_images_of_any_size(mode, policy, target):
    settings = {"mode": mode, "antialias": 1, "keep_aspect_ratio_policy": policy, "axes": (2, 3)}
    nodes = [node("Resize", "x - - sizes", exclude_outside=1, **settings)]
    model = graph(nodes, {"x": normal(1, 2, 3, 3)}, {"sizes": [8, 10]}, x=(1, 2, "h", "w"))
    program, theirs = st.compile(model, target=target), oracle(model)
    for x in (normal(1, 2, 29, 13), normal(1, 2, 5, 37), normal(1, 2, 3, 4)):
        assert_same(program(x), theirs.run(None, {"x": x})[0], atol=2e-5)


def test_a_grid_of_integers_is_rounded_toward_zero():
    feeds = {"x": octets(1, 2, 5, 6).astype("i2") - 100, "grid": normal(1, 4, 3, 2) / 2}
    y, floats = (
        st.compile(graph([node("GridSample", "x grid")], given), target="reference")(**given)
        for given in (feeds, feeds | {"x": feeds["x"].astype("d")})
    )
    assert_same(y, floats.astype("i2"))
