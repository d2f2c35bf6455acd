"""Calls that need gradients, under `torch.compile(model, backend="saturant")`."""

import copy
import re
from functools import partial
from pathlib import Path

import pytest

import saturant as st
from tests.frontends.torch.checking import TARGETS, assert_same, needed, torch

nn, F = torch.nn, torch.nn.functional
checkpoint = needed("torch.utils.checkpoint").checkpoint
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(model, dynamic=None, target="reference", **options):
    options = {"target": target, "threads": 1, **options}
    return torch.compile(model, backend="saturant", dynamic=dynamic, options=options)


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def with_gradients(function, args):
    """The results, and for each argument the gradient of a fixed random mix of them."""
    results = function(*args)
    results = results if isinstance(results, list | tuple) else [results]
    random = torch.Generator().manual_seed(1)
    mixes = [torch.randn(y.shape, generator=random).to(y.dtype) for y in results]
    wanted = [x for x in args if x.requires_grad]
    return results, torch.autograd.grad(results, wanted, mixes, allow_unused=True)


def check(function, *calls, tolerance=1e-4, **options):
    fast = compiled(function, **options)
    for args in calls:
        assert_same(with_gradients(fast, args), with_gradients(function, args), tolerance)


def check_training(model, batches, loss=lambda y: y.square().mean(), **options):
    """Some steps of plain descent give the same gradients, parameters and buffers."""
    twin, states = copy.deepcopy(model), []
    for own, run in ((model, model), (twin, compiled(twin, **options))):
        optimiser = torch.optim.SGD(own.parameters(), 0.05)
        for x in batches:
            optimiser.zero_grad()
            loss(run(x)).backward()
            optimiser.step()
        states.append((own.state_dict(), [x.grad for x in own.parameters()]))
    assert_same(*states, 1e-4)


def saved_bytes(function, *args):
    """What a call saves for its backward pass, besides its arguments and parameters."""
    saved, given = {}, {x.data_ptr() for x in args}

    def note(x):
        if x.data_ptr() not in given and not isinstance(x, nn.Parameter):
            saved[x.data_ptr()] = x.nbytes
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        function(*args)
    return sum(saved.values())


def convolutional():
    first = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(4, 3, 2, bias=False), nn.BatchNorm2d(3), nn.AdaptiveMaxPool2d(1)
    return nn.Sequential(*first, *second)


@pytest.mark.parametrize("target", TARGETS)
def test_a_convolutional_network_trains_and_keeps_its_statistics(target):
    check_training(convolutional(), torch.randn(3, 4, 2, 6, 6), target=target)


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_sizes_may_change(target):
    shapes = (4, 2, 6, 6), (3, 2, 6, 6), (5, 2, 6, 6), (2, 2, 9, 7), (3, 2, 8, 11)
    check_training(convolutional(), list(map(torch.randn, shapes)), target=target)


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_transformer_trains_at_any_batch_and_length(target):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(11, 8, padding_idx=0), layer, nn.Linear(8, 5))
    batches = [torch.randint(11, shape) for shape in ((3, 4), (2, 7), (5, 6))]
    check_training(model, batches, target=target, dynamic=True)


def test_saved_tensors_outlive_later_calls_and_backward_passes():
    def function(x, w):
        return (x @ w).tanh().sin()

    def gradients(run):
        own = w.detach().requires_grad_()
        run(xs[0], own).sum().backward()
        losses = [run(x, own).sum() for x in xs]
        losses[0].backward(retain_graph=True)
        sum(losses).backward()
        return own.grad

    xs, w = [torch.randn(4096, 8) for _ in range(4)], torch.randn(8, 8) / 4
    actual, expected = gradients(compiled(function, target="cpu")), gradients(function)
    assert_same(actual / 4096, expected / 4096)


def test_the_caller_may_overwrite_what_autograd_would_not_save():
    def function(x, w, shift):
        y = x + shift
        return y, (y * 2) @ w

    def gradient(run):
        given = x.clone(), shift.clone()
        y, z = run(given[0], w, given[1])
        for tensor in (*given, y):
            tensor.zero_()
        return torch.autograd.grad(z.sum(), w)

    x, shift, (w,) = torch.randn(5, 4), torch.randn(4), leaves((4, 3))
    assert_same(gradient(compiled(function)), gradient(function))


@pytest.mark.parametrize("target", TARGETS)
def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask(target):
    fast = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)), target=target)
    x = torch.ones(100, 100, requires_grad=True)
    torch.manual_seed(3)
    (a, b), (c, _) = fast(x), fast(x)
    assert_same(a.unique().detach(), torch.tensor([0, 4 / 3]))
    for other in (b, c, a.T):
        assert ((a == 0) & (other == 0)).float().mean() == pytest.approx(1 / 16, abs=0.015)
    assert_same(torch.autograd.grad((a + 2 * b).sum(), x)[0], a + 2 * b)
    torch.manual_seed(3)
    with torch.no_grad():  # A checkpoint runs once without gradients, and once with them.
        assert_same(fast(x), (a, b))


@slow
def test_other_dropouts_and_checkpoints():
    def block(x):
        return F.dropout2d(F.dropout(x, 0.5), 0.5) + F.dropout(x, 1.0)

    fast = compiled(lambda x: checkpoint(block, x, use_reentrant=False))
    x = torch.ones(8, 8, 10, 10, requires_grad=True)
    y = fast(x)
    assert_same(torch.autograd.grad(y.sum(), x)[0], y)
    assert 16 < (y.sum((2, 3)) == 0).sum() < 48
    assert saved_bytes(fast, x) < 100
    pooled = partial(checkpoint, lambda x: F.max_pool2d(x.sin(), 2).exp(), use_reentrant=False)
    check(lambda x: pooled(x), leaves((2, 3, 4, 4)))


CONVOLUTIONS = [
    ((2, 4, 9, 8), (6, 2, 3, 2), {"stride": 2, "padding": 1, "groups": 2}),
    ((1, 3, 11, 10), (5, 3, 3, 3), {"stride": (3, 1), "dilation": (1, 2), "padding": (0, 3)}),
    ((3, 4, 6, 6), (8, 1, 3, 3), {"groups": 4, "padding": "same"}),
    ((2, 3, 8, 8), (4, 3, 1, 1), {"stride": 2}),
    ((2, 3, 17), (4, 3, 5), {"stride": 4, "padding": 2}),
    ((2, 2, 4, 5, 4), (3, 2, 2, 3, 1), {"stride": (1, 2, 1)}),
    ((2, 4, 4, 5), (4, 3, 3, 4), {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}),
    ((2, 3, 6), (3, 2, 3), {"dilation": 3, "output_padding": 2}),
    ((0, 3, 5, 5), (4, 3, 3, 3), {}),
]


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_convolutions(target):
    def function(*tensors):
        results = []
        for at, (_, shape, steps) in enumerate(CONVOLUTIONS):
            x, w, bias = tensors[3 * at : 3 * at + 3]
            kind = "_transpose" if "output_padding" in steps else ""
            results.append(getattr(F, f"conv{kind}{len(shape) - 2}d")(x, w, bias, **steps))
        return results

    shapes = [
        (x, w, (w[1] * steps.get("groups", 1) if "output_padding" in steps else w[0],))
        for x, w, steps in CONVOLUTIONS
    ]
    check(function, leaves(*(shape for three in shapes for shape in three)), target=target)


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_pools_and_resizing(target):
    def function(x):
        return [
            *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x.relu(), 2), F.max_pool2d(x, 5, 1)),
            *(F.max_pool2d(x[0], (2, 3), 3, 1, 2, ceil_mode=True), F.max_pool1d(x[0], 3, 2)),
            *(F.max_pool3d(x, 2), F.adaptive_max_pool2d(x, (2, 3)), F.avg_pool3d(x, 2)),
            *(
                F.avg_pool2d(x, 2),
                F.avg_pool2d(x, 3, 2, 1, True, False),
                F.avg_pool1d(x[0], 3, 1, 1),
            ),
            *(F.avg_pool2d(x, 3, 4, divisor_override=5), F.adaptive_avg_pool2d(x, (3, 4))),
            *(F.interpolate(x, scale_factor=(2, 4)), F.interpolate(x[0], 16)),
        ]

    check(function, leaves((2, 3, 9, 8)), target=target)


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_attention_norms_and_losses(target):
    def function(q, k, v, w, mask, labels):
        attend, logits = F.scaled_dot_product_attention, q[:, 0, 0]
        return [
            attend(q, k, v, is_causal=True, enable_gqa=True),
            attend(q[:, :2], k, v, mask, scale=0.3),
            *(
                F.layer_norm(q, (8,), w, w),
                F.rms_norm(q, (8,), w),
                F.group_norm(q, 2, w[:4], w[4:]),
            ),
            *(F.instance_norm(q), F.batch_norm(q, None, None, w[:4], training=True)),
            F.batch_norm(q, mask[0, :4] * 1.0, mask[1, :4] + 1.0, w[:4], w[4:]),
            F.cross_entropy(logits, labels, label_smoothing=0.1),
            F.cross_entropy(logits, labels, w.detach().abs(), ignore_index=2),
            F.binary_cross_entropy_with_logits(logits, logits.detach().sigmoid()),
            F.embedding(labels, k[0, 0], scale_grad_by_freq=True),
        ]

    mask = torch.rand(5, 6) < 0.6
    mask[2] = False
    tensors = leaves((3, 4, 5, 8), (3, 2, 6, 8), (3, 2, 6, 8), (8,))
    check(function, (*tensors, mask, torch.tensor([1, 2, 1])), target=target)


@slow
def test_ties_survive_recomputation():
    def function(a, b, c):
        x = a * b + c
        spike = x * (x >= x.topk(2).values[:, 1:])
        return (a * c + b).amax(1), (b * c + a).max(), (a * a + b).norm(float("inf"), 1), spike * a

    check(function, leaves(*[(64, 32)] * 3), target="cpu")


@slow
def test_channels_last_and_frozen_layers():
    model = convolutional().to(memory_format=torch.channels_last)
    model[0].requires_grad_(False)
    x = torch.randn(4, 2, 6, 6).to(memory_format=torch.channels_last)
    check_training(model, [x, x * 2, x + 1], freeze=True)


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_max_memory_trades_recomputation_for_saved_tensors(target):
    def function(x, w):
        for _ in range(6):
            x = x + (x @ w).tanh() @ w.T
        return x

    args = torch.randn(256, 16, requires_grad=True), (torch.randn(16, 64) / 16).requires_grad_()
    free = saved_bytes(compiled(function), *args)
    limit = free * 2 // 3
    torch.compiler.reset()
    assert limit / 2 < saved_bytes(compiled(function, max_memory=limit), *args) <= limit
    check(function, args, target=target, max_memory=limit, tolerance=1e-3)


@slow
def test_too_little_memory_is_an_error():
    with pytest.raises(Exception, match="needs 4,000 bytes of saved tensors") as caught:
        compiled(lambda x: x * torch.rand_like(x), max_memory=100)(*leaves((1000,)))
    assert st.OptionError.__name__ in caught.exconly()


@slow
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_an_optimiser_step_compiles(kind, foreach):
    model, states = nn.Linear(4, 3), []
    for own in (model, copy.deepcopy(model)):
        more = {"momentum": 0.9} if kind == "SGD" else {}
        optimiser = getattr(torch.optim, kind)(own.parameters(), 0.1, foreach=foreach, **more)

        def step(own=own, optimiser=optimiser):
            nn.utils.clip_grad_norm_(own.parameters(), 0.5)
            optimiser.step()

        for _ in range(3):
            optimiser.zero_grad()
            own(torch.eye(4)).sin().sum().backward()
            (step if own is model else compiled(step, target="cpu"))()
        states.append(own.state_dict())
    assert_same(*states)


@slow
def test_what_is_not_supported_runs_in_pytorch():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: -gradient)

    def function(x):
        return torch.linalg.solve(Reversed.apply(x) + 4 * torch.eye(4), x.exp()).sin()

    for f in (function, lambda x: torch.fft.rfft(x.tanh()).abs()):
        with pytest.warns(UserWarning, match="PyTorch runs"):
            check(f, leaves((4, 4)))


@slow
def test_the_manuals_examples_run():
    page = (Path(__file__).parents[3] / "docs" / "training.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "__main__"})
