"""What the `cuda` object writes down, what it calls things, and what it refuses."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lablib
from lablib.errors import BadType, BadValue
from streamsan.program.builder import Cuda
from streamsan.program.calls import CALLS
from streamsan.program.mistakes import usage
from streamsan.program.recorder import MAX_CALLS, MAX_STREAMS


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
    "missing argument": (lambda c: c.malloc(), BadType, r"'size'.*cuda\.malloc\(size\)"),
    "extra argument": (lambda c: c.memset(c.malloc(8), 0), BadType, r"cuda\.memset\(buffer\)"),
    "unknown keyword": (lambda c: c.launch(read=[]), BadType, r"'read'.*reads=\(\)"),
    "two names for one argument": (lambda c: c.malloc(n=8, size=8), BadType, "'n'"),
    "stream for a blocking call": (
        lambda c: c.memset(c.malloc(8), stream=None),
        BadType,
        r"cuda\.memset_async",
    ),
    "method on a buffer": (lambda c: c.malloc(8).free(), AttributeError, r"cuda\.free\("),
    "size of a buffer": (lambda c: c.malloc(8).nbytes, AttributeError, r"len\(buffer\)"),
    "method on an event": (lambda c: c.event().record(), AttributeError, r"cuda\.event_record"),
    "wait on a stream": (lambda c: c.stream().wait_event, AttributeError, "stream_wait_event"),
    "pointer arithmetic": (lambda c: c.malloc(8) + 4, BadType, r"arithmetic.*buffer\[lo:hi\]"),
    "indexed stream": (lambda c: c.stream()[0], BadType, "stream="),
    "stream as writes": (lambda c: c.launch([], c.stream()), BadType, "by name: stream="),
    "swapped wait": (
        lambda c: c.stream_wait_event(c.event(), c.stream()),
        BadType,
        r"order.*cuda\.stream_wait_event\(stream, event\)",
    ),
    "other wait": (lambda c: c.event_poll(c.stream()), BadType, r"cuda\.stream_synchronize"),
    "fill value": (lambda c: c.memset_async(c.malloc(8), 0), BadType, "no values"),
    "list as a buffer": (lambda c: c.host_write([c.pageable(8)]), BadType, "brackets"),
    "none as a buffer": (lambda c: c.free(None), BadType, "needs a Buffer"),
    "buffer as a stream": (lambda c: c.busy(1, c.malloc(8)), BadType, "given Buffer"),
    "CuPy's download": (lambda c: c.malloc(8).get(), AttributeError, r"cuda\.memcpy\("),
    "stream as a flag": (lambda c: c.stream(c.stream()), BadType, "True or False"),
    "stream as mapped": (lambda c: c.host_alloc(8, c.stream()), BadType, "True or False"),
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
    first = function.__code__.co_firstlineno
    assert caught.value.cause.startswith(f"Line {first}, `")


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
        with pytest.raises(BadType, match=r"Line \d+.*function"):
            lablib.program(value)


def test_an_endless_loop_is_refused_by_its_line():
    def endless(cuda):
        kept = []
        while True:
            kept.append(cuda.malloc(8))
            cuda.memset(kept[-1])

    line = endless.__code__.co_firstlineno + 3
    with pytest.raises(BadValue, match=f"Line {line}.*{MAX_CALLS:,} calls.*never ends"):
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


def test_the_calls_take_their_arguments_by_keyword():
    def full(cuda):
        data, queue, done = cuda.malloc(size=8), cuda.stream(), cuda.event()
        cuda.memset_async(buffer=data, stream=queue)
        cuda.event_record(event=done)
        cuda.stream_wait_event(stream=queue, event=done)
        cuda.stream_synchronize(stream=queue)

    assert build(full).calls[-1].stream == 1


WAITS = {"stream_synchronize", "event_synchronize", "device_synchronize"}
SUGGESTED = {
    "synchronize": WAITS,
    "sync": WAITS,
    "cudaMemcpyAsync": {"memcpy_async"},
    "memcpyAsync": {"memcpy_async"},
    "cudaStreamCreateWithFlags": {"stream"},
    "Stream": {"stream"},
    "record": {"event_record"},
    "wait_event": {"stream_wait_event"},
    "malloc_host": {"host_alloc"},
    "cudaMallocHost": {"host_alloc"},
    "cudaFree": {"free"},
    "cudaEventQuery": {"event_poll"},
    "memcopy_async": {"memcpy_async"},
    "Device": {"device_synchronize"},
    "zeros": {"malloc"},
    "lauch": {"launch"},
    "malloc_managed": set(),
    "mem_prefetch_async": set(),
    "stream_destroy": set(),
    "malloc_pitch": set(),
    "memcpy_peer": set(),
    "host_wait": set(),
}


@pytest.mark.parametrize(("name", "calls"), SUGGESTED.items())
def test_an_unknown_call_leads_to_the_right_calls_or_to_none(name, calls):
    with pytest.raises(AttributeError) as caught:
        build(lambda cuda: getattr(cuda, name))
    assert set(re.findall(r"cuda\.(\w+)", caught.value.remedy)) == calls
    assert ("anaged memory" in caught.value.remedy) == ("managed" in name or "prefetch" in name)


def test_a_program_is_called_without_cuda():
    @lablib.program
    def fill(cuda, size=8):
        cuda.malloc(size)

    assert list(inspect.signature(fill).parameters) == ["size"]
    with pytest.raises(BadType, match=r"Line \d+, `fill\(Cuda\(\)\)`.*without cuda"):
        fill(Cuda())
    with pytest.raises(BadType, match=r"Line \d+.*'sise'.*fill\(size=8\)"):
        fill(sise=4)
    for forgetful in (lambda: lablib.check(fill), fill.to_cuda):
        with pytest.raises(BadType, match=r"not a program\. Call it: fill\(\)"):
            forgetful()


@pytest.mark.parametrize("parameters", ["", "size=8", "size, cuda", "*, cuda"])
def test_a_forgotten_parameter_is_explained(parameters):
    source = f"import lablib\n@lablib.program\ndef fill({parameters}):\n  cuda.malloc(8)\nfill()"
    with pytest.raises(BadType, match=r"Line [234]: .*\(cuda: Cuda"):
        exec(source, {})


def test_a_notebook_completes_and_describes_the_calls():
    script = """
from IPython import InteractiveShell
from IPython.core.completer import provisionalcompleter
shell = InteractiveShell.instance()
shell.run_cell("import lablib; from lablib import Cuda")
cell = "@lablib.program\\ndef mine(cuda: Cuda):\\n    cuda.stream_"
with provisionalcompleter():
    print([found.text for found in shell.Completer.completions(cell, len(cell))])
print(shell.object_inspect_mime("cuda.memcpy_async")["text/plain"])
shell.run_cell("cuda.malloc(8)")
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "'stream_synchronize', 'stream_wait_event'" in said
    assert "cudaMemcpyAsync" in said
    assert "only inside a program" in said


def test_the_learners_list_gives_every_call_with_its_signature():
    text = (Path(__file__).parents[2] / "labs" / "calls.md").read_text()
    listed = re.findall(r"^\| `cuda\.(.+?)` \|", text, re.MULTILINE)
    real = [usage(name, inspect.signature(getattr(Cuda(), name))) for name in CALLS]
    assert sorted(listed) == sorted(real)
