"""Seeded programs of arithmetic on sizes, called at several sizes, against eager PyTorch."""

import math
import random

import pytest

from tests.frontends.torch.checking import assert_same, torch

pytestmark = pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")

#: Each takes x of rank 4 to another, and may use the second argument y. `a` and `b` are 1 to 3,
#: `k` is 2 to 5, `d` is the axis 2 or 3, `s` slices that axis, and `f` is a scale.
STEPS = """
x[{s}::{k}]
x[{s}{a}::{b}]
x[{s}-{k}:]
x[{s}:-{a}]
x[{s}:{k} * 3]
x[{s}x.shape[{d}] // {k}:]
x[{s}:x.shape[{d}] // {k} + 1]
x[{s}:math.ceil(x.shape[{d}] / {k})]
x[{s}:int(x.shape[{d}] * {f})]
x[{s}:round(x.shape[{d}] ** 0.5)]
x[{s}x.shape[{d}] % {k}:]
x[{s}:min(x.shape[{d}], y.shape[0])]
x / (1 + x[{s}-1:].abs())
x - x[{s}:1]
x * x[{s}::{k} * 4].amax({d}, keepdim=True)
x + x[{s}::16]
x[{s}{a}:] - x[{s}:-{a}]
x[{s}::2][{s}:x.shape[{d}] // 2] * x[{s}1::2]
x + x.select({d}, -{a}).unsqueeze({d})
x + x.select({d}, x.shape[{d}] // 2).unsqueeze({d})
x.narrow({d}, {a}, x.shape[{d}] // 2)
x.chunk({k}, {d})[-1]
x.split({k} * 2, {d})[-1]
x.transpose(2, 3)
x.flip({d})
x.roll(x.shape[{d}] // {k}, {d})
x.flatten(2).unsqueeze({d})[..., :50, :50]
x.reshape(x.shape[0], 2, x.shape[3], -1)
x[..., :x.shape[3] // {k} * {k}].reshape(x.shape[0], 2, -1, {k})
x[..., :x.shape[3] // 4 * 4].unflatten(3, (-1, 4)).sum(4)
x.unfold({d}, {k}, {a}).sum(4)
x.repeat(1, 1, {a}, 1)
x.repeat_interleave({a}, {d})
x[{s}:1].expand_as(x) + x
x[..., :1] * y[::{k}]
x[..., :1] + y[:y.shape[0] // 4 * 4].view(-1, 4).sum(1)
x[..., :4].sum(2, keepdim=True) * y[:y.shape[0] // 4 * 4].view(-1, 4)
x + torch.arange(x.shape[3]) / x.shape[2]
x * math.sqrt(x.shape[{d}]) / sum(x.shape)
x.tril({a})
torch.cat([x, x[{s}::{k}]], {d})
torch.cat([x[{s}{k}:], x[{s}:{a}], x[{s}-1:]], {d})
torch.cat([x, x.new_ones(*x.shape[:3], y.shape[0] // {k})], 3)
torch.stack([x, -x], 4).flatten(3)
torch.slice_scatter(x, x[{s}::{k}] * 2, {d}, step={k})
F.pad(x, ({a}, {b}, 0, {a}))
F.pad(x, (0, -x.shape[3] % {k}, -x.shape[2] % {k}, 0))
F.pad(x, (-1, {a}, {b}, -1), value=1.5)
F.pad(x, (1, {a}, 0, 1), mode="reflect")
F.pad(x, ({a}, 0, {b}, 1), mode="replicate")
F.pad(x, (1, 1, {a}, 0), mode="circular")
F.conv2d(x, w[..., :{a}, :{b}], stride={b}, padding={a} // 2)
F.conv2d(x, w, stride=({a}, {k}), padding=2, dilation=(1, 2))
F.conv1d(x.flatten(2), w[:, :, 0], stride={k}).unsqueeze(2)
F.conv_transpose2d(x, w, stride=2, padding=1, output_padding={a} % 2)
F.max_pool2d(x, 3, {a}, 1)
F.max_pool2d(x, 2, {b}, ceil_mode=True)
F.avg_pool2d(x, {a}, {b})
F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad={a} > 1)
F.adaptive_avg_pool2d(x, ({a}, {k}))
F.interpolate(x, scale_factor={f})
F.interpolate(x, scale_factor={f}, mode="bilinear")
F.interpolate(x, scale_factor={f}, mode="bilinear", recompute_scale_factor=True)
F.interpolate(x, (x.shape[2] // 2 + 1, y.shape[0]), mode="bilinear", align_corners=True)
x + F.interpolate(F.max_pool2d(x, 2), x.shape[2:])
""".strip().splitlines()


def draw(seed):
    """A program as text. Seeds take the steps in turn for their last, so a few cover them all."""
    rng, lines = random.Random(seed), ["def program(x, y, w):"]
    for step in (*rng.sample(STEPS, rng.randint(1, 3)), STEPS[seed % len(STEPS)]):
        a, b, k, d = rng.randint(1, 3), rng.randint(1, 3), rng.randint(2, 5), rng.randint(2, 3)
        f = rng.choice([0.5, 0.7, 1.5, 2])
        lines.append(f"    x = {step.format(a=a, b=b, k=k, d=d, f=f, s=':, ' * d)}")
    return "\n".join([*lines, "    return x * 2"])


def check_program(seed, dynamic, target):
    text, scope = draw(seed), {"torch": torch, "F": torch.nn.functional, "math": math}
    print(text)
    exec(text, scope)
    torch.compiler.reset()
    options = {"target": target, "threads": 1, "cache": False}
    fast = torch.compile(scope["program"], backend="saturant", dynamic=dynamic, options=options)
    rng, compared = random.Random(seed), 0
    torch.manual_seed(seed)
    for most in (16, 40, 8, 24) * 3:
        height, width, length = (rng.randint(most // 4, most) for _ in range(3))
        args = torch.randn(3, 2, height, width), torch.randn(length), torch.randn(2, 2, 3, 3)
        try:
            expected = scope["program"](*args)
        except (RuntimeError, IndexError):
            continue
        actual = fast(*args)
        assert_same(actual, expected, 1e-3)
        if (compared := compared + 1) == 4:
            break


def test_a_program_of_sizes():
    check_program(12, True, "reference")


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_programs_of_sizes(seed, dynamic):
    check_program(seed, dynamic, "reference" if seed % 4 else "cpu")
