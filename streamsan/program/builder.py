"""`@lablib.program`, and the `cuda` object on which a program makes its calls."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

from streamsan.errors import BadType
from streamsan.program import mistakes
from streamsan.program.calls import Memory
from streamsan.program.guard import Effect, Guard
from streamsan.program.model import Program, require_program
from streamsan.program.origin import NotCopied, Origin, remember
from streamsan.program.parts import Event, Region, Stream
from streamsan.program.recorder import Recorder, Watch

__all__ = ["Cuda", "Event", "Stream", "Watch", "build_again", "program"]

P = ParamSpec("P")

_TIME_FOR_THREADS_S = 0.02


def program(function: Callable[Concatenate[Cuda, P], object]) -> Callable[P, Program]:
    """Turn a function of `cuda` into one that returns its calls as a `Program`."""
    name = getattr(function, "__name__", "program")
    with mistakes.located(sys._getframe(1)):
        signature = _without_cuda(function, name)

    @functools.wraps(function)
    def build(*args: P.args, **kwargs: P.kwargs) -> Program:
        with mistakes.located(sys._getframe(1)):
            if any(isinstance(value, Cuda) for value in (*args, *kwargs.values())):
                raise mistakes.passed_cuda(name)
            mistakes.check_arguments(name, signature, args, kwargs)
            try:
                origin, runs_once = remember(function, args, kwargs), ""
            except NotCopied as reason:
                origin, runs_once = None, str(reason)
            recorder = Recorder()
            cuda, threads = Cuda(recorder), set(threading.enumerate())
            with Guard() as guard, recorder.recording(sys._getframe()):
                function(cuda, *args, **kwargs)
                kept = weakref.ref(cuda)
                del cuda
                _refuse_late_threads(kept, threads)
        runs_once = runs_once or guard.first_effect
        if runs_once:
            return replace(recorder.program(name, None), runs_once=runs_once)
        return recorder.program(name, origin)

    # This `to_cuda` only explains that the function has to be called first.
    vars(build).update(__signature__=signature, to_cuda=lambda *_, **__: require_program(build))
    return build


def build_again(origin: Origin, name: str, watch: Watch | None = None) -> Program:
    """Repeat a build. `watch` is given the learner's frames at each call, innermost first."""
    recorder = Recorder(watch)
    with (
        origin.restored() as (function, args, kwargs),
        Guard(_refuse),
        recorder.recording(sys._getframe()),
    ):
        function(Cuda(recorder), *args, **kwargs)
    return recorder.program(name, origin)


def _refuse(effect: Effect) -> None:
    """End a repeated build before its effect, in a way that `except Exception` cannot catch."""
    raise SystemExit(f"A build that is repeated {effect.does}.")


def _refuse_late_threads(kept: Callable[[], Cuda | None], threads: set[threading.Thread]) -> None:
    """Refuse a program whose `cuda` outlives it, in reach of a thread that nobody waited for.

    One of the `threads` that were there before, such as a pool's, gets a moment to make its call.
    """
    if not kept() or threading.active_count() == 1:
        return
    time.sleep(_TIME_FOR_THREADS_S)
    if set(threading.enumerate()) - threads:
        gc.collect()
        if kept():
            raise mistakes.second_thread("The program ended with its cuda still in reach of")


def _without_cuda(function: Callable[..., object], name: str) -> inspect.Signature:
    """Check that a function can be a program, and return the signature that it is called with."""
    if not callable(function):
        raise BadType(
            f"lablib.program takes a function, not {type(function).__name__}.",
            "Write @lablib.program above def my_program(cuda).",
        )
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise BadType(
            "A function with yield or async makes no calls when it is called.",
            "Write the program as a plain function.",
        )
    parameters = list(inspect.signature(function).parameters.values())
    is_later = any(parameter.name == "cuda" for parameter in parameters[1:])
    if not parameters or parameters[0].kind > inspect.Parameter.VAR_POSITIONAL or is_later:
        raise BadType(
            "A program's first parameter must be cuda.",
            f"Write def {name}(cuda: Cuda), with any other parameters after it.",
        )
    takes_any = parameters[0].kind is inspect.Parameter.VAR_POSITIONAL
    return inspect.Signature(parameters if takes_any else parameters[1:], return_annotation=Program)


def _checked(method: Callable[..., object]) -> Callable[..., object]:
    """Wrap a call, so that it checks its caller and explains arguments that do not fit."""
    signature = inspect.Signature(list(inspect.signature(method).parameters.values())[1:])

    @functools.wraps(method)
    def call(cuda: Cuda, /, *args: object, **kwargs: object) -> object:
        cuda._recorder.admit(method.__name__)
        try:
            return method(cuda, *args, **kwargs)
        except mistakes.WrongType as wrong:
            raise mistakes.wrong_argument(method.__name__, signature, *wrong.args) from None
        except TypeError:
            mistakes.check_arguments(f"cuda.{method.__name__}", signature, args, kwargs)
            raise

    return call


def _flag(value: object) -> bool:
    if isinstance(value, Region | Stream | Event):
        raise mistakes.WrongType("True or False", value)
    return bool(value)


class Cuda:
    """The CUDA runtime's calls, as a `@lablib.program` function is given them.

    Each call is written down, to be checked or run later. `stream=None` is the legacy default
    stream. Sizes are in bytes, and a buffer slices by bytes: `buffer[lo:hi]`.
    """

    def __init__(self, recorder: Recorder | None = None) -> None:
        self._recorder = recorder or Recorder()

    def malloc(self, size: int) -> Region:
        """`cudaMalloc`: allocate `size` bytes of device memory, which exist when it returns."""
        return self._recorder.allocate("malloc", size)

    def free(self, buffer: Region) -> None:
        """`cudaFree`: free `buffer`, which is device memory.

        It may wait for the GPU, but that is not promised: finish the buffer's work first.
        """
        self._recorder.add("free", target=buffer)

    def malloc_async(self, size: int, stream: Stream | None = None) -> Region:
        """`cudaMallocAsync`: queue the allocation of `size` bytes of device memory in `stream`.

        The CPU does not wait. The memory exists from this place in the stream on.
        """
        return self._recorder.allocate("malloc_async", size, stream)

    def free_async(self, buffer: Region, stream: Stream | None = None) -> None:
        """`cudaFreeAsync`: queue the freeing of `buffer` in `stream`.

        The CPU does not wait. The memory is gone from this place in the stream on.
        """
        self._recorder.add("free_async", target=buffer, stream=stream)

    def host_alloc(self, size: int, mapped: bool = False) -> Region:
        """`cudaHostAlloc`: allocate `size` bytes of pinned host memory, at once.

        `mapped=True` stands for `cudaHostAllocMapped`; see `device_pointer`.
        """
        return self._recorder.allocate(
            "host_alloc", size, memory=Memory.MAPPED if _flag(mapped) else None
        )

    def free_host(self, buffer: Region) -> None:
        """`cudaFreeHost`: free `buffer`, which came from `host_alloc`.

        It may wait for the GPU, but that is not promised: finish the buffer's work first.
        """
        self._recorder.add("free_host", target=buffer)

    def pageable(self, size: int) -> Region:
        """Plain `malloc` or `mmap`: allocate `size` bytes of pageable host memory, like NumPy."""
        return self._recorder.allocate("pageable", size)

    def release(self, buffer: Region) -> None:
        """Plain `free` or `munmap`: free `buffer`, which came from `pageable`. It never waits."""
        self._recorder.add("release", target=buffer)

    def host_register(self, buffer: Region) -> None:
        """`cudaHostRegister`: pin `buffer`, pageable memory or a slice of it, where it lies."""
        self._recorder.add("host_register", target=buffer)

    def host_unregister(self, buffer: Region) -> None:
        """`cudaHostUnregister`: make `buffer`, as given to `host_register`, pageable again.

        It may wait for the GPU, but that is not promised: finish the buffer's work first.
        """
        self._recorder.add("host_unregister", target=buffer)

    def device_pointer(self, buffer: Region) -> Region:
        """`cudaHostGetDevicePointer`: the GPU's address for `buffer`, which is pinned.

        The result is the same host memory. Nothing is copied, and nothing waits.
        """
        return self._recorder.device_pointer(buffer)

    def memcpy(self, dst: Region, src: Region, kind: str = "default") -> None:
        """`cudaMemcpy`: copy `src` to `dst`, which has the same size, in the default stream.

        The CPU waits for most copies. It need not wait for one from device to device, and an
        upload from pageable memory may return before the bytes arrive. `kind` is "default",
        "host_to_host", "host_to_device", "device_to_host" or "device_to_device".
        """
        self._recorder.copy("memcpy", dst, src, kind)

    def memcpy_async(
        self,
        dst: Region,
        src: Region,
        kind: str = "default",
        stream: Stream | None = None,
    ) -> None:
        """`cudaMemcpyAsync`: queue a copy of `src` to `dst`, which has the same size, in `stream`.

        Between device and pinned memory the CPU does not wait. With pageable memory it may.
        `kind` is "default", "host_to_host", "host_to_device", "device_to_host" or
        "device_to_device".
        """
        self._recorder.copy("memcpy_async", dst, src, kind, stream)

    def memset(self, buffer: Region) -> None:
        """`cudaMemset`: fill `buffer`, in the default stream.

        For device memory it is only queued, and the CPU does not wait.
        """
        self._recorder.add("memset", writes=[buffer])

    def memset_async(self, buffer: Region, stream: Stream | None = None) -> None:
        """`cudaMemsetAsync`: queue the filling of `buffer` in `stream`. The CPU does not wait."""
        self._recorder.add("memset_async", writes=[buffer], stream=stream)

    def launch(
        self,
        reads: Iterable[Region] = (),
        writes: Iterable[Region] = (),
        stream: Stream | None = None,
    ) -> None:
        """Queue a kernel in `stream`. The CPU does not wait.

        The kernel reads the buffers in the list `reads`, and then writes those in `writes`.
        """
        self._recorder.add("launch", reads=reads, writes=writes, stream=stream)

    def busy(self, ms: float, stream: Stream | None = None) -> None:
        """Queue a kernel that takes `ms` milliseconds in `stream`. The CPU does not wait.

        It touches no buffer, and stands for any long computation.
        """
        self._recorder.add("busy", ms=ms, stream=stream)

    def host_func(
        self,
        reads: Iterable[Region] = (),
        writes: Iterable[Region] = (),
        stream: Stream | None = None,
    ) -> None:
        """`cudaLaunchHostFunc`: queue CPU code in `stream`. The calling thread does not wait.

        The code reads the host buffers in the list `reads`, and then writes those in `writes`.
        """
        self._recorder.add("host_func", reads=reads, writes=writes, stream=stream)

    def host_read(self, buffer: Region) -> None:
        """The CPU reads `buffer` now, without waiting for any queued work."""
        self._recorder.add("host_read", reads=[buffer])

    def host_write(self, buffer: Region) -> None:
        """The CPU fills `buffer` now, without waiting for any queued work."""
        self._recorder.add("host_write", writes=[buffer])

    def host_work(self, ms: float) -> None:
        """The CPU does something else for `ms` milliseconds. Passing time orders nothing."""
        self._recorder.add("host_work", ms=ms)

    def stream(self, non_blocking: bool = False) -> Stream:
        """`cudaStreamCreateWithFlags`: make a stream, a queue whose work runs in order.

        Its work and the default stream's wait for each other, unless `non_blocking` is true.
        """
        return self._recorder.stream(_flag(non_blocking))

    def event(self) -> Event:
        """`cudaEventCreateWithFlags`: make an event. Until it is recorded, no wait for it waits."""
        return self._recorder.event()

    def event_record(self, event: Event, stream: Stream | None = None) -> None:
        """`cudaEventRecord`: make `event` stand for the work queued in `stream` so far.

        The CPU does not wait. Recording it again does not change the waits made before.
        """
        self._recorder.add("event_record", event=event, stream=stream)

    def stream_wait_event(self, stream: Stream | None, event: Event) -> None:
        """`cudaStreamWaitEvent`: later work in `stream` waits for `event`, as last recorded.

        The CPU does not wait.
        """
        self._recorder.add("stream_wait_event", stream=stream, event=event)

    def event_synchronize(self, event: Event) -> None:
        """`cudaEventSynchronize`: the CPU waits for `event`, as last recorded."""
        self._recorder.add("event_synchronize", event=event)

    def event_poll(self, event: Event) -> None:
        """`cudaEventQuery`, again and again until it succeeds: the CPU waits for `event`."""
        self._recorder.add("event_poll", event=event)

    def stream_synchronize(self, stream: Stream | None = None) -> None:
        """`cudaStreamSynchronize`: the CPU waits for the work queued in `stream` so far."""
        self._recorder.add("stream_synchronize", stream=stream)

    def device_synchronize(self) -> None:
        """`cudaDeviceSynchronize`: the CPU waits for the work queued in every stream so far."""
        self._recorder.add("device_synchronize")

    def __getattr__(self, name: str) -> Any:
        raise mistakes.unknown_call(name)


for _name, _method in list(vars(Cuda).items()):
    if not _name.startswith("_"):
        setattr(Cuda, _name, _checked(_method))
