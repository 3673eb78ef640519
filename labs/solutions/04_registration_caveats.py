"""Solutions to lab 04. Run this file, or copy a function into the notebook."""

import lablib
from lablib import Cuda, MiB
from lablib.course.registration import lesson


def doubled_rows(table, work):
    """Each row has its own device pointer, and is in use until its kernel has finished."""
    import cupy as cp
    from cupy.cuda import runtime

    from lablib import gpu

    doubled = []
    for row in table:
        runtime.hostRegister(row.ctypes.data, row.nbytes, 0)
        pointer = runtime.pointerGetAttributes(row.ctypes.data).devicePointer
        doubled.append(gpu.device_array(pointer, row.nbytes).view(cp.float32) * 2)
        work()
        cp.cuda.get_current_stream().synchronize()
        runtime.hostUnregister(row.ctypes.data)
    return doubled


@lablib.program
def let_go(cuda: Cuda):
    """Wait, unregister, release. Unregistering is seen to wait, but does not promise to."""
    pages, device, stream = cuda.pageable(4 * MiB), cuda.malloc(4 * MiB), cuda.stream()
    cuda.host_write(pages)
    cuda.host_register(pages)
    cuda.busy(1, stream=stream)
    cuda.memcpy_async(device, pages, stream=stream)
    cuda.launch(reads=[device], stream=stream)
    cuda.host_work(1)
    cuda.stream_synchronize(stream)
    cuda.host_unregister(pages)
    cuda.release(pages)


marks = [lesson.row_by_row.mark(doubled_rows), lesson.let_go.mark(let_go())]
print(*marks, sep="\n\n")
