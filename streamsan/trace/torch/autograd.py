"""The streams of a backward pass, as PyTorch's engine chooses them on a GPU.

Each node runs in the stream of its forward operation. A gradient that passes to another stream
gets an event and a `record_stream`. At the end, the caller's stream waits for those of the leaves.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch.autograd.graph import _get_grad_fn_or_grad_acc as _node_of
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode

from streamsan.program.packages import names_in
from streamsan.trace import versions
from streamsan.trace.torch import functions, state
from streamsan.trace.torch.state import Patch, on_device, plainly, setting, tensors_in
from streamsan.trace.torch.streams import Stream

_KEY = "lablib"
_LEAF = torch._C._functions.AccumulateGrad


def _after_call(func: Any, result: Any) -> None:
    if func is torch.Tensor.__setitem__:
        result = state.now.thread.given[0]
    if torch.is_grad_enabled() and (type(result) is not torch.Tensor or result.requires_grad):
        _note_streams(result)


def _note_streams(results: Any) -> None:
    """Gives the new nodes behind these tensors the stream, and says if they are on the device."""
    with plainly():
        for tensor in tensors_in(results):
            pending, place = [], (state.now.thread.stream, on_device(tensor))
            with suppress(RuntimeError):  # A view from a no_grad block may refuse to tell.
                pending.append(tensor.grad_fn)
            while pending:
                if (node := pending.pop()) is not None and _KEY not in node.metadata:
                    node.metadata[_KEY] = place
                    pending += (earlier for earlier, _ in node.next_functions)


def _stream_of(node: Any) -> int | None:
    """None for a node on the CPU."""
    stream, is_there = node.metadata.get(_KEY, (state.now.thread.stream, True))
    return stream if (on_device(node.variable) if type(node) is _LEAF else is_there) else None


def _streams_below(roots: list[Any]) -> dict[Any, int | None]:
    streams, pending = {}, list(roots)
    while pending:
        if (node := pending.pop()) is not None and node not in streams:
            streams[node] = _stream_of(node)
            pending += (earlier for earlier, _ in node.next_functions)
    return streams


class Pass(TorchDispatchMode):  # type: ignore[misc]
    """One backward pass through several streams, or through both the CPU and the device."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init__(self, streams: dict[Any, int | None], wanted: list[Any]) -> None:
        super().__init__()
        self._streams, self._caller = streams, state.now.thread.stream
        self._leaves = dict.fromkeys(map(streams.get, wanted))
        """Their streams. A node whose gradient is returned counts, even if it never runs."""
        self._node: Any = None
        self._inputs: dict[Any, dict[int, int | None]] = defaultdict(dict)
        """For each gradient that a node has been given, the event that it has yet to wait for."""
        self._sums: deque[tuple[Any, int, int | None]] = deque()
        """The gradients that the engine is about to add to an earlier one, with their events."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with plainly():
            self.enter()
            if self._sums and op.overloadpacket in (torch.ops.aten.add, torch.ops.aten.add_):
                node, place, event = self._sums.popleft()
                self._wait(node, event, self._inputs[node][place])
                self._inputs[node][place] = None
                self._switch(node)
            return op(*args, **kwargs or {})

    def enter(self, *_: object) -> None:
        """Starts the engine's current node, unless that has been done."""
        node = torch._C._current_autograd_node()
        if node is not self._node and node in self._streams and self._is_innermost():
            if self._node is None:
                torch.autograd.Variable._execution_engine.queue_callback(self.finish)
            self._node = node
            self._wait(node, *self._inputs.pop(node, {}).values())
            self._switch(node)

    def leave(self, outputs: Any, inputs: Any) -> Any:
        if not self._is_innermost():
            return None
        if not (edges := self._node.next_functions):
            self._leaves[self._streams[self._node]] = None
        with plainly():
            given = tuple(self.give(*pair) for pair in zip(outputs, edges, strict=True))
        _note_streams(given)
        return given

    def give(self, gradient: Any, edge: tuple[Any, int]) -> Any:
        """Hands a gradient from the current stream to the node that needs it."""
        node, place = edge
        if gradient is None or node is None or not _is_needed(node):
            return gradient
        if not torch._C._has_storage(gradient):
            state.refuse("A batched or sparse gradient in a backward pass with several streams")
        stream, event = self._streams[node], None
        if on_device(gradient) != (stream is not None):
            gradient = functions.moved(gradient, "cpu" if stream is None else state.CUDA)
        if stream not in (None, state.now.thread.stream):
            event = _recorded(state.now.thread.stream)
            gradient.record_stream(Stream(stream_id=stream))
        if place in self._inputs[node]:
            self._sums.append((node, place, event))
        else:
            self._inputs[node][place] = event
        return gradient

    def finish(self) -> None:
        for node in list(self._inputs):
            self._wait(node, *self._inputs.pop(node).values())
        while self._leaves:
            if (stream := self._leaves.popitem()[0]) is not None and stream != self._caller:
                state.now.gpu.wait_event(self._caller, _recorded(stream))
        state.now.thread.stream = self._caller

    def _is_innermost(self) -> bool:
        """A reentrant checkpoint, or another thread, may run the same leaves in its own pass."""
        return state.now.thread.backward is self

    def _switch(self, node: Any) -> None:
        stream, thread = self._streams[node], state.now.thread
        thread.stream, thread.given = (self._caller, ()) if stream is None else (stream, True)

    def _wait(self, node: Any, *events: int | None) -> None:
        for event in events:
            if event is not None and (stream := self._streams[node]) is not None:
                state.now.gpu.wait_event(stream, event)


def _recorded(stream: int) -> int:
    event = state.now.gpu.new_event("an event of the backward pass")
    state.now.gpu.record(event, stream)
    return event


def _is_needed(node: Any) -> bool:
    with suppress(RuntimeError):  # It will not tell of a leaf whose gradient is returned.
        return bool(torch._C._will_engine_execute_node(node))
    return True


def _run_backward(plain: Any, outputs: Any, gradients: Any, *args: Any, **kwargs: Any) -> Any:
    _note_streams(outputs)
    with plainly():
        roots = list(map(_edge, outputs))
        wanted = [] if kwargs["accumulate_grad"] else [_edge(each)[0] for each in args[2]]
        streams = _streams_below([node for node, _ in roots])
    caller, used = state.now.thread.stream, set(streams.values())
    if used <= {caller} or used == {None}:
        with (
            setting(stream=caller, given=caller in used or (), backward=None),
            _in_own_thread(used),
        ):
            return plain(outputs, gradients, *args, **kwargs)
    with (
        Pass(streams, wanted) as one,
        setting(stream=caller, given=(), backward=one),
        _in_own_thread(used),
        ExitStack() as undo,
    ):
        for node in streams:
            undo.callback(node.register_prehook(one.enter).remove)
            undo.callback(node.register_hook(one.leave).remove)
        with plainly():
            for gradient, root in zip(gradients, roots, strict=True):
                one.give(gradient, root)
        result = plain(outputs, gradients, *args, **kwargs)
        one.finish()  # No node may have run.
        return result


@contextmanager
def _in_own_thread(streams: set[int | None]) -> Iterator[None]:
    """The GPU's nodes really run in the engine's thread, beside those of the CPU.

    That shows only in the user's hooks and functions, whose calls have lines of their own.
    """
    log = state.now.log
    site, first = log.site(), len(log.calls)
    yield
    own = [call for call in log.calls[first:] if call.site is not site and call.site != site]
    if not own or streams == {None}:
        return
    values = [value for frame in log.sites.frames() for value in list(frame.f_globals.values())]
    objects = [value for value in values if not isinstance(value, ModuleType)]
    values += [part for value in objects for part in names_in(value).values()]
    if any(issubclass(type(value), threading.local) for value in values):
        log.not_followed("A backward pass runs its hooks in a thread with other local values.")
    if None in streams and any(call.op in ("host_read", "host_write") for call in own):
        log.not_followed("A backward pass runs the CPU's hooks and the GPU's at the same time.")


def _edge(value: Any) -> tuple[Any, int]:
    """The node that takes the gradient of a tensor or a `GradientEdge`, and in which place."""
    is_constant = isinstance(value, torch.Tensor) and not value.requires_grad
    return None if is_constant else _node_of(value), value.output_nr


def _register_hook(func: Any, tensor: Any, hook: Any) -> Any:
    """A tensor's hooks run before those of its node, but already in that node's stream."""

    def entered(gradient: Any) -> Any:
        if one := state.now.thread.backward:
            one.enter()
        return hook(gradient)

    return func(tensor, torch.utils.hooks.unserializable_hook(entered))


def _followed(function: Any, *args: Any, **kwargs: Any) -> Any:
    """C++ calls hooks in the middle of a function, when the function mode is off."""
    if functions.mode in _get_current_function_mode_stack():
        return function(*args, **kwargs)
    with functions.mode:
        return function(*args, **kwargs)


def _push_hooks(plain: Any, pack: Any, unpack: Any) -> None:
    plain(partial(_followed, pack), partial(_followed, unpack))


def install(patch: Patch) -> None:
    apply = vars(torch.autograd.Function)["apply"]  # A classmethod, in Python or in C.

    def noted(kind: type, /, *args: Any, **kwargs: Any) -> Any:
        _note_streams(result := apply.__get__(None, kind)(*args, **kwargs))
        return result

    state.now.after_call = _after_call
    patch(torch.autograd.Function, "apply", classmethod(versions.guarded(noted)))
    patch(functions.HANDLERS, torch.Tensor.register_hook, _register_hook)
    run = partial(_followed, torch.autograd._engine_run_backward)
    patch(torch.autograd, "_engine_run_backward", partial(_run_backward, run))
    push = torch._C._autograd._push_saved_tensors_default_hooks
    patch(torch._C._autograd, push.__name__, partial(_push_hooks, push))
