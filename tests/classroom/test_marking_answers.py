"""Programs as different learners would write them: right ones, and near misses."""

import pytest

import lablib
from lablib import MiB
from lablib.course.clocks import lesson as clocks
from lablib.course.files import lesson as files
from lablib.course.pageable import lesson as pageable
from lablib.course.places import lesson as places
from lablib.course.registration import lesson as registration
from lablib.course.stale import lesson as stale
from tests.classroom import rubrics

ANSWERS = []


def answer(exercise, hint=None, **arguments):
    """Lists a program, with a part of the hint that it must get, or None if it is right."""

    def note(function):
        program = lablib.program(function)(**arguments)
        name = "-".join([function.__name__, *(f"{k}={v}" for k, v in arguments.items())])
        ANSWERS.append(pytest.param(exercise, program, hint, id=name))
        return function

    return note


def parts(buffer, size):
    return [buffer[lo : lo + size] for lo in range(0, len(buffer), size)]


@answer(places.first_program)
@answer(places.first_program, "checker objects", wait=False)
def in_place_in_pinned_memory(cuda, wait=True):
    data = cuda.host_alloc(MiB)
    cuda.host_write(data)
    cuda.launch(reads=[data], writes=[data])
    if wait:
        cuda.device_synchronize()
    cuda.host_read(data)


@answer(places.first_program)
@answer(places.first_program, "no longer gets", download=False)
def one_host_buffer_both_ways(cuda, download=True):
    data, on_device, result = cuda.pageable(MiB), cuda.malloc(MiB), cuda.malloc(MiB)
    cuda.memset(result)
    cuda.host_write(data)
    cuda.memcpy(on_device, data)
    cuda.launch(reads=[result, on_device], writes=[result])
    if download:
        cuda.memcpy(data, result)
    cuda.host_read(data)


@answer(clocks.stopwatch)
@answer(clocks.stopwatch, extra="warm-up")
@answer(clocks.stopwatch, extra="event")
@answer(clocks.stopwatch, "outside the two readings", extra="decoy")
@answer(clocks.stopwatch, "no other work", extra="write")
@answer(clocks.stopwatch, "no other work", extra="allocation")
@answer(clocks.stopwatch, "may go on after", extra="memset")
@answer(clocks.stopwatch, "background job", extra="default stream")
@answer(clocks.stopwatch, "background job", extra="free")
@answer(clocks.stopwatch, "two readings as they are", extra="slow reading")
def stopwatch_with_the_background_last(cuda, extra=None):
    pinned, device = cuda.host_alloc(32 * MiB), cuda.malloc(32 * MiB)
    mine, background, spare = cuda.stream(), cuda.stream(), cuda.malloc(1)
    if extra == "warm-up":
        cuda.memcpy_async(device, pinned, stream=mine)
    if extra == "decoy":
        cuda.memcpy_async(device, cuda.host_alloc(32 * MiB), stream=mine)
    cuda.busy(1, stream=mine)
    cuda.busy(4, stream=background)
    cuda.stream_synchronize(mine)
    if extra == "memset":
        cuda.memset_async(device, stream=mine)
    if extra == "default stream":
        cuda.stream_synchronize()
    if extra == "free":
        cuda.free(spare)
    cuda.host_work(1 if extra == "slow reading" else 0)
    if extra == "write":
        cuda.host_write(pinned)
    if extra == "allocation":
        cuda.malloc(MiB)
    cuda.memcpy_async(device, pinned, stream=mine)
    if extra == "event":
        done = cuda.event()
        cuda.event_record(done, stream=mine)
        cuda.event_poll(done)
    else:
        cuda.stream_synchronize(mine)
    cuda.host_work(0)
    cuda.device_synchronize()


@answer(pageable.refill)
@answer(pageable.refill, "cannot overlap", slots=1)
def refill_with_a_stream_for_each_slot(cuda, slots=2):
    staging = parts(cuda.host_alloc(slots * 4 * MiB), 4 * MiB)
    device = parts(cuda.malloc(slots * 4 * MiB), 4 * MiB)
    streams = [cuda.stream() for _ in staging]
    for i in range(3):
        slot = i % slots
        cuda.stream_synchronize(streams[slot])
        cuda.host_write(staging[slot])
        cuda.memcpy_async(device[slot], staging[slot], stream=streams[slot])
        cuda.busy(1, stream=streams[slot])
        cuda.launch(reads=[device[slot]], stream=streams[slot])


@answer(pageable.refill, order=(0, 1, 2))
@answer(pageable.refill, order=(2, 0, 1))
@answer(pageable.refill, "no longer gets", order=(0, 0, 2))
@answer(pageable.refill, "not its own", order=(0, 1, 2), reads_all=True)
def refill_with_the_kernels_afterwards(cuda, order, reads_all=False):
    device = [cuda.malloc(4 * MiB) for _ in range(3)]
    for buffer in device:
        staging = cuda.host_alloc(4 * MiB)
        cuda.host_write(staging)
        cuda.memcpy_async(buffer, staging)
    for i in order:
        cuda.busy(1)
        cuda.launch(reads=device[i:] if reads_all else [device[i]])


@answer(pageable.refill, "input must be ready")
def refill_with_the_upload_inside_the_kernel(cuda):
    device = cuda.malloc(4 * MiB)
    for _ in range(3):
        staging = cuda.host_alloc(4 * MiB)
        cuda.host_write(staging)
        cuda.busy(1)
        cuda.memcpy_async(device, staging)
        cuda.launch(reads=[device])


@answer(rubrics.downloads, order=(0, 1))
@answer(rubrics.downloads, order=(1, 0))
@answer(rubrics.downloads, "no longer gets", order=(0, 0))
def downloads_breadth_first(cuda, order):
    device, host = parts(cuda.malloc(32 * MiB), 16 * MiB), cuda.pageable(32 * MiB)
    cuda.host_register(host)
    results, streams = parts(host, 16 * MiB), [cuda.stream() for _ in range(2)]
    for stream in streams:
        cuda.busy(1, stream=stream)
    for buffer, stream in zip(device, streams, strict=True):
        cuda.launch(writes=[buffer], stream=stream)
    for i in (1, 0):
        cuda.memcpy_async(results[i], device[i], stream=streams[i])
    cuda.host_work(1)
    cuda.device_synchronize()
    for i in order:
        cuda.host_read(results[i])
    cuda.host_unregister(host)


@answer(stale.one_wait)
@answer(stale.one_wait, "one download", decoy=True)
def one_wait_by_a_blocking_download(cuda, decoy=False):
    result, host, stream = cuda.malloc(MiB), cuda.pageable(MiB), cuda.stream()
    cuda.busy(2, stream=stream)
    cuda.launch(writes=[result], stream=stream)
    cuda.host_work(1)
    cuda.memcpy(host, result)
    if decoy:
        cuda.memcpy(result, host)
        cuda.memcpy(host, result)
    cuda.host_read(host)


@answer(stale.one_wait, place=1)
@answer(stale.one_wait, "cannot overlap", place=0)
def one_wait_with_the_work_queued_around_the_cpu(cuda, place):
    result, mapped = cuda.malloc(MiB), cuda.host_alloc(MiB, mapped=True)
    steps = [lambda: cuda.busy(2), lambda: cuda.launch(writes=[result])]
    steps.insert(place, lambda: cuda.host_work(1))
    for step in steps:
        step()
    cuda.memcpy_async(mapped, result)
    cuda.device_synchronize()
    cuda.host_read(mapped)


@answer(rubrics.two_results)
@answer(rubrics.two_results, "cannot overlap", read_early=True)
def two_results_by_a_wait_before_the_second_kernel(cuda, read_early=False):
    result, host = cuda.malloc(MiB), cuda.pageable(MiB)
    cuda.busy(1)
    cuda.launch(writes=[result])
    cuda.memcpy(host, result)
    if read_early:
        cuda.host_read(host)
    cuda.busy(1)
    cuda.launch(writes=[result])
    if not read_early:
        cuda.host_read(host)
    cuda.memcpy(host, result)
    cuda.host_read(host)


@answer(registration.let_go)
@answer(registration.let_go, "released in the end", release="decoy")
@answer(registration.let_go, "released in the end", release=None)
def let_go_half_by_half(cuda, release="pages"):
    pages, device = cuda.pageable(4 * MiB), cuda.malloc(4 * MiB)
    stream, uploaded = cuda.stream(), cuda.event()
    cuda.busy(1, stream=stream)
    for source, target in zip(parts(pages, 2 * MiB), parts(device, 2 * MiB), strict=True):
        cuda.host_register(source)
        cuda.host_write(source)
        cuda.memcpy_async(target, source, stream=stream)
    cuda.event_record(uploaded, stream=stream)
    cuda.launch(reads=[device], stream=stream)
    cuda.host_work(1)
    cuda.event_synchronize(uploaded)
    for half in parts(pages, 2 * MiB):
        cuda.host_unregister(half)
    if release:
        cuda.release(pages if release == "pages" else cuda.pageable(4 * MiB))


@answer(registration.let_go, "upload straight from them")
def let_go_of_pages_that_nothing_uses(cuda):
    pages, pinned, device = cuda.pageable(4 * MiB), cuda.host_alloc(4 * MiB), cuda.malloc(4 * MiB)
    cuda.host_register(pages)
    cuda.host_unregister(pages)
    cuda.host_write(pinned)
    cuda.busy(1)
    cuda.memcpy_async(device, pinned)
    cuda.launch(reads=[device])
    cuda.host_work(1)
    cuda.release(pages)


@answer(rubrics.next_input)
@answer(rubrics.next_input, mapped=False)
@answer(rubrics.next_input, "may pin 2 MiB", slots=3)
@answer(rubrics.next_input, "cannot overlap", slots=1)
def next_input_through_its_device_pointer(cuda, slots=2, mapped=True):
    inputs = [cuda.host_alloc(MiB, mapped=mapped) for _ in range(slots)]
    streams = [cuda.stream() for _ in inputs]
    for i in range(3):
        cuda.stream_synchronize(streams[i % slots])
        cuda.host_write(inputs[i % slots])
        cuda.busy(1, stream=streams[i % slots])
        cuda.launch(reads=[cuda.device_pointer(inputs[i % slots])], stream=streams[i % slots])


@answer(rubrics.next_input)
def next_input_written_one_ahead(cuda):
    inputs, stream = parts(cuda.host_alloc(2 * MiB, mapped=True), MiB), cuda.stream()
    cuda.host_write(inputs[0])
    for i in range(3):
        cuda.busy(1, stream=stream)
        cuda.launch(reads=[inputs[i % 2]], stream=stream)
        if i < 2:
            cuda.host_write(inputs[(i + 1) % 2])
        cuda.stream_synchronize(stream)


@answer(files.small_ring)
@answer(files.small_ring, pieces=True)
@answer(files.small_ring, "in their place", pieces=True, order=-1)
def ring_with_a_stream_for_each_slot(cuda, pieces=False, order=1):
    out = [cuda.malloc(4 * MiB) for _ in range(5)] if pieces else [cuda.malloc(20 * MiB)]
    chunks = [chunk for buffer in out for chunk in parts(buffer, 4 * MiB)]
    slots, streams = parts(cuda.host_alloc(8 * MiB), 4 * MiB), [cuda.stream(), cuda.stream()]
    cuda.busy(3, stream=streams[0])
    for i, chunk in enumerate(chunks[::order]):
        cuda.stream_synchronize(streams[i % 2])
        cuda.host_write(slots[i % 2])
        cuda.memcpy_async(chunk, slots[i % 2], stream=streams[i % 2])
    cuda.launch(reads=out)


@answer(rubrics.make_it_safe)
@answer(rubrics.keep_the_overlap)
@answer(rubrics.keep_the_overlap, separate=True)
@answer(rubrics.make_it_safe, "in their place", order=-1)
def pipeline_with_a_stream_for_each_slot(cuda, separate=False, order=1, chunk=8 * MiB):
    results = (
        [cuda.host_alloc(chunk) for _ in range(4)] if separate else [cuda.host_alloc(32 * MiB)]
    )
    chunks = [part for buffer in results for part in parts(buffer, chunk)]
    slots = [
        (cuda.host_alloc(chunk), cuda.malloc(chunk), cuda.malloc(chunk), cuda.stream())
        for _ in range(2)
    ]
    for i, result in enumerate(chunks[::order]):
        staging, source, target, stream = slots[i % 2]
        cuda.stream_synchronize(stream)
        cuda.host_write(staging)
        cuda.memcpy_async(source, staging, stream=stream)
        cuda.busy(1, stream=stream)
        cuda.launch(reads=[source], writes=[target], stream=stream)
        cuda.memcpy_async(result, target, stream=stream)
    cuda.device_synchronize()
    for buffer in results:
        cuda.host_read(buffer)


@answer(rubrics.make_it_safe)
@answer(rubrics.make_it_safe, at_once=True)
@answer(rubrics.keep_the_overlap, "hold the CPU up")
def pipeline_with_blocking_copies(cuda, at_once=False, chunk=8 * MiB):
    staging, device, results = (
        cuda.pageable(chunk),
        cuda.malloc(4 * chunk),
        cuda.pageable(4 * chunk),
    )
    for buffer in parts(device, chunk):
        cuda.host_write(staging)
        cuda.memcpy(buffer, staging)
        cuda.busy(1)
        cuda.launch(reads=[buffer], writes=[buffer])
    size = 4 * chunk if at_once else chunk
    for target, source in zip(parts(results, size), parts(device, size), strict=True):
        cuda.memcpy(target, source)
    cuda.host_read(results)


@answer(registration.let_go, "ahead of the first upload")
def earlier_work_beside_the_upload(cuda):
    pages, device = cuda.pageable(4 * MiB), cuda.malloc(4 * MiB)
    mine, other = cuda.stream(), cuda.stream()
    cuda.host_write(pages)
    cuda.host_register(pages)
    cuda.busy(1, stream=other)
    cuda.memcpy_async(device, pages, stream=mine)
    cuda.launch(reads=[device])
    cuda.host_work(1)
    cuda.device_synchronize()
    cuda.host_unregister(pages)
    cuda.release(pages)


@answer(pageable.refill, "before it gives the GPU the work")
@answer(pageable.refill, "writes less", size=MiB)
def all_batches_written_first(cuda, size=4 * MiB):
    batches, device = [cuda.host_alloc(size) for _ in range(3)], cuda.malloc(size)
    for batch in batches:
        cuda.host_write(batch)
    for batch in batches:
        cuda.memcpy_async(device, batch)
        cuda.busy(1)
        cuda.launch(reads=[device])


@answer(rubrics.two_results, "the CPU waits until")
def events_after_blocking_copies(cuda):
    result, copied = cuda.malloc(MiB), [cuda.event(), cuda.event()]
    mapped = [cuda.host_alloc(MiB, mapped=True) for _ in copied]
    for buffer, event in zip(mapped, copied, strict=True):
        cuda.busy(1)
        cuda.launch(writes=[result])
        cuda.memcpy(cuda.device_pointer(buffer), result, kind="device_to_device")
        cuda.event_record(event)
    for buffer, event in zip(mapped, copied, strict=True):
        cuda.event_synchronize(event)
        cuda.host_read(buffer)


@pytest.mark.parametrize(("exercise", "program", "hint"), ANSWERS)
def test_an_answer_gets_the_mark_that_it_deserves(exercise, program, hint):
    got = exercise.hint_for(program)
    assert got is None if hint is None else hint in (got or ""), got
