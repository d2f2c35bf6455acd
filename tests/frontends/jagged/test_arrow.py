"""Arrow's arrays and TorchRec's keyed layout, with no copies."""

import numpy as np
import pyarrow as pa
import pytest

import saturant as st
from saturant import jagged
from tests.frontends.jagged.running import every_way_in_time, lists, runner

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


def test_dates_are_refused():
    with pytest.raises(st.InputError, match="numbers or bools, not date32"):
        st.Jagged.from_arrow(pa.array([[1]], pa.list_(pa.date32())))


def test_list_views_may_overlap_and_lie_in_any_order():
    nulls = pa.array([False, False, True, False])
    program = st.compile(last_two, (pa.array(ROWS),), target="reference")
    for kind in (pa.ListViewArray, pa.LargeListViewArray):
        views = kind.from_arrays([3, 0, 1, 2], [2, 4, 3, 0], [1, 2, 3, 4, 5], mask=nulls)
        assert st.Jagged.from_arrow(views).tolist() == [[4, 5], [1, 2, 3, 4], [], []]
        assert st.Jagged.from_arrow(views.slice(1, 1)).tolist() == [[1, 2, 3, 4]]
        assert lists(program(views)) == lists(last_two(st.Jagged.from_arrow(views)))
        assert len(st.Jagged.from_arrow(views.slice(0, 0))) == 0
    in_order = pa.array(ROWS, pa.list_view(pa.int64()))
    assert np.shares_memory(st.Jagged.from_arrow(in_order).values, in_order.values.to_numpy())
    with pytest.raises(st.InputError, match="lies outside its values"):
        st.Jagged.from_arrow(pa.ListViewArray.from_arrays([2], [2], [1, 2, 3]))


def test_lists_of_a_fixed_size_serve_as_a_column_or_a_matrix():
    rows = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    fixed, wanted = pa.array(rows, pa.list_(pa.int64(), 3)), last_two(st.Jagged.from_rows(rows))
    assert st.Jagged.from_arrow(fixed.slice(1)).tolist() == rows[1:]
    assert st.Jagged.from_arrow(pa.array([None, rows[0]], fixed.type)).tolist() == [[], rows[0]]
    assert lists(last_two(fixed)) == lists(wanted)
    for example in (pa.array(ROWS), fixed.slice(1)):
        assert lists(st.compile(last_two, (example,), target="reference")(fixed)) == lists(wanted)
    assert st.compile(lambda x: x.T, (fixed,), target="reference")(fixed)[0].tolist() == [1, 4, 7]


WORDS = [["ab", "", "ba"], [], ["ü", "ab", "\0", "x" * 300]]


def string_hash(text, buckets=2**63, seed=0):
    """As the manual gives it."""

    def mix(x, seed=0):
        z = (x + (seed + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return (z ^ z >> 31) >> 1

    return mix(sum(mix(256 * j + byte) for j, byte in enumerate(text.encode())), seed) % buckets


@every_way_in_time
def test_strings_hash_alike_in_any_of_arrows_forms(way):
    def ids(tags, country):
        return jagged.slice(jagged.hash(tags, 1000, seed=3), -3), jagged.hash(country)

    flat = [word for row in WORDS for word in row]
    run = runner(way, ids, pa.array([["a"], ["b", "c"]]), pa.array(["a", "b"]))
    wanted = [[string_hash(word, 1000, 3) for word in row[-3:]] for row in WORDS]
    kinds = pa.string(), pa.large_string(), pa.binary(), pa.string_view()
    for kind in (*kinds, pa.dictionary(pa.int32(), pa.string())):
        tags, words = pa.array([["q"], *WORDS], pa.list_(kind)), pa.array(["q", *flat], kind)
        found = run(tags.slice(1), pa.chunked_array([words.slice(1, 2), words.slice(3)]))
        assert lists(found) == [wanted, [*map(string_hash, flat)]]
    assert lists(run(pa.array([], pa.list_(kinds[0])), pa.array([], kinds[0]))) == [[], []]


def test_strings_are_good_for_nothing_but_a_hash(tmp_path):
    tags, ids = pa.array(WORDS), st.Jagged(np.zeros(2, np.uint8), [2])
    for refused in (lambda x: jagged.slice(x, 1), lambda x: st.Jagged.from_arrow(x) * 2):
        with pytest.raises(st.InputError, match="holds strings; make ids of them"):
            refused(tags)
    with pytest.raises(st.InputError, match="holds a null value"):
        jagged.hash(pa.array(["a", None]))
    filled = st.Jagged.from_arrow(pa.array([["a", None]]), null="b")
    assert jagged.hash(filled).tolist() == [[string_hash("a"), string_hash("b")]]
    for example, other in [(tags, ids), (ids, tags), (tags.values, ids), (ids, tags.values)]:
        with pytest.raises(st.InputError, match=r"must be .*, not "):
            st.compile(lambda x: jagged.hash(x), (example,), target="reference")(other)
    st.compile(lambda x: jagged.hash(x), (tags,)).save(tmp_path / "hash.saturant")
    assert lists(st.load(tmp_path / "hash.saturant")(tags)) == lists(jagged.hash(tags))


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
