"""How each library spells the calls that a fix or its advice needs."""

import re
from collections.abc import Callable
from operator import add
from typing import NamedTuple

from streamsan.program.model import Program

_MEMBER = re.compile(r"<([\w.]+)>([\w.]*)")


class Dialect(NamedTuple):
    """A template for each thing that a fix may write. What a library cannot say is empty.

    `<module>` stands for the user's name for a module, and `<cuda>` for that of the `cuda` object.
    """

    default_stream: str
    wait_for_device: str
    new_event: str
    wait_for_stream: str = "{stream}.synchronize()"
    wait_for_event: str = "{event}.synchronize()"
    record: str = "{event}.record({stream})"
    wait_event: str = "{stream}.wait_event({event})"
    wait_stream: str = ""
    recorded_event: str = ""
    current_stream: str = ""
    per_thread_stream: str = ""
    foreign_stream: str = ""
    """A stream of CuPy's as PyTorch's, or the reverse."""
    default_kind: str = ""
    new_pool: str = ""
    using_pool: str = ""
    using_stream: str = ""
    record_stream: str = ""
    new_pinned: str = ""
    pinned_copy: str = ""
    copy_into: str = ""

    def spell(self, what: str, name: Callable[[str, str], str] = add, **names: str) -> str:
        """Fill in the template `what`. `name` writes a module's member as the user would."""
        template = _MEMBER.sub(lambda found: name(found[1], found[2]), getattr(self, what))
        return template.format(**names)


CUPY = Dialect(
    default_stream="<cupy>.cuda.Stream.null",
    wait_for_device="<cupy>.cuda.Device().synchronize()",
    new_event="<cupy>.cuda.Event()",
    wait_stream="{stream}.wait_event({other}.record())",
    recorded_event="{stream}.record()",
    current_stream="<cupy>.cuda.get_current_stream()",
    per_thread_stream="<cupy>.cuda.Stream.ptds",
    foreign_stream="<cupy>.cuda.Stream.from_external({stream})",
    new_pool="<cupy>.cuda.MemoryPool()",
    using_pool="<cupy>.cuda.using_allocator({pool}.malloc)",
    new_pinned="<cupyx>.empty_like_pinned({array})",
    copy_into="{array}[...] = {value}",
)
CUPY_RUNTIME = Dialect(
    default_stream="0",
    wait_for_device="<cupy.cuda.runtime>.deviceSynchronize()",
    new_event="<cupy.cuda.runtime>.eventCreate()",
    wait_for_stream="<cupy.cuda.runtime>.streamSynchronize({stream})",
    wait_for_event="<cupy.cuda.runtime>.eventSynchronize({event})",
    record="<cupy.cuda.runtime>.eventRecord({event}, {stream})",
    wait_event="<cupy.cuda.runtime>.streamWaitEvent({stream}, {event})",
    per_thread_stream="<cupy.cuda.runtime>.streamPerThread",
    default_kind="<cupy.cuda.runtime>.memcpyDefault",
)
BINDINGS = Dialect(
    default_stream="0",
    wait_for_device="<cuda.bindings.runtime>.cudaDeviceSynchronize()",
    new_event="<cuda.bindings.runtime>.cudaEventCreate()[1]",
    wait_for_stream="<cuda.bindings.runtime>.cudaStreamSynchronize({stream})",
    wait_for_event="<cuda.bindings.runtime>.cudaEventSynchronize({event})",
    record="<cuda.bindings.runtime>.cudaEventRecord({event}, {stream})",
    wait_event="<cuda.bindings.runtime>.cudaStreamWaitEvent({stream}, {event}, 0)",
    per_thread_stream="<cuda.bindings.runtime>.cudaStreamPerThread",
    default_kind="<cuda.bindings.runtime>.cudaMemcpyKind.cudaMemcpyDefault",
)
TORCH = Dialect(
    default_stream="<torch.cuda>.default_stream()",
    wait_for_device="<torch.cuda>.synchronize()",
    new_event="<torch.cuda>.Event()",
    wait_stream="{stream}.wait_stream({other})",
    recorded_event="{stream}.record_event()",
    current_stream="<torch.cuda>.current_stream()",
    using_stream="<torch.cuda>.stream({stream})",
    record_stream="{array}.record_stream({stream})",
    foreign_stream="<torch.cuda>.get_stream_from_external({stream}.ptr)",
    new_pinned="<torch>.empty_like({array}, pin_memory=True)",
    pinned_copy="{array}.clone().pin_memory()",
    copy_into="{array}.copy_({value})",
)
ACCELERATOR = TORCH._replace(
    wait_for_device="<torch.accelerator>.synchronize()",
    new_event="<torch>.Event()",
    current_stream="<torch.accelerator>.current_stream()",
    using_stream="{stream}",
)
NOTATION = Dialect(
    default_stream="None",
    wait_for_device="<cuda>.device_synchronize()",
    new_event="<cuda>.event()",
    wait_for_stream="<cuda>.stream_synchronize({stream})",
    wait_for_event="<cuda>.event_synchronize({event})",
    record="<cuda>.event_record({event}, stream={stream})",
    wait_event="<cuda>.stream_wait_event({stream}, {event})",
    default_kind='"default"',
)


def dialect_of(program: Program, api: str = "", source: str = "") -> Dialect:
    """The dialect of the library whose function `api` is, in a file with the text `source`."""
    if not program.traced:
        return NOTATION
    if api.startswith("runtime."):
        return BINDINGS if api.startswith("runtime.cuda") else CUPY_RUNTIME
    if api.startswith("torch.") or (program.uses_torch and not api):
        return ACCELERATOR if re.search(r"\baccelerator\.|\btorch\.Stream\(", source) else TORCH
    return CUPY
