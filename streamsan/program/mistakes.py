"""What a learner is told about a mistake in a program: its line, its cause and its remedy."""

import difflib
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType

from streamsan.errors import BadType, LabError
from streamsan.program.calls import CALLS, Action
from streamsan.program.parts import Event, Region, Stream


class NoSuchCall(LabError, AttributeError):
    """`cuda`, or a buffer, stream or event, was asked for a call that it does not have."""


class WrongType(Exception):
    """What an argument had to be, and what it was. `wrong_argument` makes a message of it."""


NEEDED = {Region: "a Buffer", Stream: "a Stream", Event: "an Event"}
_MADE_BY = {
    "a Buffer": "Pass what comes from cuda.malloc, cuda.host_alloc or cuda.pageable.",
    "a Stream": "Pass what comes from cuda.stream(), or None for the default stream.",
    "an Event": "Pass what comes from cuda.event().",
    "a list of buffers": "Write reads=[buffer] or writes=[buffer].",
    "True or False": "Leave it out: this call takes no buffer, stream or event.",
}

_WAITS = "stream_synchronize event_synchronize device_synchronize"
_OTHER_NAMES = {
    "synchronize sync wait": _WAITS,
    "streamsync": "stream_synchronize",
    "eventsync": "event_synchronize",
    "device devicesync threadsynchronize ctxsynchronize": "device_synchronize",
    "streamcreate streamcreatewithflags createstream": "stream",
    "eventcreate eventcreatewithflags createevent": "event",
    "record recordevent": "event_record",
    "waitevent streamwait": "stream_wait_event",
    "eventwait": "stream_wait_event event_synchronize",
    "eventquery query poll": "event_poll",
    "mallochost allochost hostmalloc allocpinnedmemory mallocpinned pinned": "host_alloc",
    "alloc memalloc devicealloc empty zeros ones ndarray devicearray": "malloc",
    "hostfree": "free_host release",
    "register pin": "host_register",
    "unregister unpin": "host_unregister",
    "hostgetdevicepointer getdevicepointer": "device_pointer",
    "copy asarray asnumpy todevice memcpyhtod memcpydtoh memcpydtod": "memcpy memcpy_async",
    "copyasync memcpyhtodasync memcpydtohasync memcpydtodasync": "memcpy_async",
    "kernel launchkernel": "launch",
    "launchhostfunc streamaddcallback addcallback": "host_func",
    "mmap": "pageable",
    "munmap": "release",
    "sleep": "host_work busy",
    "read": "host_read",
    "write": "host_write",
}
_MEANT = {call.replace("_", ""): [call] for call in CALLS} | {
    name: calls.split() for names, calls in _OTHER_NAMES.items() for name in names.split()
}
"""The calls that a name may stand for. Names are in lower case, without underscores."""

_NOT_COVERED = {
    "managed|prefetch|advise": "Managed memory is not covered by these labs. A program has "
    "device, pinned, mapped and pageable memory.",
    "destroy": "A program's streams and events need not be destroyed: leave the call out.",
    "elapsed": "A program reads no clock: lablib.run(program) times its calls.",
    "graph|capture": "CUDA graphs are not covered by these labs: queue each call in a stream.",
    "peer|[sg]etdevice$": "A program has one GPU: several are not covered by these labs.",
    "defaultstream|nullstream|currentstream": "For the default stream, pass stream=None.",
}
_HOW_TO_USE = {
    "Buffer": "A buffer holds no values here. Slice it with buffer[lo:hi], measure it with "
    "len(buffer), and pass it to a call such as cuda.memcpy, cuda.launch or cuda.host_read.",
    "Stream": "Pass it to a call, like cuda.launch(stream=stream).",
    "Event": "Pass it to a call, like cuda.event_record(event, stream=stream).",
}
_METHODS = {
    ("Stream", "synchronize"): "cuda.stream_synchronize(stream)",
    ("Stream", "wait_event"): "cuda.stream_wait_event(stream, event)",
    ("Stream", "record"): "cuda.event_record(event, stream=stream)",
    ("Stream", "launch_host_func"): "cuda.host_func(stream=stream)",
    ("Event", "synchronize"): "cuda.event_synchronize(event)",
    ("Event", "record"): "cuda.event_record(event, stream=stream)",
    ("Event", "wait"): "cuda.stream_wait_event(stream, event) or cuda.event_synchronize(event)",
    ("Event", "query"): "cuda.event_poll(event)",
    ("Event", "done"): "cuda.event_poll(event)",
    ("Buffer", "free"): "cuda.free(buffer), cuda.free_host(buffer) or cuda.release(buffer)",
    ("Buffer", "get"): "cuda.memcpy(host_buffer, buffer)",
    ("Buffer", "set"): "cuda.memcpy(buffer, host_buffer)",
    ("Buffer", "copy"): "cuda.memcpy(other_buffer, buffer)",
    ("Buffer", "fill"): "cuda.memset(buffer), or cuda.host_write(buffer) for host memory",
    ("Buffer", "size"): "len(buffer)",
    ("Buffer", "nbytes"): "len(buffer)",
}
_MISUSES = {
    "unsupported operand|bad operand": "takes no part in arithmetic",
    "context manager": "cannot be used in a with statement",
    "not subscriptable": "cannot be indexed",
    "not callable": "cannot be called",
}
"""Plain words for Python's own."""
_NOT_THE_LEARNERS = re.compile(
    r"streamsan\.(program\..*|units)|contextlib|threading|concurrent\..*|multiprocessing\..*"
)
"""An error that is raised in one of these modules belongs to the line that called it."""


def unknown_call(name: str) -> NoSuchCall:
    return NoSuchCall(f"The cuda object has no call {name}.", _suggestion(name))


def _suggestion(name: str) -> str:
    plain = name.lower().replace("_", "").removeprefix("cuda")
    for pattern, remedy in _NOT_COVERED.items():
        if re.search(pattern, plain):
            return remedy
    if near := difflib.get_close_matches(plain, _MEANT, n=1, cutoff=0.85):
        return f"Did you mean {' or '.join(f'cuda.{call}' for call in _MEANT[near[0]])}?"
    return f"It has: {', '.join(CALLS)}."


def _sort_of(value: object) -> str:
    """The name of a value's type, as learners know it."""
    return "Buffer" if isinstance(value, Region) else type(value).__name__


def second_thread(what_happened: str) -> LabError:
    return LabError(
        f"{what_happened} a second thread, and a program follows only one.",
        "Make every call on cuda in the program's own thread. To let work overlap, use streams.",
    )


def outside_a_program() -> LabError:
    return BadType(
        "Calls on cuda can be made only inside a program, on its first parameter, and only until "
        "that program returns.",
        "Write @lablib.program above def my_program(cuda: Cuda), and pass cuda to its helpers.",
    )


def passed_cuda(name: str) -> BadType:
    return BadType(
        f"{name} is a program, so it is given its own cuda.",
        f"Call it without cuda: {name}(). If it is a helper of another program, remove the "
        "@lablib.program above it.",
    )


def usage(name: str, signature: inspect.Signature) -> str:
    """A call as a learner writes it, without annotations: `memset_async(buffer, stream=None)`."""
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def wrong_argument(op: str, signature: inspect.Signature, needed: str, value: object) -> BadType:
    given, remedy = _sort_of(value), _MADE_BY[needed]
    if {needed, NEEDED.get(type(value))} == {"a Stream", "an Event"}:
        if {"stream", "event"} <= signature.parameters.keys():
            remedy = "Check the order of the arguments."
        elif CALLS[op].waits_for:
            remedy = f"To wait for the {given.lower()}, use cuda.{given.lower()}_synchronize."
    elif needed == "a list of buffers" and given == "Stream":
        remedy = "Pass the stream by name: stream=stream."
    elif needed == "a Buffer" and isinstance(value, list | tuple):
        remedy = "Pass one buffer, without the brackets."
    elif needed == "a Stream" and isinstance(value, int) and CALLS[op].action is Action.FILL:
        remedy = f"A buffer holds no values here, so the call takes none to fill it with. {remedy}"
    return BadType(
        f"The call needs {needed}, and was given {given}.",
        f"{remedy} Call it as {usage(f'cuda.{op}', signature)}.",
    )


def check_arguments(
    name: str, signature: inspect.Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> None:
    try:
        signature.bind_partial(*args, **kwargs)  # so that a misspelt keyword is named first
        signature.bind(*args, **kwargs)
    except TypeError as error:
        remedy = f"Call it as {usage(name, signature)}."
        if "stream" in kwargs and f"{name.removeprefix('cuda.')}_async" in CALLS:
            remedy += f" The call that takes a stream is {name}_async."
        raise BadType(f"The arguments do not fit {name}: {error}.", remedy) from None


@contextmanager
def located(caller: FrameType) -> Iterator[None]:
    """Start the cause of a mistake with the learner's line: the deepest one, or else `caller`'s.

    An error that has nothing to do with `cuda` keeps Python's own traceback.
    """
    try:
        yield
    except Exception as error:
        mistake = _explained(error)
        if mistake is None or mistake.cause.startswith("Line "):
            raise
        lines = [(caller, caller.f_lineno), *traceback.walk_tb(error.__traceback__)]
        learners = [at for at in lines if not _NOT_THE_LEARNERS.fullmatch(_module(at[0]))]
        if not learners:
            raise
        frame, line = learners[-1]
        text = linecache.getline(frame.f_code.co_filename, line).strip()
        place = f"Line {line}, `{text}`" if text else f"Line {line}"
        mistake.cause = f"{place}: {mistake.cause}"
        mistake.args = (f"{mistake.cause} {mistake.remedy}",)
        raise mistake.with_traceback(error.__traceback__) from None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _explained(error: Exception) -> LabError | None:
    """An error in the course's words, or None if it has nothing to do with `cuda`."""
    if isinstance(error, LabError):
        return error
    if isinstance(error, NameError) and error.name == "cuda":
        return outside_a_program()
    if isinstance(error, AttributeError) and isinstance(error.obj, Region | Stream | Event):
        sort = _sort_of(error.obj)
        call = _METHODS.get((sort, str(error.name)))
        remedy = f"Write {call}." if call else _HOW_TO_USE[sort]
        return NoSuchCall(f"A program's {sort.lower()} has no {error.name}.", remedy)
    text = str(error).replace("Region", "Buffer")
    if isinstance(error, TypeError) and (named := re.search(r"\b(Buffer|Stream|Event)\b", text)):
        misuses = (words for pattern, words in _MISUSES.items() if re.search(pattern, text))
        misuse = next(misuses, f"cannot do this: {text}")
        return BadType(f"A program's {named[1].lower()} {misuse}.", _HOW_TO_USE[named[1]])
    return None
