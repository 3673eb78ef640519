"""The real probe, worker and experiments, on doubles of machines that we do not have."""

import errno
import os
import signal
import subprocess
import sys
import threading

import pytest

import lablib
from lablib import GiB, MiB
from lablib.cli import main
from lablib.course.places import experiments as places
from lablib.course.registration import experiments as registration
from lablib.course.resize import experiments as resize
from lablib.course.stale import experiments as stale
from lablib.errors import NoRoom, Unavailable
from lablib.live.client import WORKER
from lablib.live.failures import cannot_launch, explain, is_a_lack
from lablib.recordings import measuring
from tests.cuda_double import install, raising
from tests.doubles import pretend_gpu, ship

ASYNC_COPY = "cudaMemcpyAsync, DeviceToDevice"
BAD_ARCHITECTURE = "nvrtc: error: invalid value for --gpu-architecture (-arch)"


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    yield
    WORKER.stop()


def test_spins_and_gates_submit_batched_launches(monkeypatch, tmp_path):
    @lablib.experiment
    def gate_runs_out():
        from lablib.gpu.timing import gate

        with gate(ms=1) as ran_out:
            return ran_out()

    install(monkeypatch, tmp_path)
    monkeypatch.setenv("LABLIB_MODE", "live")
    assert len(stale.watch_arrival(ASYNC_COPY, MiB)["arrived_ms"]) == 64
    assert gate_runs_out().value is True


def test_a_spin_ends_when_the_bytes_never_arrive(monkeypatch, tmp_path):
    change = """
        import itertools, time
        runtime.cudaStreamQuery = lambda _: (Status.cudaErrorNotReady,)
        time.perf_counter = itertools.count().__next__
    """
    install(monkeypatch, tmp_path, change)
    result = stale.watch_arrival(ASYNC_COPY, MiB)
    assert (bool(result), result.source.why) == (True, "The GPU did not finish within 5 s.")


def test_a_small_gpu_with_old_bindings_runs_what_it_can(monkeypatch, tmp_path):
    @lablib.program
    def calls_back(cuda):
        cuda.host_func()

    install(monkeypatch, tmp_path, "__version__ = '12.8.0'")
    machine = measuring.this_machine()[1]
    assert (machine.attributes["CanMapHostMemory"], machine.attributes["L2CacheSize"]) == (1, 0)
    assert "pools" not in machine.features
    assert "cuda-bindings>=12.9.2" in str(lablib.run(calls_back()).source)

    large = resize.add_to(8 * GiB)
    assert (large["size"], large.live) == (8 * GiB, False)
    assert "17 GiB is more than the 3 GiB of free GPU memory" in str(large.source)
    with pytest.raises(NoRoom, match="Use a smaller size"):
        resize.add_to(9 * GiB)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_what_cannot_be_pinned_comes_from_the_recording(monkeypatch, tmp_path):
    install(monkeypatch, tmp_path)
    result = registration.register_over_4_gib(bits=32)
    assert (result["status"], result.live) == ("cudaSuccess", False)
    assert "cannot pin 1,048,576 bytes" in result.source.why
    assert "cudaErrorMemoryAllocation" in registration.flags_and_pointers().source.why
    monkeypatch.setenv("LABLIB_MODE", "live")
    with pytest.raises(NoRoom):
        registration.register_over_4_gib(bits=32)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (f"cupy.RawModule = raising(RuntimeError({BAD_ARCHITECTURE!r}))", "the cuda12 extra"),
        ("del KERNELS['fill']", "7 + 1 gave 1"),
    ],
)
@pytest.mark.usefixtures("quick_doctor")
def test_the_probe_runs_a_kernel(monkeypatch, tmp_path, capsys, change, said):
    install(monkeypatch, tmp_path, change)
    result = places.machine_check()
    assert (bool(result), result.live) == (True, False)
    assert said in str(result.source)
    assert main(["doctor"]) == 0
    out = capsys.readouterr().out
    assert result.source.why in out
    assert result.source.remedy in out
    assert "live\n" not in out


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (BAD_ARCHITECTURE, "GTX 10xx"),
        ("CUDA_ERROR_NO_BINARY_FOR_GPU: no kernel image is available", "GTX 10xx"),
        ("CUDA_ERROR_UNSUPPORTED_PTX_VERSION: the provided PTX", "driver is too old"),
        ('catastrophic error: cannot open source file "cuda_fp16.h"', "CUDA headers"),
        ("Failed to find CUDA headers. Please install", "CUDA headers"),
        ("cudaErrorDevicesUnavailable: busy or unavailable", "compute mode"),
        ("CUDA_ERROR_DEVICE_UNAVAILABLE: busy or unavailable", "compute mode"),
        ("cudaErrorMemoryAllocation: out of memory", "memory is full"),
        ("cudaErrorUnknown: unknown error", "(cudaErrorUnknown)"),
    ],
)
def test_each_failure_to_launch_has_its_cause_and_remedy(error, said):
    assert said in str(cannot_launch(RuntimeError(error)))


@pytest.mark.parametrize(
    "lack",
    [
        (subprocess, "Popen", raising(OSError(errno.EAGAIN, "no more processes"))),
        (sys, "executable", None),
        (threading.Thread, "start", raising(RuntimeError("can't start new thread"))),
    ],
    ids=lambda lack: lack[1],
)
def test_auto_falls_back_where_no_worker_can_start(monkeypatch, tmp_path, lack):
    install(monkeypatch, tmp_path)
    monkeypatch.setattr(*lack)
    result = places.machine_check()
    assert result["kernel_ran"]
    assert result.source.why.startswith("No worker process can be started")
    assert WORKER.pid is None
    monkeypatch.setenv("LABLIB_MODE", "live")
    with pytest.raises(Unavailable, match="No worker process"):
        places.machine_check()


@pytest.mark.parametrize(
    ("error", "is_lack"),
    [
        (MemoryError(), True),
        (OSError(errno.ENOSPC, "No space left on device"), True),
        (RuntimeError("cudaErrorMemoryAllocation: out of memory"), True),
        (RuntimeError("cudaErrorInvalidValue: invalid argument"), False),
        (OSError(errno.EINVAL, "Invalid argument"), False),
    ],
)
def test_a_refusal_is_not_called_a_broken_line(error, is_lack):
    explained = explain(error, __file__)
    assert "Mend" not in explained.remedy
    assert is_a_lack(explained) is is_lack


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_worker_killed_for_want_of_memory_gives_way_to_the_recording(monkeypatch, tmp_path):
    killed = lablib.experiment(lambda: os.kill(os.getpid(), signal.SIGKILL))
    ship(monkeypatch, tmp_path, [(killed.request(), "recorded")])
    pretend_gpu(monkeypatch, tmp_path, "auto")
    result = killed()
    assert (result.value, "want of memory" in result.source.why) == ("recorded", True)
