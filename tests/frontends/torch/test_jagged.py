"""The operators of `torch.ops.saturant` and `torch.ops.fbgemm`, and the plans that they give."""

# ruff: noqa: E501

import subprocess
import sys

import numpy as np
import pytest

import saturant as st
from benchmarks.workloads import jagged_columns as workload
from tests.frontends.torch.checking import TARGETS, Function, check, check_each, needed, torch

needed("fbgemm_gpu")
ours, fbgemm = torch.ops.saturant, torch.ops.fbgemm

NAMES = "a, n, w, mask, b, m, picks"


def arguments(rows, seed):
    """Ids with their lengths, weights and flags; a column of vectors; and some of the rows."""
    torch.manual_seed(seed)
    n, m = torch.randint(6, (rows,)), torch.randint(5, (rows,), dtype=torch.int32)
    a, b = torch.randint(99, (int(n.sum()),)), torch.randn(int(m.sum()), 3)
    picks = torch.randint(max(rows, 1), (rows * 2,))
    return a, n, torch.randn(len(a)), torch.rand(len(a)) < 0.6, b, m, picks


FLIP = "ops.saturant.batch_flip_and_truncate_sparse"
OFFSETS = "ops.fbgemm.asynchronous_complete_cumsum"
STARTS = "ops.fbgemm.asynchronous_exclusive_cumsum"
DENSE = "(n[:, None, None] + torch.arange(6.0).view(2, 3))"
GROUPS = {
    "saturant": f"""
        {FLIP}([n] * 4, [a] * 4, [2, 3, 0, 4], ["none", "flip_before", "flip_after", "flip_before_and_after"])
        {FLIP}([n, m], [w, b], [3, 2], ["flip_after", "flip_before"], -1)
        {FLIP}([n, m], [a, b], [3, 2], ["flip_before_and_after"] * 2, None, 1, n > 2)
        {FLIP}([n], [a], [3], ["flip_before"], 2**60 + 1, 2, m > 1), {FLIP}([n], [a], [3], ["none"], None, n.shape[0])
        {FLIP}(*{FLIP}([n], [a], [3], ["flip_before"]), [2], ["flip_after"])
        ops.saturant.grouped_masked_select_jagged_1d([a, w], n, mask), ops.saturant.group_length_guard_sparse([m, n], [b, a])
        ops.saturant.offsets_to_lengths(m.cumsum(0, dtype=m.dtype) - m, b[:, 0]), ops.saturant.offsets_to_ranges(n.cumsum(0) - n, a)
    """,
    "offsets": f"""
        {OFFSETS}(n), {OFFSETS}(m), {STARTS}(m), ops.fbgemm.asynchronous_inclusive_cumsum(n), {OFFSETS}(torch.stack([n, n]))
        ops.fbgemm.lengths_range(m), ops.fbgemm.lengths_range(n, [a.shape[0]]), ops.fbgemm.offsets_range({STARTS}(n), a.shape[0])
        ops.fbgemm.segment_sum_csr(1, {OFFSETS}(n), w), ops.fbgemm.segment_sum_csr(3, {OFFSETS}(m), b.flatten())
        ops.fbgemm.invert_permute(torch.arange(n.shape[0]).roll(2))
    """,
    "permutations": """
        ops.fbgemm.permute_1D_sparse_data(picks.int(), n, a), ops.fbgemm.permute_1D_sparse_data(picks.int(), n, a, w)
        ops.fbgemm.permute_2D_sparse_data(torch.tensor([1, 0, 1]).int(), torch.stack([n, n.flip(0)]), torch.cat([a, -a]), w.repeat(2))
    """,
    "arithmetic": f"""
        ops.fbgemm.jagged_2d_to_dense(*ops.fbgemm.jagged_softmax(b, {OFFSETS}(m), 3), 3), ops.fbgemm.jagged_softmax(w[:, None], {OFFSETS}(n), 9)
        ops.fbgemm.jagged_jagged_bmm(b, b[:, :2].sin(), {OFFSETS}(m), 3), ops.fbgemm.jagged_dense_bmm(b, {OFFSETS}(m), {DENSE}.mT, 3)
        ops.fbgemm.batched_dense_vec_jagged_2d_mul({DENSE}.flatten(0, 1), b.repeat(1, 2).cumsum(1), {OFFSETS}(m))
        ops.fbgemm.jagged_dense_elementwise_add(b, [{OFFSETS}(m)], {DENSE}), ops.fbgemm.jagged_dense_elementwise_mul(b, [{OFFSETS}(m)], {DENSE})
        ops.fbgemm.jagged_dense_elementwise_add_jagged_output(b, [{OFFSETS}(m)], {DENSE})
        ops.fbgemm.jagged_dense_dense_elementwise_add_jagged_output(b, [{OFFSETS}(m)], {DENSE}, {DENSE}.cos())
    """,
    "ranges": f"""
        ops.fbgemm.jagged_to_padded_dense(b, [{OFFSETS}(m)], [3], 0.5), ops.fbgemm.jagged_to_padded_dense(a, [F.pad(n.cumsum(0), (1, 0))], [4])
        ops.fbgemm.jagged_to_padded_dense(w.repeat_interleave(2)[:, None], [{OFFSETS}(n), torch.arange(w.shape[0] + 1) * 2], [3, 4], -1)
        ops.fbgemm.jagged_1d_to_dense(a, {OFFSETS}(n), 3, -7), ops.fbgemm.jagged_2d_to_dense(b, {OFFSETS}(m), 2)
        ops.fbgemm.pack_segments(b, m, 3), ops.fbgemm.pack_segments(w, n, 7)
        ops.fbgemm.dense_to_jagged(n[:, None, None] + torch.arange(6.0).view(3, 2), [{OFFSETS}(m)])
        ops.fbgemm.jagged_slice(a, n, n // 2, 2), ops.fbgemm.masked_select_jagged_1d(a, n, mask)
    """,
    "shards": """
        ops.fbgemm.bucketize_sparse_features(n, a, True, 3, w), ops.fbgemm.bucketize_sparse_features(n, a - 9, False, 4)
        ops.fbgemm.block_bucketize_sparse_features(n, a, True, True, torch.tensor([20]), 3, w)
        ops.fbgemm.block_bucketize_sparse_features(n.repeat(2), a.repeat(2), False, False, torch.tensor([50, 7]), 2, keep_orig_idx=True)
    """,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("group", GROUPS)
def test_operators_match_their_own_kernels(group, target):
    calls = [arguments(rows, seed) for seed, rows in enumerate((5, 9, 1, 0))]
    check_each(GROUPS[group], NAMES, calls, target)


@pytest.mark.parametrize("target", TARGETS)
def test_operators_whose_own_kernels_refuse_an_empty_batch(target):
    lines = f"""
        ops.fbgemm.jagged_index_select(b, m, picks)
        ops.fbgemm.expand_into_jagged_permute(torch.arange(n.shape[0]).flip(0), {OFFSETS}(n), {OFFSETS}(n.flip(0)), a.shape[0])
    """
    program = check_each(lines, NAMES, [arguments(rows, 1) for rows in (5, 9, 1)], target)
    (picked, lengths), positions = program(*arguments(0, 0)).values()
    assert (picked.shape, lengths.shape, positions.shape) == ((0, 3), (0,), (0,))


def test_the_eager_operators_give_the_documented_examples():
    x, n = torch.arange(1, 9), torch.tensor([3, 0, 4, 1])

    def flipped(*args):
        (lengths,), (values,) = ours.batch_flip_and_truncate_sparse([n], [x], *args)
        return values.tolist(), lengths.tolist()

    assert flipped([2], ["flip_before"]) == ([3, 2, 7, 6, 8], [2, 0, 2, 1])
    assert flipped([2], ["flip_after"]) == ([2, 1, 5, 4, 8], [2, 0, 2, 1])
    assert flipped([2], ["flip_before"], 0) == ([3, 2, 0, 0, 7, 6, 8, 0], [2, 2, 2, 2])
    assert flipped([3], ["flip_before_and_after"], None, 1, n == 4)[0] == [1, 2, 3, 7, 8]
    ranges = ours.offsets_to_ranges(torch.tensor([0, 3, 3, 7]), x)
    assert ranges.tolist() == [[[0, 3]], [[3, 0]], [[3, 4]], [[7, 1]]]
    with pytest.raises(st.Error, match="column 0: the lengths add up to 8, but there are 7"):
        ours.group_length_guard_sparse([n], [x[1:]])


@pytest.mark.parametrize("target", TARGETS)
def test_selecting_the_same_samples_of_each_key(target):
    """fbgemm has no kernel for it on a CPU, so a permutation of all rows stands in."""

    def select(values, lengths, picks):
        offsets, batch = fbgemm.asynchronous_complete_cumsum(lengths), lengths.shape[0] // 2
        return fbgemm.keyed_jagged_index_select_dim1(
            values, lengths, offsets, picks, batch, -values
        )

    values, lengths, picks = (
        torch.arange(9.0),
        torch.tensor([1, 2, 0, 3, 1, 2]),
        torch.tensor([2, 1]),
    )
    program = st.compile(Function(select), (values, lengths, picks), target=target)
    new, picked, _ = fbgemm.permute_1D_sparse_data(
        torch.tensor([2, 1, 5, 4]).int(), lengths, values
    )
    torch.testing.assert_close(program(values, lengths, picks), [picked, new, -picked])


@pytest.mark.parametrize("target", TARGETS)
def test_a_bad_column_is_named(target):
    class Cut(torch.nn.Module):
        def forward(self, lengths, ids):
            return ours.batch_flip_and_truncate_sparse(lengths, ids, [2, 2], ["none"] * 2)

    a, n = torch.arange(4), torch.tensor([1, 3])
    program = check(Cut(), ([n, n], [a, a]), target=target)
    with pytest.raises(st.InputError, match=r"lengths_1 with ids_1.*add up to 6, but there are 4"):
        program([n, n + 1], [a, a])
    with pytest.raises(st.InputError, match=r"lengths_0.*length -1 of row 0"):
        program([torch.tensor([-1, 5]), n], [a, a])
    with pytest.raises(st.InputError, match="lengths_1"):
        program([n, torch.tensor([4])], [a, a])


def test_the_signatures_for_files_are_fbgemms():
    signatures = needed("saturant.frontends.torch.pt2.schemas").FBGEMM
    assert (
        signatures.keys() == needed("saturant.frontends.torch.operators.fbgemm").CONVERTERS.keys()
    )
    for name, signature in signatures.items():
        assert str(getattr(fbgemm, name).default._schema) == f"fbgemm::{name}{signature}"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_file_runs_from_the_command_line_without_fbgemm(tmp_path):
    class Rows(torch.nn.Module):
        def forward(self, ids, lengths):
            ids, lengths = fbgemm.jagged_slice(ids, lengths, lengths // 2, 2)
            lengths, ids, _ = fbgemm.permute_1D_sparse_data(
                torch.tensor([1, 0]).int(), lengths, ids
            )
            return fbgemm.jagged_to_padded_dense(
                ids, [fbgemm.asynchronous_complete_cumsum(lengths)], [3]
            )

    with needed("saturant.torch").exportable():
        exported = torch.export.export(
            Rows(), arguments(5, 0)[:2], dynamic_shapes=[{0: torch.export.Dim.AUTO}] * 2
        )
    torch.export.save(exported, tmp_path / "rows.pt2")
    ids, lengths = arguments(9, 1)[:2]
    np.savez(tmp_path / "in.npz", ids=ids.numpy(), lengths=lengths.numpy())
    code = "import sys; sys.modules['fbgemm_gpu'] = None; from saturant.cli import main; main()"
    command = ["run", "rows.pt2", "--input", "in.npz", "--output", "out.npz"]
    subprocess.run([sys.executable, "-c", code, *command], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["output"], Rows()(ids, lengths))


class Preprocess(torch.nn.Module):
    """`benchmarks.workloads.jagged_columns.preprocess`."""

    def forward(self, lengths, ids, flags):
        count, flip = len(ids), ours.batch_flip_and_truncate_sparse
        recent = [workload.RECENT] * count, ["flip_before_and_after"] * count
        (_, flags), (lengths, ids) = flip(lengths, flags, *recent), flip(lengths, ids, *recent)
        select = ours.grouped_masked_select_jagged_1d
        kept = [select([x], n, keep) for x, n, keep in zip(ids, lengths, flags, strict=True)]
        lengths, ids = [n for _, n in kept], [x for (x,), _ in kept]
        lengths, ids = flip(lengths, ids, [workload.KEPT] * count, ["flip_before"] * count)
        hashed = [x % n for x, n in zip(ids, workload.TABLE_SIZES, strict=False)]
        return torch.cat(hashed), torch.stack(lengths)


def as_tensors(ids, flags):
    parts = [c.lengths for c in ids], [c.values for c in ids], flags
    return tuple(list(map(torch.from_numpy, part)) for part in parts)


def test_the_workload_gets_the_plan_that_it_gets_from_numpy():
    batches = [workload.batch(rows, 3, rows) for rows in (64, 7, 0)]
    program = check(Preprocess(), *(as_tensors(*batch) for batch in batches), target="cpu")
    traced = st.compile(workload.preprocess, batches[0])
    assert program.plan.to_dict()["summary"] == traced.plan.to_dict()["summary"]
    assert program.plan.to_dict()["summary"]["copied_bytes"] == 0
    np.testing.assert_array_equal(program(*as_tensors(*batches[1]))[0], traced(*batches[1])[0])


def test_a_check_outlives_the_last_use_of_its_count():
    """The slices compose into one, which is inside x only if both were."""

    def inner(x, a, b):
        return x.narrow(0, 0, a.item()).narrow(0, 0, b.item()) + 1

    x = torch.arange(6.0)
    program = check(inner, (x, torch.tensor(4), torch.tensor(2)), target="cpu")
    with pytest.raises(st.InputError):
        program(x, torch.tensor(9), torch.tensor(8))
