"""The rule table against a real GPU. Promises are asserted; sightings are only reported."""

import pytest

import lablib
from lablib import MiB
from lablib.checker.rules import PROMISES, SIGHTINGS, SMALL_UPLOAD, Hold
from lablib.checker.survey import Survey


def copy(call, source, target, kind="default"):
    def make(cuda):
        buffers = {
            "device": cuda.malloc,
            "pinned": cuda.host_alloc,
            "pageable": cuda.pageable,
            "mapped": lambda n: cuda.device_pointer(cuda.host_alloc(n, mapped=True)),
        }
        getattr(cuda, call)(buffers[target](MiB), buffers[source](MiB), kind=kind)

    return make


def unregister(cuda):
    pages = cuda.pageable(MiB)
    cuda.host_register(pages)
    cuda.host_unregister(pages)


ONLY_EVENTS = "default", "blocking", "stream"
ROUTES = [
    ("pageable", "device"),
    ("pinned", "device"),
    ("device", "pageable"),
    ("device", "pinned"),
    ("device", "device"),
    ("pinned", "pinned"),
    ("pageable", "pinned"),
    ("device", "mapped", "device_to_device"),
    ("mapped", "device", "device_to_device"),
]
LAST_CALLS = {
    **{
        f"{call} {' '.join(route)}": copy(call, *route)
        for call in ("memcpy", "memcpy_async")
        for route in ROUTES
    },
    "memset device": lambda cuda: cuda.memset(cuda.malloc(MiB)),
    "memset pinned": lambda cuda: cuda.memset(cuda.host_alloc(MiB)),
    "free": lambda cuda: cuda.free(cuda.malloc(MiB)),
    "free_host": lambda cuda: cuda.free_host(cuda.host_alloc(MiB)),
    "host_unregister": unregister,
}


def situation_of(program):
    return Survey(program).situations[-1]


def test_every_sighting_has_a_program():
    programs = [lablib.program(make)() for make in LAST_CALLS.values()]
    covered = {*map(situation_of, programs), "cudaStreamSynchronize, default stream"}
    for program in (small_upload(SMALL_UPLOAD), through_an_event(*ONLY_EVENTS)):
        covered.add(lablib.check(program).findings[0].luck.situation)
    assert set(SIGHTINGS) <= covered


@pytest.mark.gpu("registration")
@pytest.mark.parametrize("name", LAST_CALLS)
def test_a_call_waits_where_the_table_says_so(name):
    program = lablib.program(LAST_CALLS[name])()
    situation, run = situation_of(program), lablib.run(program, trials=2)
    waited = run.waited[len(program) - 1]
    assert run.wrong == 0
    if PROMISES[situation].hold is not Hold.NOTHING:
        assert waited
    elif situation in SIGHTINGS and SIGHTINGS[situation].hold is not Hold.SOURCE and not waited:
        pytest.xfail(f"this driver differs from the measured ones: {SIGHTINGS[situation].says}")


def source_refilled(cuda):
    source, device = cuda.pageable(MiB), cuda.malloc(MiB)
    cuda.busy(1)
    cuda.memcpy_async(device, source)
    cuda.host_write(source)


def default_stream_synchronized(cuda):
    mapped, stream = cuda.host_alloc(MiB, mapped=True), cuda.stream()
    cuda.busy(1, stream=stream)
    cuda.launch(writes=[mapped], stream=stream)
    cuda.stream_synchronize(None)
    cuda.host_read(mapped)


def freed_beside_a_non_blocking_stream(cuda):
    mapped, stream = cuda.host_alloc(MiB, mapped=True), cuda.stream(non_blocking=True)
    cuda.busy(1, stream=stream)
    cuda.launch(writes=[mapped], stream=stream)
    cuda.free(cuda.malloc(MiB))
    cuda.host_read(mapped)


@pytest.mark.gpu
@pytest.mark.xfail(reason="seen, and not promised", raises=AssertionError, strict=False)
@pytest.mark.parametrize(
    "lucky", [source_refilled, default_stream_synchronized, freed_beside_a_non_blocking_stream]
)
def test_luck_holds_on_this_driver(lucky):
    program = lablib.program(lucky)()
    assert (lablib.check(program).verdict, lablib.run(program).wrong) == ("unpromised", 0)


@lablib.program
def small_upload(cuda, size):
    pinned, device, stream = cuda.host_alloc(size), cuda.malloc(size), cuda.stream()
    cuda.busy(1, stream=stream)
    cuda.launch(writes=[pinned], stream=stream)
    cuda.memcpy_async(device, pinned)


@pytest.mark.gpu
def test_an_upload_above_the_limit_keeps_its_turn():
    program = small_upload(SMALL_UPLOAD + 1)
    assert (lablib.check(program).verdict, lablib.run(program).wrong) == ("safe", 0)


@pytest.mark.gpu
@pytest.mark.xfail(reason="seen, against the promise", raises=AssertionError, strict=False)
def test_an_upload_at_the_limit_jumps_the_queue():
    assert lablib.run(small_upload(SMALL_UPLOAD)).wrong > 0


@lablib.program
def through_an_event(cuda, writer, recorder, waiter):
    """The event is recorded in another stream than the work, so only the default stream's rule
    makes it capture that work."""
    streams = {"default": None, "blocking": cuda.stream(), "other": cuda.stream(non_blocking=True)}
    mapped, event = cuda.host_alloc(MiB, mapped=True), cuda.event()
    cuda.busy(1, stream=streams[writer])
    cuda.launch(writes=[mapped], stream=streams[writer])
    cuda.event_record(event, stream=streams[recorder])
    if waiter == "kernel":
        cuda.stream_wait_event(streams["other"], event)
        cuda.launch(reads=[mapped], stream=streams["other"])
    elif waiter == "small upload":
        cuda.stream_wait_event(streams["other"], event)
        cuda.memcpy_async(cuda.malloc(4), mapped[:4], stream=streams["other"])
    elif waiter == "stream":
        cuda.stream_synchronize(streams[recorder])
        cuda.host_read(mapped)
    else:
        getattr(cuda, waiter)(event)
        cuda.host_read(mapped)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "waiter", ["kernel", "small upload", "stream", "event_synchronize", "event_poll"]
)
@pytest.mark.parametrize("streams", [("default", "blocking"), ("blocking", "default")])
def test_an_event_record_obeys_the_default_stream(streams, waiter):
    program = through_an_event(*streams, waiter)
    wrong = lablib.run(program, trials=10).wrong
    if (*streams, waiter) == ONLY_EVENTS and wrong:
        pytest.xfail("seen, against the promise; the checker calls it a race")
    assert wrong == 0
