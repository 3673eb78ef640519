"""The rule table against a real GPU. Promises are asserted; sightings are only reported."""

import pytest

import lablib
from lablib import MiB
from lablib.checker.rules import PROMISES, SIGHTINGS, Hold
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
