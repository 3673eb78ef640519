"""`load_file` on a real GPU."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lablib
from lablib import GiB, MiB
from lablib.errors import Unavailable
from lablib.loading.ring import Reader

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture(autouse=True, params=["readers in C", "Python threads"])
def _either_loader(request, monkeypatch):
    from lablib.loading import loader, reader_pool

    def no_compiler():
        raise Unavailable("There is no C compiler on PATH.", "Install gcc or clang.")

    in_c = request.param == "readers in C"
    if not in_c:
        monkeypatch.setattr(reader_pool, "pool_library", no_compiler)
    elif sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    loader.shared_loader.cache_clear()
    assert isinstance(loader.shared_loader(), loader.PoolLoader) == in_c
    yield
    loader.shared_loader.cache_clear()


def random_file(path, size):
    data = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
    data.tofile(path)
    return data


# 88 MiB is a whole number of either loader's chunks.
@pytest.mark.parametrize("size", [0, 1, 4097, 88 * MiB - 1, 88 * MiB, 88 * MiB + 1, 200 * MiB + 3])
def test_the_bytes_arrive(cp, tmp_path, size):
    data = random_file(tmp_path / "données 1", size)
    loaded = lablib.load_file(tmp_path / "données 1")
    assert isinstance(loaded, cp.ndarray)
    assert loaded.dtype == cp.uint8
    assert np.array_equal(loaded.get(), data)


def test_a_file_over_4_gib_needs_no_more_pinned_memory(cp, tmp_path):
    from lablib.loading.loader import shared_loader

    if cp.cuda.runtime.memGetInfo()[0] < 5 * GiB:
        pytest.skip("needs 5 GiB of free GPU memory")
    marks = {0: 1, 2 * GiB + 1: 2, 4 * GiB - 1: 3, 4 * GiB + MiB: 4}
    with (tmp_path / "sparse").open("wb") as file:
        for offset, value in marks.items():
            file.seek(offset)
            file.write(bytes([value]))
    loaded = lablib.load_file(tmp_path / "sparse", out=cp.full(4 * GiB + MiB + 1, 9, cp.uint8))
    assert {offset: int(loaded[offset]) for offset in marks} == marks
    assert sum(int(loaded[lo : lo + GiB].sum()) for lo in range(0, len(loaded), GiB)) == 10
    assert 0 < shared_loader().pinned_bytes <= 128 * MiB


def test_a_larger_out_of_any_type_keeps_its_tail(cp, tmp_path):
    data, out = random_file(tmp_path / "f", 1000), cp.ones((20, 20), cp.float32)
    loaded = lablib.load_file(tmp_path / "f", out=out)
    assert loaded.data.ptr == out.data.ptr
    assert np.array_equal(loaded.get(), data)
    assert (out.ravel()[250:] == 1).all()


def test_the_load_follows_work_queued_on_out(cp, tmp_path):
    from lablib import gpu

    data, out = random_file(tmp_path / "f", 20 * MiB), cp.zeros(20 * MiB, cp.uint8)
    out += 1
    with cp.cuda.Stream(non_blocking=True) as stream:
        gpu.busy(150, stream)
        out += 1
        lablib.load_file(tmp_path / "f", out=out)
    stream.synchronize()
    assert np.array_equal(out.get(), data)


def test_short_reads_and_several_callers(cp, tmp_path, monkeypatch):
    data, read_some = random_file(tmp_path / "f", 30 * MiB + 5), Reader._read_some
    monkeypatch.setattr(Reader, "_read_some", lambda s, view, at: read_some(s, view[:99_991], at))
    with ThreadPoolExecutor(3) as pool:
        loads = list(pool.map(lablib.load_file, [tmp_path / "f"] * 3))
    assert all(np.array_equal(loaded.get(), data) for loaded in loads)


def test_a_shrinking_file_is_an_error_and_the_next_load_works(cp, tmp_path, monkeypatch):
    data, open_file = random_file(tmp_path / "f", 100 * MiB), Reader.__init__

    def open_then_shrink(reader, path):
        open_file(reader, path)
        os.truncate(path, 10 * MiB)

    monkeypatch.setattr(Reader, "__init__", open_then_shrink)
    with pytest.raises(lablib.LabError, match="shrank"):
        lablib.load_file(tmp_path / "f")
    assert np.array_equal(lablib.load_file(tmp_path / "f").get(), data[: 10 * MiB])


def test_a_file_too_large_for_the_gpu(cp, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2 * cp.cuda.runtime.memGetInfo()[1])
    with pytest.raises(lablib.LabError, match="too large"):
        lablib.load_file(tmp_path / "sparse")


def test_an_unsuitable_out_is_left_alone(cp, tmp_path):
    random_file(tmp_path / "f", 100)
    for out in (np.zeros(100, np.uint8), cp.zeros(99, cp.uint8), cp.zeros(200, cp.uint8)[::2]):
        with pytest.raises(lablib.LabError, match="out must be"):
            lablib.load_file(tmp_path / "f", out=out)
        assert not out.any()
