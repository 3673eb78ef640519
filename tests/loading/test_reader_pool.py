import os
import shutil
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest

from lablib import GiB, KiB, MiB
from lablib.errors import BadValue
from lablib.loading import reader_pool
from lablib.loading.reader_pool import ReaderPool
from lablib.loading.ring import FileProblem, Reader, upload_chunks
from tests.loading.doubles import LazyCuda, random_file

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)

CHUNK = 3 * MiB


@pytest.fixture(autouse=True, scope="module")
def _built_outside_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        reader_pool.pool_library()


def load(readers, reader, chunk=CHUNK, cuda=None):
    out, slots = np.zeros(reader.size, np.uint8), np.split(np.zeros(4 * chunk, np.uint8), 4)
    chunks = [(lo, min(lo + chunk, reader.size)) for lo in range(0, reader.size, chunk)]
    with closing(reader), readers.reading(reader) as (fill, filled):
        upload_chunks(cuda or LazyCuda(), out, chunks, slots, None, fill, filled)
    return out.tobytes()


@pytest.mark.parametrize("threads", [1, 2, 16])
@pytest.mark.parametrize(
    "size", [0, 1, 64 * KiB, 64 * KiB + 1, 2 * MiB, 2 * MiB + 1, CHUNK, CHUNK + 1, 9 * CHUNK - 1]
)
def test_every_byte_arrives_with_no_help_from_python(tmp_path, monkeypatch, threads, size):
    path = random_file(tmp_path, size)
    monkeypatch.delattr(Reader, "read_into")
    assert load(ReaderPool(threads), Reader(path)) == path.read_bytes()


def test_one_pool_serves_many_loads_and_sleeps_between_them(tmp_path):
    path, readers = random_file(tmp_path, 5 * MiB + 1), ReaderPool(8)
    for pause in [0, 0.0003, 0.002] * 10:
        assert load(readers, Reader(path), 130_001) == path.read_bytes()
        time.sleep(pause)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1


def test_nothing_is_written_beyond_a_slot(tmp_path):
    path, memory = random_file(tmp_path, MiB), np.zeros(MiB, np.uint8)
    with closing(Reader(path)) as reader, ReaderPool(4).reading(reader) as (fill, filled):
        fill(memory[3:200_003], 7)
        filled()
    assert memory.tobytes() == bytes(3) + path.read_bytes()[7:200_007] + bytes(MiB - 200_003)


def test_offsets_over_4_gib(tmp_path, monkeypatch):
    start, content = 4 * GiB - 100_000, np.random.default_rng(0).bytes(MiB)
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(start)
        file.write(content)
    monkeypatch.delattr(Reader, "read_into")
    slot = np.zeros(MiB, np.uint8)
    with (
        closing(Reader(tmp_path / "sparse")) as reader,
        ReaderPool(4).reading(reader) as (fill, filled),
    ):
        fill(slot, start)
        filled()
    (tmp_path / "sparse").unlink()
    assert slot.tobytes() == content


@pytest.mark.parametrize("fault", ["short", "failed"])
def test_a_chunk_whose_read_goes_wrong_is_read_again(tmp_path, monkeypatch, fault):
    path = random_file(tmp_path, 3 * CHUNK)
    (tmp_path / "start").write_bytes(path.read_bytes()[: CHUNK + 37])
    with (tmp_path / "start").open("rb") as start:
        monkeypatch.setattr(Reader, "fileno", lambda _: start.fileno() if fault == "short" else -1)
        assert load(ReaderPool(4), Reader(path)) == path.read_bytes()


def test_a_file_that_shrinks_is_an_error_and_the_next_load_works(tmp_path):
    path, readers, cuda = random_file(tmp_path, 5 * CHUNK), ReaderPool(4), LazyCuda()
    reader = Reader(path)
    os.truncate(path, 7_000_000)
    with pytest.raises(FileProblem, match=r"shrank.*byte 7,000,000"):
        load(readers, reader, cuda=cuda)
    assert not cuda.pending
    assert load(readers, Reader(path)) == path.read_bytes()


def test_an_interrupted_load_leaves_no_read_running(tmp_path):
    path, slot = random_file(tmp_path, 16 * MiB), np.zeros(16 * MiB, np.uint8)
    readers, reader = ReaderPool(1), Reader(path)
    with pytest.raises(KeyboardInterrupt), closing(reader), readers.reading(reader) as (fill, _):
        fill(slot, 0)
        raise KeyboardInterrupt
    assert slot.tobytes() == path.read_bytes()


def test_reading_too_far_ahead_is_refused(tmp_path):
    with (
        closing(Reader(random_file(tmp_path, 1))) as reader,
        ReaderPool(2).reading(reader) as (fill, _),
    ):
        for _ in range(16):
            fill(np.zeros(1, np.uint8), 0)
        with pytest.raises(BadValue, match="Too many slots"):
            fill(np.zeros(1, np.uint8), 0)


def test_the_threads_end_with_their_pool():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before, readers = threads(), ReaderPool(5)
    started = threads() - before
    assert len(started) == 4
    del readers
    deadline = time.monotonic() + 5
    while started & threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not started & threads()
