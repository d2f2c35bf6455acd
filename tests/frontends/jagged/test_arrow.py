"""Arrow's arrays and TorchRec's keyed layout, with no copies."""

import numpy as np
import pyarrow as pa
import pytest

import saturant as st
from saturant import jagged

ROWS = [[1, 2, 3], [], [4, 5, 6, 7], [8]]


def address(array):
    return array.values.buffers()[1].address


def last_two(ids):
    return jagged.flip_and_truncate(ids, 2, "flip_before_and_after")


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list])
def test_lists_go_in_and_out_without_a_copy(kind):
    array = pa.array(ROWS, kind(pa.int64()))
    column = st.Jagged.from_arrow(array.slice(1, 2))
    assert column.tolist() == ROWS[1:3]
    assert column.values.ctypes.data == address(array) + 3 * 8
    result = st.compile(last_two, (array,))(array.slice(2))
    back = pa.array(result)
    assert (back.type, back.to_pylist()) == (array.type, [[6, 7], [8]])
    assert address(back) == result.values.ctypes.data


@pytest.mark.parametrize("lengths", [np.int32, np.int64])
def test_one_program_takes_both_kinds_of_list(lengths):
    example = st.Jagged(np.arange(3), np.array([1, 2], lengths))
    program = st.compile(lambda ids, more: last_two([ids, *more]), (example, [example]))
    small, large = (pa.array(ROWS, kind(pa.int64())) for kind in (pa.list_, pa.large_list))
    for results in (program(small, [large]), program(more=[small], ids=large)):
        assert [x.tolist() for x in results] == [[row[-2:] for row in ROWS]] * 2


def test_chunks_end_wherever_any_column_does():
    ids = pa.chunked_array([ROWS[:1], ROWS[1:]])
    table = pa.table({"ids": ids, "age": pa.chunked_array([[1, 2, 3], [4]])})
    program = st.compile(last_two, (ids.chunk(0),))
    pieces = list(jagged.chunks(table))
    assert [program(piece["ids"]).tolist() for piece in pieces] == [[[2, 3]], [[], [6, 7]], [[8]]]
    assert pieces[2]["ids"].values.ctypes.data == address(ids.chunk(1)) + 4 * 8
    assert program(ids).tolist() == [row[-2:] for row in ROWS]


def test_chunks_carry_other_columns_along():
    table = pa.table({"user": ["a", "b", "c", "d"], "ids": pa.chunked_array([ROWS[:1], ROWS[1:]])})
    pieces = [(x["user"].to_pylist(), x["ids"].tolist()) for x in jagged.chunks(table)]
    assert pieces == [(["a"], ROWS[:1]), (["b", "c", "d"], ROWS[1:])]


def test_a_null_row_is_empty_even_if_it_spans_values():
    mask = pa.array([False, True, False])
    array = pa.ListArray.from_arrays([0, 1, 3, 4], [1, 2, 3, 4], mask=mask)
    assert st.Jagged.from_arrow(array).tolist() == [[1], [], [4]]


def test_a_null_value_needs_a_meaning():
    array = pa.array([[1, None], [3]])
    assert st.Jagged.from_arrow(array, null=-1).tolist() == [[1, -1], [3]]
    with pytest.raises(st.InputError, match="ids holds a null value"):
        st.compile(last_two, (pa.array(ROWS),), target="reference")(array)


def test_rows_of_vectors_survive_the_round_trip():
    column = st.Jagged(np.arange(6.0).reshape(3, 2), [2, 0, 1])
    assert st.Jagged.from_arrow(column.to_arrow()).tolist() == column.tolist()


def test_strings_are_refused():
    with pytest.raises(st.InputError, match="numbers or bools, not string"):
        st.Jagged.from_arrow(pa.array([["a"]]))


def test_the_keyed_layout_becomes_views():
    values, lengths = np.arange(8), np.array([3, 0, 4, 1], np.int32)
    columns = jagged.from_keyed(values, lengths, ["a", "b"])
    expected = {"a": [[0, 1, 2], []], "b": [[3, 4, 5, 6], [7]]}
    assert {key: column.tolist() for key, column in columns.items()} == expected
    assert np.shares_memory(columns["b"].values, values)
    assert np.shares_memory(columns["b"].lengths, lengths)
    traced = st.compile(
        lambda x: jagged.from_keyed(x.values, x.lengths, ["a", "b"]), (columns["a"],)
    )
    assert {k: x.tolist() for k, x in traced(st.Jagged(values, lengths)).items()} == expected
    with pytest.raises(st.InputError, match="among 3 keys"):
        jagged.from_keyed(values, lengths, ["a", "b", "c"])


HALF = 2**30 + 1


def huge(dtype):
    """More values than 32-bit offsets reach, on pages that are never touched."""
    return st.Jagged(np.zeros(2 * HALF, np.int8), np.array([HALF, HALF], dtype))


def test_too_many_values_for_a_list_make_a_large_list():
    column = huge(np.int32)
    wanted = pa.large_list(pa.int8())
    for array in (column.to_arrow(), pa.array(column), pa.array(column, wanted)):
        assert (array.type, array.offsets.to_pylist()) == (wanted, [0, HALF, 2 * HALF])
        assert st.Jagged.from_arrow(array.slice(1)).values.shape == (HALF,)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda: huge(np.int32).to_arrow(large=False), "pass large=True"),
        (lambda: pa.array(huge(np.int64), pa.list_(pa.int8())), "too large to convert"),
        (lambda: st.Jagged(np.zeros((0, 2**31), np.int8), []).to_arrow(), "no vectors of"),
        (lambda: st.Jagged(np.broadcast_to(0, 2**55), [2**55]).to_arrow(), "too large to copy"),
    ],
)
def test_what_arrow_cannot_hold_is_refused(convert, message):
    with pytest.raises(st.Error, match=message):
        convert()


def test_chunks_may_hold_more_values_than_a_list():
    empty_vectors = pa.Array.from_buffers(
        pa.list_(pa.int8(), 0), HALF, [None], children=[pa.array([], pa.int8())]
    )
    chunk = pa.ListArray.from_arrays([0, HALF], empty_vectors)
    column = st.Jagged.from_arrow(pa.chunked_array([chunk, chunk]))
    assert (column.values.shape, column.offsets.tolist()) == ((2 * HALF, 0), [0, HALF, 2 * HALF])


@pytest.mark.slow
def test_a_program_reads_past_the_reach_of_32_bit_offsets():
    values = np.zeros(HALF, np.int8)
    values[-2:] = 7, 8
    chunk = pa.ListArray.from_arrays([0, HALF], values)
    program = st.compile(last_two, (pa.array(ROWS, chunk.type),))
    assert program(pa.chunked_array([chunk] * 2)).tolist() == [[7, 8]] * 2
