"""Host memory that traced code does not free lasts for as long as something points into it."""

import ctypes
import gc
import sys

import psutil
import pytest

import lablib
from streamsan.units import MiB
from tests.checker.learner import run_cell

CELL = """
import ctypes, types
import numpy as np

kept = {{}}

def by_address(ptr, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(ptr), np.uint8)

def by_cast(ptr, size):
    return np.ctypeslib.as_array(ctypes.cast(ptr, ctypes.POINTER(ctypes.c_uint8)), (size,))

def by_interface(ptr, size):
    layout = dict(data=(ptr, False), shape=(size,), typestr="|u1", version=3)
    return np.asarray(types.SimpleNamespace(__array_interface__=layout))

def download(size, count=1):
    import cupy as cp
    runtime, source = cp.cuda.runtime, cp.full(size, 7, np.uint8)
    for _ in range(count):
        ptr = runtime.hostAlloc(size, 0)
        runtime.memcpy(ptr, source.data.ptr, size, runtime.memcpyDeviceToHost)
    {end}
"""
VIEWS = ["by_address", "by_cast", "by_interface"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux takes pages at once.")


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Each `gc.collect()` would otherwise go through all that the session has loaded."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


@on_linux
@pytest.mark.parametrize(
    ("size", "count", "end"),
    [
        (100 * MiB, 1, "assert by_address(ptr, size).min() == 7"),
        (100 * MiB, 1, "return by_cast(ptr, size)"),
        (MiB, 100, "pass"),
    ],
)
def test_five_traces_of_100_mib_leave_nothing_behind(size, count, end):
    download = run_cell(CELL.format(end=end))["download"]
    lablib.trace(download, MiB)
    before = resident()
    for _ in range(5):
        assert not lablib.trace(download, size, count).gaps
    assert resident() - before < 50 * MiB


@pytest.mark.parametrize("size", [64, 4 * MiB])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("end", ["return {}(ptr, size)[1:]", "kept[0] = {}(ptr, size)[1:]"])
def test_a_view_that_outlives_its_trace_keeps_its_values(end, view, size):
    cell = run_cell(CELL.format(end=end.format(view)))
    returned = lablib.trace(cell["download"], size).value
    part = cell["kept"].pop(0, returned)[1:]
    del returned
    gc.collect()
    assert part.min() == part.max() == 7


def test_a_tensor_on_such_memory_keeps_its_values():
    pytest.importorskip("torch")
    end = "import torch; return torch.from_numpy(by_address(ptr, size))"
    tensor = lablib.trace(run_cell(CELL.format(end=end))["download"], 4).value
    gc.collect()
    assert tensor.tolist() == [7] * 4


def test_an_address_that_the_code_keeps_stays_good():
    cell = run_cell(CELL.format(end="kept[0] = ptr + 1"))
    lablib.trace(cell["download"], 4)
    gc.collect()
    assert ctypes.string_at(cell["kept"][0], 3) == bytes([7] * 3)


@on_linux
def test_an_address_that_cannot_be_found_reads_zeros_and_does_not_crash():
    download = run_cell(CELL.format(end="return hex(ptr)"))["download"]
    address = int(lablib.trace(download, 4).value, 16)
    gc.collect()
    assert ctypes.string_at(address, 4) == bytes(4)
