import pytest

from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Lookup, symbol
from saturant.graph.sizes.strides import loop_order, memory_order, run_stride

N = symbol("N")
ROW, COLUMN = Axis(1, N), Axis(0, N)
i, j = ROW.expr, COLUMN.expr
PANELS = ar.floordiv(j, 16) * 160 + ar.mod(j, 16)


@pytest.mark.parametrize(
    ("address", "run", "stride"),
    [
        (i * N + j, 1, 1),
        (j * N + i, 8, N),
        (N - 1 - j, 8, -1),
        (i, 8, 0),
        (j * j, 8, None),
        (PANELS, 16, 1),
        (PANELS, 32, None),
        (PANELS, 1, None),
        (ar.mod(j + 8, 16), 8, 1),
        (ar.mod(j + 3, 16), 8, None),
        (ar.mod(j + i, 16), 8, None),
        (ar.mod(j, N * 8), 8, 1),
        (ar.floordiv(ar.mod(j, 48), 16), 8, 0),
        (Lookup(0, (i,), N).expr * N + j, 8, 1),
        (Lookup(0, (j,), N).expr, 8, None),
    ],
)
def test_strides(address, run, stride):
    assert run_stride(address, COLUMN, run) == stride


def test_a_map_follows_its_store_and_then_what_it_transposes():
    batch = Axis(2, N)
    read, store = (batch.expr * N + i) * N + j, (j * N + batch.expr) * N + i
    assert loop_order([COLUMN, ROW, batch], [read], [store]) == (batch, COLUMN, ROW)


@pytest.mark.parametrize("address", [j * N + i, (N - 1 - j) * N + i, PANELS * N + i])
def test_axes_are_ordered_as_memory_is(address):
    assert memory_order((ROW, COLUMN), address) == memory_order((COLUMN, ROW), address)
    assert memory_order((ROW, COLUMN), address) == (COLUMN, ROW)
