"""The runner, the helpers and the worker on a real GPU."""

import _thread
import shutil
import subprocess
import sys
import threading

import psutil
import pytest

import lablib
from lablib import GiB, MiB
from lablib.cli.validation.fuzz import fuzz
from lablib.cli.validation.native import built, compare_exports
from lablib.course.places import experiments as places
from lablib.course.stale import experiments as stale
from lablib.errors import CudaError
from lablib.live.client import WORKER

pytestmark = pytest.mark.gpu


@lablib.program
def read_after_copy(cuda, wait):
    result, mapped, done = cuda.malloc(MiB), cuda.host_alloc(MiB, mapped=True), cuda.event()
    cuda.busy(1)
    cuda.launch(writes=[result])
    cuda.memcpy_async(cuda.device_pointer(mapped), result, kind="device_to_device")
    cuda.event_record(done)
    if wait:
        getattr(cuda, wait)(done)
    cuda.host_read(mapped)


@lablib.experiment
def free_memory():
    from cuda.bindings import runtime as rt

    return rt.cudaMemGetInfo()[1]


@lablib.experiment
def misuse(expression):
    import cupy as cp
    from cuda.bindings import runtime as rt

    from lablib import gpu

    held = gpu.buffer("device", 64 * MiB), gpu.buffer("pinned", 64 * MiB)
    eval(expression, {"gpu": gpu, "cp": cp, "rt": rt, "held": held})


@pytest.mark.parametrize("wait", ["event_synchronize", "event_poll"])
def test_a_wait_leaves_no_stale_read(wait):
    run = lablib.run(read_after_copy(wait), trials=200)
    assert (run.live, run.trials, run.wrong) == (True, 200, 0)


def test_the_timeline_keeps_stream_order():
    work = [row for row in lablib.run(read_after_copy(None), 1).timeline if row.ended is not None]
    times = [time for row in work for time in (row.began, row.ended)]
    assert len(work) == 3
    assert times == sorted(times)
    assert work[0].ended - work[0].began >= 0.99


def test_blocking_downloads_are_never_stale():
    counts = {row["spelling"]: row["stale"] for row in stale.stale_by_spelling(MiB)}
    assert counts["cudaMemcpy, DeviceToHost"] == 0


@pytest.mark.gpu("registration", "pools")
def test_no_random_safe_program_goes_wrong():
    report = fuzz(60, first_seed=5000)
    assert report["verdicts"][0]["programs"] >= 20
    assert report["safe_seeds_that_went_wrong"] == []


def test_a_failing_call_is_the_result_of_a_run():
    @lablib.program
    def twice(cuda):
        pages = cuda.pageable(MiB)
        cuda.host_register(pages)
        cuda.host_register(pages)

    assert lablib.run(twice()).fault == "cudaErrorHostMemoryAlreadyRegistered"


def test_the_lab_goes_on_after_a_fault():
    places.touch("CPU", "device")
    places.touch("kernel", "pageable")
    assert places.touch("kernel", "device")["read"] == 7


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("gpu.buffer('device', 0)", "above zero"),
        ("gpu.buffer('pinned', -4)", "above zero"),
        ("gpu.buffer('device', 1 << 50)", "free GPU memory"),
        ("gpu.buffer('pinned', 1 << 50)", "free host memory"),
        ("gpu.buffer('managed', 4)", "not a kind of memory"),
        ("cp.empty(1 << 50)", "smaller size"),
        ("gpu.check(rt.cudaMalloc(1 << 50))", "smaller size"),
        ("gpu.busy(1, stream=3)", "cupy.cuda.Stream"),
        ("gpu.busy(5000)", "at most 200 ms"),
        ("gpu.fill(bytearray(4), 1)", "Expected a buffer"),
        ("gpu.copy(held[0], bytearray(4))", "Expected a buffer"),
        ("gpu.copy(gpu.buffer('device', 4), held[0])", "destination"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(expression, cause):
    free_memory()
    worker = WORKER.pid
    with pytest.raises(lablib.LabError, match=cause) as raised:
        misuse(expression)
    assert len(str(raised.value)) < 400
    assert not psutil.pid_exists(worker)


def test_a_cuda_error_carries_its_code():
    with pytest.raises(CudaError) as raised:
        misuse("gpu.check(rt.cudaHostUnregister(held[1].ptr + (1 << 40)))")
    assert raised.value.code.startswith("cudaError")


def test_a_program_too_large_for_the_gpu_is_explained():
    with pytest.raises(lablib.LabError, match="free GPU memory"):
        lablib.run(lablib.program(lambda cuda: cuda.malloc(100_000 * GiB))())


def test_runs_give_their_memory_back():
    lablib.run(read_after_copy("event_poll"), 1)
    before = free_memory().value
    lablib.run(lablib.program(lambda cuda: cuda.memset(cuda.malloc(256 * MiB)))(), 1)
    misuse("None")
    assert free_memory().value > before - 32 * MiB


def test_an_interrupt_ends_the_worker():
    free_memory()
    worker = WORKER.pid
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        lablib.run(read_after_copy(None), trials=100_000)
    assert not psutil.pid_exists(worker)


def test_a_result_says_when_other_work_was_on_the_gpu():
    spin = (
        "from lablib import gpu\n"
        "for n in range(1000):\n"
        "    gpu.busy(20); gpu.wait_for_gpu(); print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        source = places.machine_check().source
        other.kill()
    assert "other work was on the GPU" in str(source)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_an_exported_safe_program_is_never_wrong():
    (row,) = compare_exports([read_after_copy("event_poll")])
    assert (row["runner"], row["C++"]) == (0, 0)


WRITES_TO_A_FILE = """
#include <sys/mman.h>
#include <unistd.h>
__global__ void mark(char *bytes) { bytes[threadIdx.x] = 7; }
int main() {
    int file = memfd_create("lab", 0);
    if (ftruncate(file, 256)) return 1;
    char *pages = (char *)mmap(0, 256, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), *alias, last;
    if (cudaHostRegister(pages, 256, cudaHostRegisterMapped)) return 2;
    cudaHostGetDevicePointer(&alias, pages, 0);
    mark<<<1, 256>>>(alias);
    return cudaDeviceSynchronize() || pread(file, &last, 1, 255) != 1 || last != 7;
}
"""


@pytest.mark.gpu("linux", "registration")
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer on PATH")
def test_the_sanitizer_passes_a_stale_read_and_a_write_to_a_file():
    with built([read_after_copy(None).to_cuda(20), WRITES_TO_A_FILE]) as executables:
        for executable in executables:
            done = subprocess.run(["compute-sanitizer", executable], capture_output=True, text=True)
            print(done.stdout)
            assert done.returncode == 0
            assert "ERROR SUMMARY: 0 errors" in done.stdout
