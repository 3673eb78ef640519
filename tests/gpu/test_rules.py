"""The rule table against a real GPU.

The checker's verdicts are asserted on every machine, and what CUDA promises on every GPU. Only
whether this driver behaves like the measured ones may vary, and a warning reports that.
"""

import warnings

import pytest

import lablib
from lablib import KiB, MiB
from streamsan.check.ordering import Ordering
from streamsan.check.rules import OBSERVED_RULES, PROMISES, SMALL_UPLOAD, HostWait


def copy(call, source, target, kind="default", size=MiB):
    def make(cuda):
        buffers = {
            "device": cuda.malloc,
            "pinned": cuda.host_alloc,
            "pageable": cuda.pageable,
            "mapped": lambda n: cuda.device_pointer(cuda.host_alloc(n, mapped=True)),
        }
        getattr(cuda, call)(buffers[target](size), buffers[source](size), kind=kind)

    return make


def unregister(cuda):
    pages = cuda.pageable(MiB)
    cuda.host_register(pages)
    cuda.host_unregister(pages)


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
    **{
        f"memcpy of {size} bytes {source} device": copy("memcpy", source, "device", size=size)
        for source in ("pageable", "pinned")
        for size in (4, 64 * KiB)
    },
    "memset device": lambda cuda: cuda.memset(cuda.malloc(MiB)),
    "memset pinned": lambda cuda: cuda.memset(cuda.host_alloc(MiB)),
    "free": lambda cuda: cuda.free(cuda.malloc(MiB)),
    "free_host": lambda cuda: cuda.free_host(cuda.host_alloc(MiB)),
    "host_unregister": unregister,
}


def situation_of(program):
    return Ordering(program).situations[-1]


def report_difference(says):
    warnings.warn(f"This driver differs from the measured ones, where: {says}", stacklevel=2)


@pytest.mark.gpu("registration")
@pytest.mark.parametrize("name", LAST_CALLS)
def test_a_call_waits_where_the_table_says_so(name):
    program = lablib.program(LAST_CALLS[name])()
    situation, run = situation_of(program), lablib.run(program, trials=2)
    waited = run.waited[len(program) - 1]
    assert (run.trials, run.wrong) == (2, 0)
    if PROMISES[situation].host_wait is not HostWait.NOTHING:
        assert waited
    elif (
        situation in OBSERVED_RULES
        and OBSERVED_RULES[situation].host_wait is not HostWait.SOURCE
        and not waited
    ):
        report_difference(OBSERVED_RULES[situation].says)


@lablib.program
def source_refilled(cuda):
    source, device = cuda.pageable(MiB), cuda.malloc(MiB)
    cuda.busy(1)
    cuda.memcpy_async(device, source)
    cuda.host_write(source)


@lablib.program
def freed_beside_a_non_blocking_stream(cuda):
    mapped, stream = cuda.host_alloc(MiB, mapped=True), cuda.stream(non_blocking=True)
    cuda.busy(1, stream=stream)
    cuda.launch(writes=[mapped], stream=stream)
    cuda.free(cuda.malloc(MiB))
    cuda.host_read(mapped)


@lablib.program
def default_stream_synchronized(cuda, upload_size=None):
    """By the call of that name, or by a blocking upload from pageable memory."""
    mapped, stream = cuda.host_alloc(MiB, mapped=True), cuda.stream()
    cuda.busy(1, stream=stream)
    cuda.launch(writes=[mapped], stream=stream)
    if upload_size:
        cuda.memcpy(cuda.malloc(upload_size), cuda.pageable(upload_size))
    else:
        cuda.stream_synchronize(None)
    cuda.host_read(mapped)


@lablib.program
def pageable_source_written_in_the_stream(cuda):
    source, device, stream = cuda.pageable(MiB), cuda.malloc(MiB), cuda.stream()
    cuda.busy(5, stream=stream)
    cuda.host_func(writes=[source], stream=stream)
    cuda.memcpy_async(device, source, stream=stream)


@lablib.program
def small_upload(cuda, size):
    pinned, device, stream = cuda.host_alloc(size), cuda.malloc(size), cuda.stream()
    cuda.busy(1, stream=stream)
    cuda.launch(writes=[pinned], stream=stream)
    cuda.memcpy_async(device, pinned)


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


@lablib.program
def unrecorded_event(cuda):
    device, first, second = cuda.malloc(MiB), cuda.stream(), cuda.stream()
    cuda.busy(1, stream=first)
    cuda.launch(writes=[device], stream=first)
    cuda.stream_wait_event(None, cuda.event())
    cuda.launch(reads=[device], stream=second)


ONLY_EVENTS = "default", "blocking", "stream"
SAFE = {
    "default stream synchronized": default_stream_synchronized(),
    "default stream synchronized by a small upload": default_stream_synchronized(4),
    "default stream synchronized by a large upload": default_stream_synchronized(MiB),
    "upload above the limit": small_upload(SMALL_UPLOAD + 1),
    **{
        f"event from {writer} in {recorder}, for {waiter}": through_an_event(
            writer, recorder, waiter
        )
        for writer, recorder in [("default", "blocking"), ("blocking", "default")]
        for waiter in ["kernel", "small upload", "stream", "event_synchronize", "event_poll"]
        if (writer, recorder, waiter) != ONLY_EVENTS
    },
}
OBSERVED = {
    "cudaMemcpyAsync, pageable to device": (source_refilled(), "unpromised"),
    "cudaFree": (freed_beside_a_non_blocking_stream(), "unpromised"),
    "pageable source": (pageable_source_written_in_the_stream(), "race"),
    "small pinned upload": (small_upload(SMALL_UPLOAD), "race"),
    "stream with only events": (through_an_event(*ONLY_EVENTS), "race"),
}


def wrong_trials(program):
    """A CUDA error is never a difference between drivers."""
    run = lablib.run(program, trials=20)
    assert (run.fault, run.trials) == (None, 20)
    return run.wrong


def test_every_observed_rule_has_a_program():
    last_calls = [situation_of(lablib.program(make)()) for make in LAST_CALLS.values()]
    assert set(OBSERVED_RULES) <= {*last_calls, *OBSERVED}


@pytest.mark.parametrize("name", SAFE)
def test_the_checker_calls_it_safe(name):
    assert lablib.check(SAFE[name]).verdict == "safe"


@pytest.mark.gpu
@pytest.mark.parametrize("name", SAFE)
def test_a_safe_program_never_goes_wrong(name):
    assert wrong_trials(SAFE[name]) == 0


@pytest.mark.parametrize("situation", OBSERVED)
def test_the_checker_names_the_observed_rule(situation):
    program, verdict = OBSERVED[situation]
    report = lablib.check(program)
    assert (report.verdict, report.findings[0].observed) == (verdict, OBSERVED_RULES[situation])


@pytest.mark.gpu
@pytest.mark.parametrize("situation", OBSERVED)
def test_the_program_runs_and_a_difference_is_reported(situation):
    program, verdict = OBSERVED[situation]
    if (wrong_trials(program) > 0) != (verdict == "race"):
        report_difference(OBSERVED_RULES[situation].says)


def test_an_unrecorded_event_is_a_race_by_the_cautious_reading():
    report = lablib.check(unrecorded_event())
    assert (report.verdict, report.findings[0].rule) == ("race", PROMISES["unrecorded event"])


@pytest.mark.gpu
def test_an_unrecorded_event_runs_and_a_join_is_reported():
    if not wrong_trials(unrecorded_event()):
        warnings.warn("This driver joins the streams for an unrecorded event.", stacklevel=1)
