import mmap

import numpy as np

from saturant.system import pages


def test_an_array_keeps_its_pages_until_its_last_view_dies(monkeypatch):
    monkeypatch.setattr(pages, "_SLAB_BYTES", 16 * mmap.PAGESIZE)
    released, release = [], pages._release
    monkeypatch.setattr(pages, "_release", lambda *x: released.append(x[2]) or release(*x))
    sizes, arena = [x * mmap.PAGESIZE + 1 for x in (0, 4, 5, 6, 20)], pages.PageArena()
    arrays = [arena.take(size) for size in sizes]
    for number in range(len(sizes)):
        arrays[number][:] = number + 1
    view = arrays.pop(2)[1:].view(np.uint16).reshape(2, -1).T
    assert not released
    assert (view == 0x303).all()
    del view
    assert released == [6 * mmap.PAGESIZE]
    assert [(len(x), {*x.tolist()}) for x in arrays] == [(sizes[n], {n + 1}) for n in (0, 1, 3, 4)]
