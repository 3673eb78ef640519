"""Programs that the listing's and the export's tests share."""

import lablib
from lablib import KiB


@lablib.program
def every_call(cuda):
    device, file = cuda.malloc(KiB), cuda.pageable(2 * KiB)
    pinned, mapped = cuda.host_alloc(KiB), cuda.host_alloc(KiB, mapped=True)
    side, done = cuda.stream(non_blocking=True), cuda.event()
    scratch = cuda.malloc_async(KiB, stream=side)
    cuda.host_register(file[KiB:])
    cuda.host_write(pinned)
    cuda.memcpy(device, pinned, kind="host_to_device")
    cuda.memset_async(scratch, stream=side)
    cuda.busy(0.5, stream=side)
    cuda.launch(reads=[device], writes=[scratch[:8]], stream=side)
    pointer = cuda.device_pointer(mapped)
    cuda.memcpy_async(pointer, scratch, kind="device_to_device", stream=side)
    cuda.host_func(reads=[mapped], writes=[file], stream=side)
    cuda.free_async(scratch, stream=side)
    cuda.event_record(done, stream=side)
    cuda.stream_wait_event(None, done)
    cuda.memset(device)
    cuda.host_work(2)
    cuda.event_poll(done)
    cuda.event_synchronize(done)
    cuda.stream_synchronize(side)
    cuda.host_read(file)
    cuda.device_synchronize()
    cuda.host_unregister(file[KiB:])
    cuda.release(file)
    cuda.free_host(pinned)
    cuda.free(device)


@lablib.program
def awkward_names(cuda):
    new, größe, 入力, 出力 = (cuda.malloc(8) for _ in range(4))
    default, CHECK = cuda.stream(), cuda.event()
    parts = {"*/ $x": cuda.pageable(8), "\\": cuda.host_alloc(8)}
    cuda.launch(reads=[new, 入力], writes=[größe, 出力], stream=default)  # ends in a backslash \
    cuda.host_register(parts["*/ $x"])
    cuda.launch()
    cuda.host_func()
    cuda.event_record(CHECK)


@lablib.program
def empty(cuda):
    pass
