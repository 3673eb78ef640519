"""Small programs with known verdicts. The search of all schedules must give the same ones."""

from functools import partial
from types import SimpleNamespace

import pytest

import lablib
from lablib import MiB
from streamsan.check.ordering import Ordering
from streamsan.check.rules import DOCUMENTED, NOT_CUDA, OBSERVED, RULES, Basis
from tests.checker import schedules

HALF = MiB // 2
CASES = []


def expect(verdict, rule=None):
    """`rule` is the situation that the first finding must cite."""

    def keep(function):
        CASES.append(pytest.param(function, verdict, rule, id=function.__name__))
        return function

    return keep


def build(function):
    """Give a case its buffers, two blocking streams, two non-blocking ones and an event."""

    @lablib.program
    def with_equipment(cuda):
        kit = SimpleNamespace(gpu=cuda.malloc(MiB), gpu2=cuda.malloc(MiB), event=cuda.event())
        kit.pinned, kit.mapped = cuda.host_alloc(MiB), cuda.host_alloc(MiB, mapped=True)
        kit.plain, kit.plain2 = cuda.pageable(MiB), cuda.pageable(MiB)
        kit.a, kit.b = cuda.stream(), cuda.stream()
        kit.x, kit.y = cuda.stream(non_blocking=True), cuda.stream(non_blocking=True)
        function(cuda, kit)

    return with_equipment()


# What a copy leaves undone when it returns.

COPIES = [
    # call, source, destination, then the verdicts on rewriting the source and reading the copy
    ("memcpy", "plain", "gpu", "safe", "race"),
    ("memcpy", "pinned", "gpu", "safe", "safe"),
    ("memcpy", "mapped", "gpu", "safe", "safe"),
    ("memcpy", "gpu", "plain", "safe", "safe"),
    ("memcpy", "gpu", "pinned", "safe", "safe"),
    ("memcpy", "gpu", "mapped", "safe", "safe"),
    ("memcpy", "gpu", "gpu2", "race", "race"),
    ("memcpy", "plain", "plain2", "safe", "safe"),
    ("memcpy", "pinned", "mapped", "safe", "safe"),
    ("memcpy_async", "plain", "gpu", "unpromised", "race"),
    ("memcpy_async", "pinned", "gpu", "race", "race"),
    ("memcpy_async", "gpu", "plain", "unpromised", "unpromised"),
    ("memcpy_async", "gpu", "pinned", "race", "race"),
    ("memcpy_async", "gpu", "mapped", "race", "race"),
    ("memcpy_async", "gpu", "gpu2", "race", "race"),
    ("memcpy_async", "plain", "pinned", "safe", "safe"),
    ("memcpy_async", "pinned", "plain", "safe", "safe"),
    ("memcpy_async", "pinned", "mapped", "safe", "safe"),
]


def copy_then_touch(call, source, destination, touched, cuda, k):
    ends = getattr(k, destination), getattr(k, source)
    sides = ["device" if name.startswith("gpu") else "host" for name in (source, destination)]
    getattr(cuda, call)(*ends, kind="_to_".join(sides) if touched.endswith("kind") else "default")
    if touched.startswith("source") and sides[0] == "device":
        cuda.launch(writes=[ends[1]], stream=k.x)
    elif touched.startswith("source"):
        cuda.host_write(ends[1])
    elif sides[1] == "device":
        cuda.launch(reads=[ends[0]], stream=k.x)
    else:
        cuda.host_read(ends[0])


CASES += [
    pytest.param(
        partial(copy_then_touch, *row[:3], end + spelling),
        verdict,
        None,
        id="-".join((*row[:3], end + spelling)),
    )
    for row in COPIES
    for end, verdict in zip(("source", "destination"), row[3:], strict=True)
    for spelling in ("", "_with_kind")
]


@expect("race", "cudaMemcpyAsync, device to pinned")
def result_read_while_it_downloads(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.a)
    cuda.memcpy_async(k.pinned, k.gpu, stream=k.a)
    cuda.host_read(k.pinned)


@expect("unpromised", "cudaMemcpyAsync, device to pageable")
def pageable_download_taken_for_a_wait(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.a)
    cuda.memcpy_async(k.plain, k.gpu, stream=k.a)
    cuda.host_read(k.plain)


@expect("race", "cudaMemcpyAsync, pinned to device")
def staging_buffer_refilled_during_upload(cuda, k):
    cuda.host_write(k.pinned)
    cuda.memcpy_async(k.gpu, k.pinned, stream=k.a)
    cuda.host_write(k.pinned)


@expect("race", "cudaMemcpy, pageable to device")
def non_blocking_stream_overtakes_pageable_upload(cuda, k):
    cuda.host_write(k.plain)
    cuda.memcpy(k.gpu, k.plain)
    cuda.launch(reads=[k.gpu], stream=k.x)


@expect("safe")
def blocking_stream_follows_pageable_upload(cuda, k):
    cuda.host_write(k.plain)
    cuda.memcpy(k.gpu, k.plain)
    cuda.launch(reads=[k.gpu], stream=k.a)


@expect("safe")
def pageable_upload_waits_for_blocking_streams(cuda, k):
    cuda.host_func(writes=[k.plain, k.pinned], stream=k.a)
    cuda.memcpy(k.gpu, k.plain)
    cuda.host_read(k.pinned)


@expect("race", "pageable source")
def pageable_source_read_ahead_of_its_stream(cuda, k):
    cuda.host_func(writes=[k.plain], stream=k.a)
    cuda.memcpy_async(k.gpu, k.plain, stream=k.a)


@expect("safe")
def pinned_source_read_in_stream_order(cuda, k):
    cuda.host_func(writes=[k.pinned], stream=k.a)
    cuda.memcpy_async(k.gpu, k.pinned, stream=k.a)


@expect("unpromised")
def round_trip_through_pageable_memory(cuda, k):
    cuda.memcpy_async(k.plain, k.gpu, stream=k.a)
    cuda.memcpy_async(k.gpu2, k.plain, stream=k.a)


@expect("race", "default stream")
def blocking_download_ignores_non_blocking_stream(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.x)
    cuda.memcpy(k.plain, k.gpu)


# A mapped buffer and its device pointer.


@expect("unpromised", "cudaMemcpy, device to device, one end mapped")
def classic_copy_into_mapped(cuda, k):
    cuda.launch(writes=[k.gpu])
    cuda.memcpy(cuda.device_pointer(k.mapped), k.gpu, kind="device_to_device")
    cuda.host_read(k.mapped)


@expect("unpromised", "cudaMemcpy, device to device, one end mapped")
def classic_copy_out_of_mapped(cuda, k):
    cuda.memcpy(k.gpu, cuda.device_pointer(k.mapped), kind="device_to_device")
    cuda.host_write(k.mapped)


@expect("race", "cudaMemcpyAsync, device to device")
def async_copy_into_mapped(cuda, k):
    cuda.launch(writes=[k.gpu])
    cuda.memcpy_async(cuda.device_pointer(k.mapped), k.gpu, kind="device_to_device")
    cuda.host_read(k.mapped)


@expect("safe")
def copy_into_mapped_and_poll(cuda, k):
    cuda.launch(writes=[k.gpu])
    cuda.memcpy(cuda.device_pointer(k.mapped), k.gpu, kind="device_to_device")
    cuda.event_record(k.event)
    cuda.event_poll(k.event)
    cuda.host_read(k.mapped)


@expect("safe")
def default_kind_counts_a_device_pointer_as_pinned(cuda, k):
    cuda.memcpy(cuda.device_pointer(k.mapped), k.gpu)
    cuda.host_read(k.mapped)


@expect("race", "kernel launch")
def kernel_writes_through_a_slice_of_the_device_pointer(cuda, k):
    cuda.launch(writes=[cuda.device_pointer(k.mapped[HALF:])[:8]])
    cuda.host_read(k.mapped[HALF + 7 :])


@expect("race", "kernel launch")
def time_passing_orders_nothing(cuda, k):
    cuda.launch(writes=[k.pinned])
    cuda.host_work(1000)
    cuda.host_read(k.pinned)


# Slices.


@expect("safe")
def one_half_refilled_while_the_other_uploads(cuda, k):
    cuda.host_write(k.pinned[:HALF])
    cuda.memcpy_async(k.gpu[:HALF], k.pinned[:HALF], stream=k.a)
    cuda.host_write(k.pinned[HALF:])


@expect("race", "streams")
def halves_that_share_one_byte(cuda, k):
    cuda.launch(writes=[k.gpu[: HALF + 1]], stream=k.a)
    cuda.launch(writes=[k.gpu[HALF:]], stream=k.b)


@expect("race")
def older_slice_still_pending_behind_a_newer_one(cuda, k):
    cuda.launch(writes=[k.gpu[:HALF]], stream=k.a)
    cuda.launch(writes=[k.gpu[HALF:]], stream=k.a)
    cuda.launch(reads=[k.gpu[:1]], stream=k.b)


@expect("safe")
def readers_never_conflict(cuda, k):
    cuda.launch(reads=[k.pinned], stream=k.x)
    cuda.launch(reads=[k.pinned], stream=k.y)
    cuda.host_read(k.pinned)


@expect("race")
def writer_waits_for_only_one_of_two_readers(cuda, k):
    cuda.launch(reads=[k.pinned], stream=k.x)
    cuda.launch(reads=[k.pinned], stream=k.y)
    cuda.stream_synchronize(k.y)
    cuda.host_write(k.pinned)


# Events.


@expect("race", "events")
def wait_comes_before_the_record(cuda, k):
    cuda.stream_wait_event(k.a, k.event)
    cuda.launch(writes=[k.gpu], stream=k.b)
    cuda.event_record(k.event, stream=k.b)
    cuda.launch(reads=[k.gpu], stream=k.a)


@expect("race", "events")
def record_comes_before_the_work(cuda, k):
    cuda.event_record(k.event, stream=k.a)
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.event_synchronize(k.event)
    cuda.host_read(k.pinned)


@expect("race", "events")
def second_record_replaces_the_capture(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.x)
    cuda.event_record(k.event, stream=k.x)
    cuda.event_record(k.event, stream=k.a)
    cuda.stream_wait_event(k.y, k.event)
    cuda.launch(reads=[k.gpu], stream=k.y)


@expect("safe")
def wait_keeps_the_capture_of_its_moment(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.x)
    cuda.event_record(k.event, stream=k.x)
    cuda.stream_wait_event(k.y, k.event)
    cuda.event_record(k.event, stream=k.a)
    cuda.launch(reads=[k.gpu], stream=k.y)


@expect("safe")
def order_passes_through_a_third_stream(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.x)
    cuda.event_record(k.event, stream=k.x)
    cuda.stream_wait_event(k.y, k.event)
    cuda.stream_synchronize(k.y)
    cuda.host_read(k.pinned)


@expect("race", "kernel launch")
def stream_wait_does_not_hold_the_cpu(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.x)
    cuda.event_record(k.event, stream=k.x)
    cuda.stream_wait_event(None, k.event)
    cuda.host_read(k.pinned)


@expect("race", "kernel launch")
def an_event_long_done_with_is_not_to_blame(cuda, k):
    cuda.event_record(k.event, stream=k.a)
    cuda.event_synchronize(k.event)
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.host_read(k.pinned)
    cuda.event_record(k.event, stream=k.a)


# The legacy default stream.


@expect("safe")
def default_stream_work_is_a_barrier(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.a)
    cuda.busy(0)
    cuda.launch(reads=[k.gpu], stream=k.b)


@expect("safe")
def default_stream_record_is_a_barrier(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.event_record(k.event)
    cuda.event_synchronize(k.event)
    cuda.host_read(k.pinned)


@expect("safe")
def default_stream_wait_holds_blocking_streams(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.x)
    cuda.event_record(k.event, stream=k.x)
    cuda.stream_wait_event(None, k.event)
    cuda.launch(reads=[k.gpu], stream=k.a)


@expect("race", "unrecorded event")
def wait_on_an_unrecorded_event_is_no_barrier(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.a)
    cuda.stream_wait_event(None, k.event)
    cuda.launch(reads=[k.gpu], stream=k.b)


@expect("race", "streams")
def non_blocking_stream_is_exempt_from_the_barrier(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.a)
    cuda.busy(0)
    cuda.launch(reads=[k.gpu], stream=k.x)


@expect("safe")
def empty_default_stream_synchronized(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.stream_synchronize()
    cuda.host_read(k.pinned)


@expect("race")
def default_stream_synchronized_for_a_non_blocking_one(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.x)
    cuda.stream_synchronize()
    cuda.host_read(k.pinned)


@expect("race")
def empty_blocking_stream_synchronized_for_the_default_one(cuda, k):
    cuda.launch(writes=[k.pinned])
    cuda.stream_synchronize(k.a)
    cuda.host_read(k.pinned)


@expect("safe")
def device_synchronize_waits_for_non_blocking_streams(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.x)
    cuda.device_synchronize()
    cuda.host_read(k.pinned)


# Memset and host functions.


@expect("race", "cudaMemset, device")
def memset_of_device_memory_taken_for_blocking(cuda, k):
    cuda.memset(k.gpu)
    cuda.launch(reads=[k.gpu], stream=k.x)


@expect("safe")
def memset_of_pinned_memory_blocks(cuda, k):
    cuda.memset(k.pinned)
    cuda.host_read(k.pinned)


@expect("race", "cudaMemsetAsync")
def async_memset_of_pinned_memory(cuda, k):
    cuda.memset_async(k.pinned, stream=k.a)
    cuda.host_read(k.pinned)


@expect("race", "cudaLaunchHostFunc")
def cpu_overtakes_a_host_function(cuda, k):
    cuda.host_func(reads=[k.plain], stream=k.a)
    cuda.host_write(k.plain)


@expect("safe")
def host_function_reads_a_download(cuda, k):
    cuda.memcpy_async(k.pinned, k.gpu, stream=k.x)
    cuda.host_func(reads=[k.pinned], stream=k.x)


# Frees.


@expect("unpromised", "cudaFree")
def free_under_a_running_kernel(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.x)
    cuda.free(k.gpu)


@expect("unpromised", "cudaFree")
def unrelated_free_taken_for_a_wait(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.x)
    cuda.free(k.gpu)
    cuda.host_read(k.pinned)


@expect("unpromised", "cudaFreeHost")
def pinned_source_freed_during_upload(cuda, k):
    cuda.memcpy_async(k.gpu, k.pinned, stream=k.x)
    cuda.free_host(k.pinned)


@expect("race")
def allocating_and_registering_never_wait(cuda, k):
    cuda.launch(writes=[k.pinned])
    cuda.malloc(MiB)
    cuda.host_alloc(MiB)
    cuda.host_register(k.plain)
    cuda.host_read(k.pinned)


@expect("lifetime", "free or munmap")
def released_under_a_host_function(cuda, k):
    cuda.host_func(reads=[k.plain])
    cuda.release(k.plain)


@expect("unpromised", "cudaMemcpyAsync, pageable to device")
def pageable_source_released_after_async_upload(cuda, k):
    cuda.memcpy_async(k.gpu, k.plain)
    cuda.release(k.plain)


@expect("lifetime", "use after free")
def dangling_pointer_after_a_resize(cuda, k):
    larger = cuda.malloc(2 * MiB)
    cuda.launch(writes=[k.gpu])
    cuda.memcpy(larger[:MiB], k.gpu)
    cuda.device_synchronize()
    cuda.free(k.gpu)
    cuda.launch(reads=[k.gpu])


@expect("lifetime", "use after free")
def device_pointer_outlives_its_buffer(cuda, k):
    pointer = cuda.device_pointer(k.mapped)
    cuda.free_host(k.mapped)
    cuda.launch(reads=[pointer])


@expect("safe")
def leaks_and_unfinished_work_are_no_fault(cuda, k):
    cuda.host_register(k.plain)
    cuda.launch(writes=[k.plain, k.gpu], stream=k.x)


# Pools.


@expect("safe")
def pool_memory_kept_to_one_stream(cuda, k):
    scratch = cuda.malloc_async(MiB, stream=k.x)
    cuda.launch(writes=[scratch], stream=k.x)
    cuda.free_async(scratch, stream=k.x)


@expect("lifetime", "stream-ordered memory")
def pool_memory_freed_while_another_stream_uses_it(cuda, k):
    scratch = cuda.malloc_async(MiB, stream=k.a)
    cuda.stream_synchronize(k.a)
    cuda.launch(writes=[scratch], stream=k.b)
    cuda.free_async(scratch, stream=k.a)


@expect("lifetime", "stream-ordered memory")
def pool_memory_used_before_it_exists(cuda, k):
    cuda.launch(writes=[cuda.malloc_async(MiB, stream=k.a)], stream=k.b)


@expect("lifetime", "stream-ordered memory")
def pool_memory_freed_before_it_exists(cuda, k):
    cuda.free_async(cuda.malloc_async(MiB, stream=k.a), stream=k.b)


@expect("lifetime", "use after free")
def use_issued_after_a_free_that_is_still_queued(cuda, k):
    scratch = cuda.malloc_async(MiB, stream=k.a)
    cuda.busy(100, stream=k.a)
    cuda.free_async(scratch, stream=k.a)
    cuda.launch(reads=[scratch], stream=k.a)


@expect("lifetime", "cudaFree, from cudaMallocAsync")
def free_of_pool_memory_never_waits(cuda, k):
    scratch = cuda.malloc_async(MiB)
    cuda.stream_synchronize()
    cuda.launch(writes=[scratch])
    cuda.free(scratch)


@expect("safe")
def ordinary_memory_freed_in_stream_order(cuda, k):
    cuda.launch(writes=[k.gpu], stream=k.x)
    cuda.free_async(k.gpu, stream=k.x)


# Registration.


@expect("safe")
def registered_used_and_released_in_order(cuda, k):
    cuda.host_register(k.plain)
    cuda.launch(writes=[cuda.device_pointer(k.plain)], stream=k.x)
    cuda.stream_synchronize(k.x)
    cuda.host_unregister(k.plain)
    cuda.release(k.plain)


@expect("race", "cudaMemcpyAsync, device to pinned")
def registering_takes_away_the_lucky_wait(cuda, k):
    cuda.host_register(k.plain)
    cuda.memcpy_async(k.plain, k.gpu)
    cuda.host_read(k.plain)


@expect("race", "cudaMemcpy, pageable to device")
def unregistered_memory_is_pageable_again(cuda, k):
    cuda.host_register(k.plain)
    cuda.host_unregister(k.plain)
    cuda.memcpy(k.gpu, k.plain)
    cuda.launch(reads=[k.gpu], stream=k.x)


@expect("unpromised", "cudaHostUnregister")
def unregistered_during_upload(cuda, k):
    cuda.host_register(k.plain)
    cuda.memcpy_async(k.gpu, k.plain, stream=k.x)
    cuda.host_unregister(k.plain)


@expect("safe")
def other_range_unregistered_during_a_kernel(cuda, k):
    cuda.host_register(k.plain[:HALF])
    cuda.host_register(k.plain[HALF:])
    cuda.launch(reads=[k.plain[:HALF]], stream=k.x)
    cuda.host_unregister(k.plain[HALF:])


@expect("safe")
def kernel_spans_two_registered_ranges(cuda, k):
    cuda.host_register(k.plain[HALF:])
    cuda.host_register(k.plain[:HALF])
    cuda.launch(reads=[k.plain])


@expect("lifetime", "registration")
def released_while_registered(cuda, k):
    cuda.host_register(k.plain[HALF:])
    cuda.release(k.plain)


@expect("lifetime", "registration")
def unregistered_too_late(cuda, k):
    cuda.host_register(k.plain)
    cuda.release(k.plain)
    cuda.host_unregister(k.plain)


# A device pointer lasts as long as the registration that it came from.

POINTER_USES = {
    "kernel": lambda cuda, k, pointer: cuda.launch(reads=[pointer]),
    "slice": lambda cuda, k, pointer: cuda.launch(writes=[pointer[8:][:8]]),
    "upload": lambda cuda, k, pointer: cuda.memcpy(k.gpu, pointer),
    "download": lambda cuda, k, pointer: cuda.memcpy_async(pointer, k.gpu, "device_to_device"),
    "memset": lambda cuda, k, pointer: cuda.memset(pointer),
}


def use_after_unregistering(use, then, cuda, k):
    cuda.host_register(k.plain)
    pointer = cuda.device_pointer(k.plain)
    cuda.host_unregister(k.plain)
    if then != "nothing":
        cuda.host_register(k.plain)
        fresh = cuda.device_pointer(k.plain)
    use(cuda, k, fresh if then == "fetched_again" else pointer)


CASES += [
    pytest.param(partial(use_after_unregistering, use, then), *expected, id=f"{name}-{then}")
    for name, use in POINTER_USES.items()
    for then, expected in {
        "nothing": ("lifetime", "stale device pointer"),
        "registered_again": ("lifetime", "stale device pointer"),
        "fetched_again": ("safe", None),
    }.items()
]


@expect("safe")
def device_pointer_outlives_another_range(cuda, k):
    cuda.host_register(k.plain[:HALF])
    cuda.host_register(k.plain[HALF:])
    pointer = cuda.device_pointer(k.plain[:HALF])
    cuda.host_unregister(k.plain[HALF:])
    cuda.launch(reads=[pointer])


@expect("error", "registration")
def device_pointer_reaches_into_a_later_registration(cuda, k):
    cuda.host_register(k.plain[:HALF])
    pointer = cuda.device_pointer(k.plain)
    cuda.host_register(k.plain[HALF:])
    cuda.launch(reads=[pointer[HALF:]])


@expect("safe")
def memory_from_host_alloc_has_one_address(cuda, k):
    cuda.host_read(cuda.device_pointer(k.mapped))


def by_device_pointer(call, name, cuda, k):
    getattr(cuda, call)(cuda.device_pointer(getattr(k, name)[:HALF]))


# Calls that fail or are undefined. Each of these has the first half of `plain` registered.

ERRORS = {
    "registration": {
        "ranges_overlap": lambda cuda, k: cuda.host_register(k.plain[HALF // 2 :]),
        "registered_twice": lambda cuda, k: cuda.host_register(k.plain[:HALF]),
        "pinned_memory_registered": lambda cuda, k: cuda.host_register(k.pinned),
        "device_memory_registered": lambda cuda, k: cuda.host_register(k.gpu),
        "never_registered": lambda cuda, k: cuda.host_unregister(k.plain2),
        "unregistered_from_the_middle": lambda cuda, k: cuda.host_unregister(k.plain[8:]),
        "copy_leaves_the_range": lambda cuda, k: cuda.memcpy(k.gpu, k.plain),
        "kernel_leaves_the_range": lambda cuda, k: cuda.launch(reads=[k.plain]),
    },
    "reach": {
        "cpu_reads_device_memory": lambda cuda, k: cuda.host_read(k.gpu),
        "cpu_writes_device_memory": lambda cuda, k: cuda.host_write(k.gpu),
        "host_function_on_device_memory": lambda cuda, k: cuda.host_func(reads=[k.gpu]),
        "kernel_on_pageable_memory": lambda cuda, k: cuda.launch(reads=[k.plain[HALF:]]),
        "memset_of_pageable_memory": lambda cuda, k: cuda.memset(k.plain2),
        "device_pointer_of_pageable": lambda cuda, k: cuda.device_pointer(k.plain2),
        "device_pointer_of_device_memory": lambda cuda, k: cuda.device_pointer(k.gpu),
    },
    "host pointer": {
        **{
            f"{call}_by_device_pointer_of_{name}": partial(by_device_pointer, call, name)
            for name, calls in {
                "plain": ["host_unregister", "host_register", "release", "host_read", "host_write"],
                "mapped": ["free_host", "device_pointer"],
                "pinned": ["free_host"],
            }.items()
            for call in calls
        },
        "device_pointer_called_host": lambda cuda, k: cuda.memcpy(
            k.gpu[:8], cuda.device_pointer(k.plain[:8]), "host_to_device"
        ),
    },
    "allocators": {
        "double_free": lambda cuda, k: (cuda.free(k.gpu), cuda.free_async(k.gpu)),
        "free_of_pinned": lambda cuda, k: cuda.free(k.pinned),
        "free_host_of_pageable": lambda cuda, k: cuda.free_host(k.plain2),
        "release_of_pinned": lambda cuda, k: cuda.release(k.mapped),
        "free_from_the_middle": lambda cuda, k: cuda.free(k.gpu[8:]),
    },
    "copy arguments": {
        "copy_onto_itself": lambda cuda, k: cuda.memcpy(k.gpu[:16], k.gpu[8:24]),
        "kind_backwards": lambda cuda, k: cuda.memcpy(k.gpu, k.pinned, "device_to_host"),
        "host_end_called_device": lambda cuda, k: cuda.memcpy(k.mapped, k.gpu, "device_to_device"),
        "device_end_called_host": lambda cuda, k: cuda.memcpy(k.plain2, k.gpu, "host_to_host"),
    },
}


def after_registering_half(mistake, cuda, k):
    cuda.host_register(k.plain[:HALF])
    mistake(cuda, k)


CASES += [
    pytest.param(partial(after_registering_half, mistake), "error", rule, id=name)
    for rule, mistakes in ERRORS.items()
    for name, mistake in mistakes.items()
]


SMALL = 24 * 1024


@expect("race", "small pinned upload")
def a_small_upload_overtakes_a_blocking_stream(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.memcpy_async(k.gpu[:SMALL], k.pinned[:SMALL])


@expect("race", "small pinned upload")
def a_small_upload_overtakes_the_default_stream_despite_a_record(cuda, k):
    cuda.launch(writes=[k.mapped])
    cuda.event_record(k.event, stream=k.a)
    alias = cuda.device_pointer(k.mapped)
    cuda.memcpy_async(k.gpu[:4], alias[:4], kind="device_to_device", stream=k.a)


@expect("safe")
def one_byte_more_keeps_its_turn(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.memcpy_async(k.gpu[: SMALL + 1], k.pinned[: SMALL + 1])


@expect("safe")
def a_small_blocking_upload_keeps_its_turn(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.memcpy(k.gpu[:4], k.pinned[:4])


@expect("safe")
def a_small_upload_behind_work_in_its_own_stream_keeps_its_turn(cuda, k):
    cuda.launch(writes=[k.pinned], stream=k.a)
    cuda.launch()
    cuda.memcpy_async(k.gpu[:4], k.pinned[:4])


@expect("race", "stream with only events")
def a_stream_that_holds_only_a_record_is_not_waited_for(cuda, k):
    cuda.launch(writes=[k.mapped])
    cuda.event_record(k.event, stream=k.a)
    cuda.stream_synchronize(k.a)
    cuda.host_read(k.mapped)


@expect("safe")
def the_record_itself_is_waited_for(cuda, k):
    cuda.launch(writes=[k.mapped])
    cuda.event_record(k.event, stream=k.a)
    cuda.event_synchronize(k.event)
    cuda.host_read(k.mapped)


@expect("error")
def the_worst_finding_gives_the_verdict(cuda, k):
    cuda.launch(writes=[k.pinned])
    cuda.host_read(k.pinned)
    cuda.release(k.plain)
    cuda.host_read(k.plain)
    cuda.host_read(k.gpu)


@pytest.mark.parametrize(("function", "verdict", "rule"), CASES)
def test_case(function, verdict, rule):
    program = build(function)
    report = lablib.check(program)
    assert report.verdict == verdict, report
    assert schedules.verdict(program) == verdict
    if rule is not None:
        assert (report.findings[0].observed or report.findings[0].rule).situation == rule
    if verdict not in ("error", "safe"):
        assert schedules.verdict(report.findings[0].fix.program) == "safe", report


def test_the_cases_reach_every_row_of_the_rule_table():
    reached = set()
    for case in CASES:
        program = build(case.values[0])
        reached.update(Ordering(program).situations)
        reached.update((f.observed or f.rule).situation for f in lablib.check(program).findings)
    assert reached - {""} == {rule.situation for rule in RULES}


def test_documented_rules_name_their_entry_and_observed_ones_their_machine():
    for rule in DOCUMENTED:
        assert rule.basis is Basis.PROMISED
        assert rule.entry or rule.source == NOT_CUDA
        assert rule.two_readings == ("both ways" in rule.says)
    for rule in OBSERVED:
        assert rule.basis is Basis.SEEN
        assert "H100" in rule.source
