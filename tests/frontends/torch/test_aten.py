"""ATen's operators, against PyTorch. Each group of expressions is one program, run at three sizes."""

# ruff: noqa: E501

import pytest

from tests.frontends.torch.checking import TARGETS, check_each, torch

NAMES = "x, y, i, j, m, v, k, image"


def arguments(rows, seed):
    """Matrices of floats, integers and flags; a vector, indices into an axis of 6, and images."""
    torch.manual_seed(seed)
    x, y = torch.randn(2, rows, 6)
    i, j = torch.randint(-9, 9, (rows, 6)), torch.randint(1, 6, (rows, 6), dtype=torch.int32)
    v, k = torch.randn(rows), torch.randint(6, (rows,))
    return x, y, i, j, torch.rand(rows, 6) < 0.5, v, k, torch.randn(rows, 4, 7, 6)


GROUPS = {
    "arithmetic": """
        x + y, x - 2, 2 - x, x * i, x / y, i / j, i + j, j + 3, j * 0.5, m + m, m * m, m + 1
        torch.add(x, y, alpha=2), torch.sub(i, j, alpha=3), torch.rsub(x, y, alpha=2)
        i // j, i // -2, x // 0.7, i % j, i % -4, x % 0.7, i.fmod(j), x.fmod(0.7)
        i.div(j, rounding_mode="trunc"), x.div(y, rounding_mode="trunc"), i.div(j, rounding_mode="floor")
        x**2, x**3, x**0.5, x**-0.5, x**-1, x**0, 2**x, i**2, i**j, x.abs()**y, i**0.5, x.square()
        -x, -i, x.abs(), i.abs(), x.sign(), i.sign(), x.log().sign(), m.sign(), x.reciprocal(), i.reciprocal()
        x.double() + y, x + v.sum().double(), j + k.sum(), i.byte() + i.char(), j + v.sum()
        x.maximum(y), i.minimum(j), torch.max(x, i), torch.min(m, ~m), x.log().fmax(y), x.fmin(y.log())
        x.lerp(y, 0.3), x.lerp(y, x), x.addcmul(y, y, value=2), x.addcdiv(y, j), x.logaddexp(y)
    """,
    "functions": """
        x.sqrt(), x.rsqrt(), x.exp(), x.exp2(), x.expm1(), x.log(), x.log2(), x.log10(), x.log1p(), j.log()
        x.logit(), x.logit(0.1), x.sigmoid(), i.sigmoid(), x.relu(), i.relu(), x.erf(), x.frac()
        x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan(), x.atan2(y), i.atan2(j)
        x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.acosh(), x.atanh(), (2**j).log2().floor()
        x.floor(), x.ceil(), (i / 2).round(), x.trunc(), i.floor(), x.round(decimals=1), (x * 99).round(decimals=-1)
        x.clamp(-1, 1), x.clamp(min=0), i.clamp(max=0.5), x.clamp(y, y + 1), i.clamp_min(0), x.clamp_max(y), x.clamp(1, -1)
        (x / i).log().nan_to_num(), (i / (i % 2)).nan_to_num(1, 2, 3), i.nan_to_num(), (x.double() / 0).nan_to_num()
        (x / i).isinf(), x.log().isnan(), (x / i).isfinite(), i.isfinite(), (x / i).isposinf(), (x / i).isneginf()
    """,
    "logic": """
        x < y, x <= 0, i > j, i >= 0.5, i == j, i != 2, m == (x > 0), m < (x > 0), x.log() != y.log()
        x.logical_and(i), m.logical_or(i), i.logical_xor(m), i.logical_not()
        i & j, i | 3, i ^ j, ~i, ~m, m & (x > 0), m | (x > 0), m ^ True, i << j, i >> 1, j.bitwise_left_shift(2)
        torch.where(m, x, y), torch.where(m, 1, i), torch.where(m, x, 0.5), torch.where(m, 1, 2), torch.where(m, i, x)
        x.masked_fill(m, -inf), i.masked_fill(m[:, :1], 7), x.masked_fill(m, v.sum())
    """,
    "in place": """
        x.clone().add_(y).sub_(1).mul_(i).div_(2).clamp_(-1, 1), (i + 1).clamp_min_(0).bitwise_and_(j)
        x.clone().zero_(), x.clone().fill_(2), i.clone().copy_(x), x.clone().masked_fill_(m, 0).relu_()
        (j + 0).add_(i), (x + 0).add_(y.double()), (x + 0).index_add_(1, k, y.new_ones(y.shape[0], k.shape[0]))
    """,
    "creation": """
        torch.arange(5), torch.arange(x.shape[0]), torch.arange(2, x.shape[0] + 4, 3), torch.arange(5, 0, -2)
        torch.arange(0, 1, 0.3), torch.arange(x.shape[0], dtype=torch.float32), torch.arange(0.5, x.shape[0] + 1)
        torch.zeros(2, 3), torch.ones(x.shape[0], dtype=torch.int8), torch.full((2,), x.shape[0]), torch.full((1,), 2.5)
        torch.zeros_like(x), torch.ones_like(i, dtype=torch.bool), torch.full_like(x, 3), torch.scalar_tensor(2)
        x.new_zeros(3), i.new_ones((x.shape[0], 2)), x.new_full((2,), 7), torch.tensor([1, 2]) + j[:, :2]
        x.to(torch.int32), i.double(), x.bool(), m.float(), x.to(i), i.type_as(x), aten._to_copy(i, dtype=torch.int16)
        x.clone(), x.detach(), x.t().contiguous(), aten.copy(x, v[:, None]), aten.lift_fresh_copy(x)
        torch.eye(3), torch.eye(x.shape[0], 2), torch.linspace(-1, 2, 7), torch.linspace(3, 5, 1)
    """,
    "shapes": """
        x.view(-1), x.reshape(-1, 2, 3), image.flatten(1), image.flatten(), x.unflatten(1, (2, -1)), x.view_as(y)
        v[:, None].expand(-1, 3), v.expand(2, -1), v[:, None].expand_as(x), torch.broadcast_tensors(x, v[:, None])
        x.narrow(1, 1, 3), x.narrow(1, -2, 2), x[:, 2], x[:, -1], x[1:], x[:, 1:5:2], x[:3], x[-2:], x[::2]
        x[:, :1].squeeze(1), x.squeeze(1), x[None, :, None].squeeze((0, 2)), x.unsqueeze(-1), x.t(), x.T, image.mT, v.t()
        image.transpose(1, 3), image.permute(2, 0, 3, 1), image.movedim(1, -1), x.flip(0, 1), x.roll(2, 1), x.roll(-1, 0), x.roll(1)
        image.diagonal(0, 2, 3), image.diagonal(1, 1, 3), image.diagonal(-2, 3, 2), image.diagonal(9, 2, 3), x.tril(), x.triu(1)
        torch.cat([x, y]), torch.cat([x, i], -1), torch.concat([x, torch.empty(0), y], 1), torch.stack([x, i], 2)
        F.pad(x, (1, 2)), F.pad(x, (-1, 2, 1, 0), value=3.0), F.pad(image, (2, 1, 1, 3), "reflect")
        F.pad(image, (2, 1, 0, 1), "replicate"), F.pad(image, (2, 1, 1, 1), "circular"), F.pad(image, (-3, 4, 1, -2), "reflect")
        x.repeat(2, 3), v.repeat(2, 1), x.tile((2,)), x.split(4, 1), x.split([1, 5], 1), x.chunk(4, 1), x.unbind(1)
        x.tensor_split(4, 1), x.tensor_split([1, 4], 1), x.unfold(1, 3, 2), image.unfold(2, 2, 3)
        x.diff(), i.diff(2, 1), m.diff(), x.diff(prepend=y[:, :1], append=y), F.pixel_shuffle(image, 2)
        torch.meshgrid(v, torch.ones(3), indexing="xy"), x.shape[0], x.numel() // 4 + 1, x * x.shape[0]
    """,
    "reductions": """
        x.sum(), x.sum(0), j.sum(1, keepdim=True), m.sum(), image.sum((1, 3)), i.sum(dtype=torch.float64), x.sum().sum(0)
        x.mean(1), image.mean((2, 3), keepdim=True), x.prod(1), j.prod(1), m.any(), m.all(1), i.any(0), i.count_nonzero(1)
        x.max(1), i.min(1, keepdim=True), m.max(1), x.log().max(1), image.amax((1, 2)), x.amin(1), i.argmax(1), x.argmin(-1, True)
        x.var(1), x.std(1, False), x.var(1, correction=2, keepdim=True), torch.var_mean(x, 1), torch.std_mean(x, 1)
        x.norm(dim=1), x.norm(1, 1), x.norm(inf, 1), x.norm(3, 1, True), torch.linalg.vector_norm(x), F.normalize(x)
        x.logsumexp(1), x.cumsum(0), j.cumsum(1), m.cumsum(1), x.cumprod(1), j.cumsum(0, dtype=torch.int32)
    """,
    "indexing": """
        x[:, k], x[:, k - 6], image[:, k % 4, :, k], image[:, :, k, k], x[m], x[v > 0], image[v > 0, 1], x[:, y.sum(0) > 0]
        x.index_select(1, k), x.gather(1, j.long()), x.gather(1, j.long()[:1, :4]), y.sum(0).take(k)
        x.masked_select(m), x.masked_select(v[:, None] > 0), i.nonzero(), v.relu().nonzero(), torch.where(m), m.nonzero(as_tuple=True)
        x.repeat_interleave(2), x.repeat_interleave(3, 1), x.repeat_interleave(k, 0), v.repeat_interleave(k), torch.repeat_interleave(k)
        torch.bucketize(x, torch.tensor([-1.0, 0, 1])), torch.bucketize(i, torch.tensor([0, 3]), right=True, out_int32=True)
        torch.searchsorted(k.sort()[0], i), torch.searchsorted(j.cumsum(1), i, side="right"), torch.searchsorted(k, 3, sorter=k.argsort())
        torch.isin(i, k), torch.isin(i, torch.tensor([1, 2]), invert=True), torch.isin(i, 3), torch.isin(2, k)
        F.one_hot(k, 6), F.embedding(j, torch.eye(6).cumsum(0)), x[m].sum(), x[m].shape[0]
    """,
    "updates": """
        aten.index_put(x, [None, torch.tensor([3, -1])], y[:, :2]), x.index_put((m,), torch.tensor(2.0)), x.index_put((m,), y[m])
        y.sum(0).index_put((k,), v, accumulate=True), aten.index_put(image, [None, torch.tensor([1, 2]), None, torch.tensor([0, 5])], v.sum())
        x.scatter(1, k[:, None], y), x.scatter(1, j.long(), 2), x.scatter_add(1, j.long(), y), x.scatter(1, j.long(), 2, reduce="multiply")
        [x.scatter_reduce(1, j.long(), y, f, include_self=own) for f in ("sum", "prod", "mean", "amax", "amin") for own in (0 < 1, 1 < 0)]
        torch.zeros(6, 6).index_add(0, k, x, alpha=2), x.index_copy(1, torch.tensor([4, 0]), y[:, :2]), x.index_fill(1, k - 3, 9)
        x.masked_scatter(m, y), x.select_scatter(v, 1, -2), x.slice_scatter(y[:, :2], 1, 1, 3), x.slice_scatter(y[:, :3], 1, 1, None, 2)
        x.slice_scatter(y[:, :2], 1, -2), image.diagonal_scatter(y[:, None, :5].expand(-1, 4, 5), 1, 2, 3)
        image.diagonal_scatter(y[:, None, :5].expand(-1, 4, 5), -2, 2, 3)
    """,
    "ordering": """
        x.sort(), x.sort(0, True)[0], i.sort(stable=True, descending=True), i.argsort(dim=0, stable=True), x.argsort()
        x.topk(3), x.topk(2, 1, largest=False), i.unique(), i.unique(return_inverse=True, return_counts=True)
        (j % 2)[:, :2].unique(dim=0, return_counts=True), k.unique_consecutive(return_inverse=True, return_counts=True)
        k.bincount(), k.bincount(minlength=9)
    """,
    "statistics": """
        x.log().cummax(1), i.cummin(0), m.cummax(1), x.logcumsumexp(1), x.masked_fill(m, -inf)[:, 1:].logcumsumexp(1)
        x.median(), x.median(1), i.median(1, True), x.log().median(1), x.log().nanmedian(1)[0], x.kthvalue(2), j.mode()[0]
        x.histc(5, -1, 1), torch.cdist(image, image[:, :1, :3], 1), F.pdist(x), F.pdist(x, inf), x.dist(y, 3)
        torch.segment_reduce(x.t(), "mean", lengths=torch.tensor([2, 0, 4])), torch.segment_reduce(x.t(), "max", offsets=torch.tensor([1, 3, 3, 5]), initial=0)
        torch.nonzero_static(i, size=9), x.ldexp(i), x.ldexp(y)
        torch.ones(6, 6).index_reduce(0, k, x, "amax", include_self=False), y.sum(0).put(k - 6, v, True)
    """,
    "layers": """
        x @ y.t(), x @ y.sum(0), v @ x, v.dot(v), image @ y.t(), torch.addmm(v, x, y.t(), beta=2, alpha=3), v.outer(v)
        image[:, 0].bmm(image[:, 1].mT), F.linear(image, y, v), torch.einsum("bchw,bw->bch", image, x), torch.tensordot(image, y.t(), 1)
        F.bilinear(x, y, torch.arange(72.0).sin().view(2, 6, 6)), torch.addbmm(torch.ones(7), image[:, 0], image[:, 1].mT), F.rrelu(x)
        x.softmax(1), x.log_softmax(-1), aten._safe_softmax(x.masked_fill(v[:, None] > 0, -inf), 1)
        F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0), F.glu(x)
        F.leaky_relu(x), F.hardtanh(x), F.relu6(x * 9), F.hardswish(x * 3), F.hardsigmoid(x * 3), F.softplus(x * 20, 2), F.logsigmoid(x)
        F.threshold(x, 0.1, 2), F.prelu(x, torch.arange(6.0)), F.dropout(x, 0.5, False)
        F.layer_norm(image, (7, 6)), F.layer_norm(x, (6,), y.sum(0), x.sum(0)), aten.native_layer_norm(x, [6], None, None, 0.1)
        F.rms_norm(x, (6,)), F.group_norm(image, 2, torch.arange(4.0), torch.ones(4))
        F.batch_norm(image, torch.arange(4.0), torch.arange(1.0, 5), torch.arange(4.0) - 2, torch.ones(4))
        F.scaled_dot_product_attention(image, image.cos(), image.sin(), is_causal=True)
        F.scaled_dot_product_attention(image, image, image, image[:, :1, :, :1] > 0, scale=0.3)
        F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], torch.eye(7), enable_gqa=True)
    """,
    "windows": """
        F.conv2d(image, torch.arange(48.0).sin().view(6, 2, 2, 2), torch.ones(6), 2, 1, (1, 2), 2)
        F.conv1d(image[:, :, 0], torch.arange(32.0).sin().view(2, 4, 4), padding="same"), F.conv2d(image.sum(0), torch.ones(1, 4, 3, 3))
        F.conv_transpose2d(image, torch.arange(72.0).sin().view(4, 2, 3, 3), None, 2, 1, 1)
        F.max_pool2d(image, 2), F.max_pool2d(image, 3, 2, 1, ceil_mode=True), F.max_pool1d(image[:, 0], 2, 1, dilation=2)
        F.max_pool2d(image.round(), 3, 2, 1, ceil_mode=True, return_indices=True), F.max_pool1d(image[:, 0].log(), 3, 1, 1, return_indices=True)
        F.max_pool3d(image[:, None].relu().log(), 2, 1, 1, return_indices=True), F.adaptive_max_pool2d(image.round().log(), (4, 3), True)
        F.avg_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 3, 2, 1, True, False), F.avg_pool2d(image, 2, divisor_override=3)
        F.adaptive_avg_pool2d(image, 1), F.adaptive_avg_pool2d(image, (3, 2)), F.adaptive_max_pool2d(image, (4, 9))
        F.interpolate(image, scale_factor=2), F.interpolate(image, (5, 9)), F.interpolate(image, scale_factor=1.5, mode="nearest-exact")
        F.interpolate(image, (9, 4), mode="bilinear"), F.interpolate(image, scale_factor=2, mode="bilinear", align_corners=True)
        F.interpolate(image, (3, 9), mode="bicubic", antialias=True), F.interpolate(image, (4, 3), mode="bilinear", align_corners=True, antialias=True)
        [F.grid_sample(image, image[..., :2] * 2, mode, outside, mode == "nearest") for mode in ("bilinear", "nearest", "bicubic") for outside in ("zeros", "border", "reflection")]
        F.fractional_max_pool2d(image, (2, 3), (4, 3), return_indices=True, _random_samples=image[:, :, 0, :2].sigmoid())
        F.interpolate(image, (9, 11), mode="bicubic"), F.interpolate(image[:, 0], scale_factor=1.5, mode="linear")
    """,
}


@pytest.mark.filterwarnings(
    "ignore:Using padding='same'", "ignore:.*degrees of freedom", "ignore:index_reduce"
)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("group", GROUPS)
def test_operators_match_pytorch(group, target):
    calls = [arguments(rows, seed) for seed, rows in enumerate((5, 9, 1, 0))]
    check_each(GROUPS[group], NAMES, calls, target)


@pytest.mark.parametrize("target", TARGETS)
def test_operators_that_need_an_element(target):
    lines = """
        x.max(), i.min(), x.argmax(), x.mean(), x.var(), x[0], x[-1], x.diagonal(), v.diff(), F.instance_norm(image), k.bincount(v), x.histc(4), i.median()
        x * v[0].item(), x[:, : k.max().item()], torch.arange(k.sum().item()), k[0].item() + 1, (v[0] > 0).item()
    """
    check_each(lines, NAMES, [arguments(rows, rows) for rows in (8, 9, 12)], target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_floats_of_16_bits(dtype, target):
    lines = """
        x * y + 1, x.floor(), (x / 0).nan_to_num(), x.new_full((2,), 0.1) == 0.1, x < y, x.float(), j.to(x.dtype)
        x.t()[1:], torch.cat([x, y]), x[m], F.embedding(j, x.new_ones(6, 2).cumsum(0)), x.sort()[0], x.sum(1), x.max(1)
        F.linear(x, y), F.gelu(x), x.softmax(1), F.layer_norm(x, (6,)), x * y.sum().item()
    """
    calls = [arguments(rows, rows) for rows in (5, 3)]
    calls = [(x.to(dtype), y.to(dtype), *rest) for x, y, *rest in calls]
    check_each(lines, NAMES, calls, target, tolerance=2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("target", TARGETS)
def test_embedding_bags(target):
    lines = """
        [F.embedding_bag(ids, table, starts, mode=mode) for mode in ("sum", "mean", "max")]
        F.embedding_bag(ids, table, starts, mode="sum", per_sample_weights=ids.sin())
        F.embedding_bag(ids, table, F.pad(starts, (0, 1), value=0) + F.pad(starts * 0, (0, 1), value=1) * ids.shape[0], include_last_offset=True)
        F.embedding_bag(ids, table, starts, padding_idx=2), F.embedding_bag(ids[:, None].expand(-1, 3) // 2, table)
    """
    table = torch.randn(9, 4)
    calls = [
        (torch.arange(count) * 7 % 9, table, torch.tensor(starts))
        for count, starts in ((12, [0, 3, 3, 7]), (20, [0, 0, 20]))
    ]
    check_each(lines, "ids, table, starts", calls, target)
