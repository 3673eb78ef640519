import re

import lablib
from tests.programs.samples import every_call


def test_each_call_is_listed_by_its_cuda_name():
    heading, *lines = repr(every_call()).splitlines()
    assert heading == "Program every_call, 30 calls"
    assert [re.sub(r"  line \d+ +", "", line) for line in lines] == [
        "cudaMalloc(device, 1 KiB)",
        "malloc(file, 2 KiB)",
        "cudaHostAlloc(pinned, 1 KiB)",
        "cudaHostAlloc(mapped, 1 KiB, cudaHostAllocMapped)",
        "cudaStreamCreate(side, non-blocking)",
        "cudaEventCreate(done)",
        "cudaMallocAsync(scratch, 1 KiB) on side",
        "cudaHostRegister(file[1024:2048])",
        "CPU write(pinned)",
        "cudaMemcpy(device <- pinned, cudaMemcpyHostToDevice)",
        "cudaMemsetAsync(scratch) on side",
        "busy kernel(0.5 ms) on side",
        "kernel(reads device, writes scratch[0:8]) on side",
        "cudaHostGetDevicePointer(mapped)",
        "cudaMemcpyAsync(mapped <- scratch, cudaMemcpyDeviceToDevice) on side",
        "cudaLaunchHostFunc(reads mapped, writes file) on side",
        "cudaFreeAsync(scratch) on side",
        "cudaEventRecord(done) on side",
        "cudaStreamWaitEvent(done)",
        "cudaMemset(device)",
        "CPU work(2 ms)",
        "cudaEventQuery loop(done)",
        "cudaEventSynchronize(done)",
        "cudaStreamSynchronize(side)",
        "CPU read(file)",
        "cudaDeviceSynchronize()",
        "cudaHostUnregister(file[1024:2048])",
        "free(file)",
        "cudaFreeHost(pinned)",
        "cudaFree(device)",
    ]


def test_a_long_program_is_cut_short():
    lines = repr(lablib.program(lambda cuda: [cuda.launch() for _ in range(1040)])()).splitlines()
    assert (len(lines), lines[-1]) == (42, "  ... and 1,000 more")
