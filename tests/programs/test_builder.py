"""What the `cuda` object writes down, what it calls things, and what it refuses."""

from types import SimpleNamespace

import numpy as np
import pytest

import lablib
from lablib.errors import BadType, BadValue
from lablib.programs.builder import MAX_CALLS, MAX_STREAMS, Cuda
from lablib.programs.listing import CUDA_NAMES


def build(function):
    return lablib.program(function)()


def names(function):
    return [allocation.name for allocation in build(function).allocations]


def test_calls_are_written_down_with_their_source_lines():
    @lablib.program
    def fill(cuda, size=8):
        data = cuda.malloc(size)
        cuda.memset(data[2:-2][1:])

    program = fill(size=np.int64(16))
    memset = program.calls[1]
    assert (program.name, len(program), memset.op) == ("fill", 2, "memset")
    assert (memset.writes[0].lo, memset.writes[0].hi) == (3, 14)
    assert memset.site.text == "cuda.memset(data[2:-2][1:])"


def test_a_shape_ignores_names_and_lines_but_not_sizes():
    def named(cuda):
        data = cuda.malloc(8)
        cuda.memset(data)

    assert build(named).shape() == build(lambda c: c.memset(c.malloc(8))).shape()
    assert build(named).shape() != build(lambda c: c.memset(c.malloc(9))).shape()


def test_every_call_has_a_cuda_name():
    assert {name for name in vars(Cuda) if not name.startswith("_")} == CUDA_NAMES.keys()


REFUSED = {
    "zero size": (lambda c: c.malloc(0), BadValue, "above zero"),
    "negative size": (lambda c: c.pageable(-1), BadValue, "above zero"),
    "size beyond any address": (lambda c: c.malloc(1 << 70), BadValue, "address"),
    "fractional size": (lambda c: c.host_alloc(8 / 2), BadType, "divide with //"),
    "true as a size": (lambda c: c.malloc_async(True), BadType, "whole number"),
    "negative time": (lambda c: c.busy(-1), BadValue, "length of time"),
    "time that is not a number": (lambda c: c.host_work(float("nan")), BadValue, "length of time"),
    "text as a time": (lambda c: c.busy("1"), BadType, "milliseconds"),
    "array as a buffer": (lambda c: c.host_read(np.zeros(4)), BadType, "needs a Buffer.*ndarray"),
    "number as a stream": (lambda c: c.launch(stream=0), BadType, "needs a Stream"),
    "swapped handles": (lambda c: c.event_record(c.stream(), c.event()), BadType, "Event"),
    "buffer outside a list": (lambda c: c.launch(reads=c.malloc(8)), BadType, r"reads=\[buffer\]"),
    "unknown kind": (lambda c: c.memcpy(c.malloc(8), c.malloc(8), "d2d"), BadValue, "one of"),
    "stream in the kind's place": (
        lambda c: c.memcpy_async(c.malloc(8), c.malloc(8), c.stream()),
        BadValue,
        "stream=",
    ),
    "unequal copy": (lambda c: c.memcpy(c.malloc(8), c.malloc(9)), BadValue, "8 bytes.*9"),
    "index": (lambda c: c.malloc(8)[0], BadType, "slice"),
    "stride": (lambda c: c.malloc(8)[::2], BadType, "slice"),
    "fractional slice": (lambda c: c.malloc(8)[: 8 / 2], BadType, "//"),
    "empty slice": (lambda c: c.malloc(8)[4:4], BadValue, "empty"),
    "slice past the end": (lambda c: c.malloc(8)[:9], BadValue, "8 bytes"),
    "slice before the start": (lambda c: c.malloc(8)[-9:], BadValue, "8 bytes"),
    "misspelt call": (lambda c: c.stream_sync(), AttributeError, "cuda.stream_synchronize"),
    "too many streams": (
        lambda c: [c.stream() for _ in range(MAX_STREAMS + 1)],
        BadValue,
        "reuse",
    ),
}


@pytest.mark.parametrize(("function", "error", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_argument_is_refused_with_a_remedy(function, error, words):
    with pytest.raises(error, match=words) as caught:
        build(function)
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda c: c.malloc(8), Cuda.memset),
        (Cuda.stream, Cuda.stream_synchronize),
        (Cuda.event, Cuda.event_record),
    ],
)
def test_a_handle_from_another_program_is_refused(make, use):
    kept = []
    build(lambda cuda: kept.append(make(cuda)))
    with pytest.raises(BadValue, match="another program"):
        build(lambda cuda: (make(cuda), use(cuda, kept[0])))


def test_only_a_plain_function_can_be_a_program():
    def generator(cuda):
        yield cuda.host_read(cuda.malloc(8))

    async def coroutine(cuda):
        cuda.host_read(cuda.malloc(8))

    for value in (42, generator, coroutine):
        with pytest.raises(BadType, match="function"):
            lablib.program(value)


def test_an_endless_loop_is_refused_by_its_line():
    def endless(cuda):
        kept = []
        while True:
            kept.append(cuda.malloc(8))
            cuda.memset(kept[-1])

    line = endless.__code__.co_firstlineno + 3
    with pytest.raises(BadValue, match=f"{MAX_CALLS:,} calls at line {line}.*never ends"):
        build(endless)


def test_buffers_in_containers_are_named_by_their_place():
    def containers(cuda):
        grid = [[cuda.malloc(8)], [cuda.malloc(8)]]
        by_role = {"in": cuda.malloc(8)}
        state = SimpleNamespace(total=cuda.malloc(8))
        cuda.launch(reads=[*grid[0], by_role["in"], state.total])

    assert names(containers) == ["grid[0][0]", "grid[1][0]", "by_role['in']", "state.total"]


def test_a_list_wins_over_its_loop_variable_even_when_a_closure_uses_it():
    def looping(cuda):
        def first():
            return slots[0]

        slots = [cuda.malloc(8) for _ in range(100)]
        for slot in slots:
            cuda.launch(reads=[first()], writes=[slot])

    assert names(looping) == [f"slots[{index}]" for index in range(100)]


def test_a_buffer_wins_over_a_slice_of_it():
    def sliced(cuda):
        head = None
        whole = cuda.malloc(8)
        head = whole[:4]
        cuda.memset(head)

    assert names(sliced) == ["whole"]


def test_a_reused_variable_and_an_unnamed_buffer_get_distinct_names():
    def growing(cuda):
        for _ in range(3):
            data = cuda.malloc(8)
            cuda.memset(data)
        cuda.memset(cuda.malloc(8))

    assert names(growing) == ["data", "data#2", "data#3", "buffer3"]


def test_a_method_on_a_stream_points_to_the_call():
    with pytest.raises(lablib.LabError, match=r"cuda\.stream_synchronize"):
        lablib.program(lambda cuda: cuda.stream().synchronize())()
