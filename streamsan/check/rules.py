"""The checker's rules: what NVIDIA's documents promise, and what drivers are only seen to do."""

from enum import Enum, StrEnum
from typing import NamedTuple


class Basis(StrEnum):
    PROMISED = "promised"
    SEEN = "seen"


class HostWait(Enum):
    """What is known to be over when a call returns."""

    NOTHING = "nothing"
    SOURCE = "the source has been read"
    STAGED = "earlier work is done and the source has been read"
    COMPLETE = "the work is complete"
    BLOCKING_STREAMS = "all blocking streams are idle"
    DEVICE = "all streams are idle"


class Rule(NamedTuple):
    """What holds in one situation, and where that is written or was seen.

    `host_wait` is None for a rule about the order of queued work, not about a call's return.
    `entry` is the section or function entry of `source` that the rule rests on. Where the
    documents can be read both ways, `two_readings` is set and `says` tells which we take.
    """

    situation: str
    basis: Basis
    host_wait: HostWait | None
    says: str
    source: str
    entry: str = ""
    two_readings: bool = False


PROMISED, SEEN = Basis
API_SYNC = 'CUDA Runtime API, "API synchronization behavior"'
STREAM_SYNC = 'CUDA Runtime API, "Stream synchronization behavior"'
REFERENCE = "CUDA 13.0 Runtime API reference"
GUIDE = "CUDA C++ Programming Guide"
NOT_CUDA = "free and munmap are not CUDA calls"
ON_H100 = "an H100, driver 580 (tests/gpu/test_rules.py)"
ON_HOPPER = "an H100 and an H200, both Hopper (lab 02)"

SMALL_UPLOAD = 24 * 1024
"""The largest upload that was seen to break the default stream's rule, on Hopper."""

_SYNCHRONOUS, _ASYNCHRONOUS = "Memcpy, Synchronous", "Memcpy, Asynchronous"
_SMALL_UPLOADS = (
    "The documents can be read both ways for 64 KB or less, which the Programming Guide lists "
    "as asynchronous. We follow the API reference, which is more specific."
)

# fmt: off
DOCUMENTED = (
    Rule("cudaMemcpy, pageable to device", PROMISED, HostWait.STAGED,
         "cudaMemcpy from pageable memory synchronizes the default stream, and returns once the "
         f"source is staged; the data may not have reached the device. {_SMALL_UPLOADS}",
         API_SYNC, _SYNCHRONOUS, two_readings=True),
    Rule("cudaMemcpy, pinned to device", PROMISED, HostWait.COMPLETE,
         "cudaMemcpy from pinned memory to the device is complete when it returns. "
         f"{_SMALL_UPLOADS}", API_SYNC, _SYNCHRONOUS, two_readings=True),
    Rule("cudaMemcpy, device to pageable", PROMISED, HostWait.COMPLETE,
         "cudaMemcpy from the device to pageable memory is complete when it returns.",
         API_SYNC, _SYNCHRONOUS),
    Rule("cudaMemcpy, device to pinned", PROMISED, HostWait.COMPLETE,
         "cudaMemcpy from the device to pinned memory is complete when it returns.",
         API_SYNC, _SYNCHRONOUS),
    Rule("cudaMemcpy, device to device", PROMISED, HostWait.NOTHING,
         "A device-to-device cudaMemcpy may return before it has run.", API_SYNC, _SYNCHRONOUS),
    Rule("cudaMemcpy, device to device, one end mapped", PROMISED, HostWait.NOTHING,
         "The documents can be read both ways. By its kind this is a device-to-device "
         "cudaMemcpy, which may return before it has run. By its memory one end is pinned, and "
         "such a copy waits. We take the cautious reading, and go by the kind.",
         API_SYNC, _SYNCHRONOUS, two_readings=True),
    Rule("cudaMemcpy, host to host", PROMISED, HostWait.COMPLETE,
         "cudaMemcpy between host buffers is complete when it returns.", API_SYNC, _SYNCHRONOUS),

    Rule("cudaMemcpyAsync, pageable to device", PROMISED, HostWait.NOTHING,
         "cudaMemcpyAsync from pageable memory might wait, and might not; "
         "nothing promises that it has read the source when it returns.", API_SYNC, _ASYNCHRONOUS),
    Rule("cudaMemcpyAsync, pinned to device", PROMISED, HostWait.NOTHING,
         "cudaMemcpyAsync from pinned memory only queues the copy; "
         "the source is read when the stream reaches it.", API_SYNC, _ASYNCHRONOUS),
    Rule("cudaMemcpyAsync, device to pageable", PROMISED, HostWait.NOTHING,
         "cudaMemcpyAsync into pageable memory might wait, and might not.",
         API_SYNC, _ASYNCHRONOUS),
    Rule("cudaMemcpyAsync, device to pinned", PROMISED, HostWait.NOTHING,
         "cudaMemcpyAsync into pinned memory only queues the copy.", API_SYNC, _ASYNCHRONOUS),
    Rule("cudaMemcpyAsync, device to device", PROMISED, HostWait.NOTHING,
         "A device-to-device cudaMemcpyAsync only queues the copy, "
         "even when one end is mapped host memory.", API_SYNC, _ASYNCHRONOUS),
    Rule("cudaMemcpyAsync, host to host", PROMISED, HostWait.COMPLETE,
         "cudaMemcpyAsync between host buffers is complete when it returns.",
         API_SYNC, _ASYNCHRONOUS),

    Rule("cudaMemset, device", PROMISED, HostWait.NOTHING,
         "cudaMemset of device memory is only queued, on the default stream.", API_SYNC, "Memset"),
    Rule("cudaMemset, pinned", PROMISED, HostWait.COMPLETE,
         "cudaMemset of pinned host memory is complete when it returns.", API_SYNC, "Memset"),
    Rule("cudaMemsetAsync", PROMISED, HostWait.NOTHING,
         "cudaMemsetAsync only queues the work.", API_SYNC, "Memset"),
    Rule("kernel launch", PROMISED, HostWait.NOTHING,
         "A launch only queues the kernel; the CPU need not wait for it.",
         API_SYNC, "Kernel Launches"),
    Rule("cudaLaunchHostFunc", PROMISED, HostWait.NOTHING,
         "A host function runs later, when its stream reaches it.",
         REFERENCE, "cudaLaunchHostFunc"),

    Rule("cudaFree", PROMISED, HostWait.NOTHING,
         "cudaFree may wait for queued work, but need not.", REFERENCE, "cudaFree"),
    Rule("cudaFree, from cudaMallocAsync", PROMISED, HostWait.NOTHING,
         "cudaFree never waits when the memory came from cudaMallocAsync.", REFERENCE, "cudaFree"),
    Rule("cudaFreeHost", PROMISED, HostWait.NOTHING,
         "cudaFreeHost does not promise to wait.", REFERENCE, "cudaFreeHost"),
    Rule("cudaHostUnregister", PROMISED, HostWait.NOTHING,
         "cudaHostUnregister does not promise to wait.", REFERENCE, "cudaHostUnregister"),
    Rule("free or munmap", PROMISED, HostWait.NOTHING,
         "Plain free and munmap are not CUDA calls, so nothing makes them wait for the GPU.",
         NOT_CUDA),

    Rule("cudaEventSynchronize or a successful query", PROMISED, HostWait.COMPLETE,
         "Waiting for an event, or a query that succeeds, proves that the work "
         "it captured is complete.", REFERENCE, "cudaEventSynchronize, cudaEventQuery"),
    Rule("cudaStreamSynchronize", PROMISED, HostWait.COMPLETE,
         "cudaStreamSynchronize waits for the work in that stream.",
         REFERENCE, "cudaStreamSynchronize"),
    Rule("cudaStreamSynchronize, default stream", PROMISED, HostWait.BLOCKING_STREAMS,
         "Synchronizing the default stream waits for the blocking streams too. The documents can "
         "be read both ways: they say this of any action in that stream, but name only queued "
         "ones. We count a synchronization as an action, here and inside a pageable cudaMemcpy.",
         STREAM_SYNC, "Legacy default stream", two_readings=True),
    Rule("cudaDeviceSynchronize", PROMISED, HostWait.DEVICE,
         "cudaDeviceSynchronize waits for every stream.", REFERENCE, "cudaDeviceSynchronize"),

    Rule("streams", PROMISED, None,
         "Each stream runs in issue order, but two streams are unordered "
         "until an event or a wait joins them.", GUIDE, "Streams"),
    Rule("default stream", PROMISED, None,
         "Work on the legacy default stream follows earlier work on blocking streams and "
         "precedes their later work; non-blocking streams are exempt.",
         STREAM_SYNC, "Legacy default stream"),
    Rule("events", PROMISED, None,
         "A wait uses what the event had captured when the wait was issued; "
         "an event not yet recorded has captured nothing.", REFERENCE, "cudaEventRecord"),
    Rule("unrecorded event", PROMISED, None,
         "The documents can be read both ways: the default stream's wait for an unrecorded event "
         "joins the blocking streams, or does not. We assume not.",
         STREAM_SYNC, "Legacy default stream", two_readings=True),
    Rule("pageable source", PROMISED, None,
         "cudaMemcpyAsync may synchronize with the stream and stage a pageable source. "
         "No document says when it is read.", API_SYNC, _ASYNCHRONOUS),
    Rule("stream-ordered memory", PROMISED, None,
         "Every use must be ordered after cudaMallocAsync's place in its stream, "
         "and before cudaFreeAsync's.", REFERENCE, "cudaMallocAsync, cudaFreeAsync"),
    Rule("allocators", PROMISED, None,
         "Memory is freed once, by the call that matches its allocator, "
         "with the pointer that the allocator gave.", REFERENCE, "cudaFree, cudaFreeHost"),
    Rule("registration", PROMISED, None,
         "A range is registered once, and must be unregistered by the same address, so before "
         "it is released. A copy lies wholly inside it or outside it.",
         REFERENCE, "cudaHostRegister, cudaHostUnregister, cudaMemcpy"),
    Rule("use after free", PROMISED, None,
         "No use of memory may be issued after the call that frees it.",
         REFERENCE, "cudaFree, cudaFreeHost, cudaFreeAsync"),
    Rule("stale device pointer", PROMISED, None,
         "Unregistering a range unmaps it, which ends the life of its device pointer.",
         REFERENCE, "cudaHostUnregister"),
    Rule("host pointer", PROMISED, None,
         "Host memory is freed, registered and unregistered by its host pointer. Registered "
         "memory may have another address on the device.",
         REFERENCE, "cudaFreeHost, cudaHostUnregister, cudaHostGetDevicePointer"),
    Rule("reach", PROMISED, None,
         "The CPU reaches host memory. The GPU reaches device, pinned and registered memory. We "
         "assume CanUseHostPointerForRegisteredMem, and no PageableMemoryAccess (HMM).",
         REFERENCE, "Unified Addressing, cudaHostRegister, cudaDeviceAttr"),
    Rule("copy arguments", PROMISED, None,
         "A copy's ends must not overlap, and its kind must match its pointers.",
         REFERENCE, "cudaMemcpyAsync, cudaMemcpy"),
)

OBSERVED = (
    # Waits that no document promises. A program that needs one is `unpromised`.
    Rule("cudaMemcpy, device to device, one end mapped", SEEN, HostWait.COMPLETE,
         "A device-to-device cudaMemcpy with mapped host memory at one end waits.", ON_H100),
    Rule("cudaMemcpyAsync, pageable to device", SEEN, HostWait.SOURCE,
         "cudaMemcpyAsync reads a pageable source during the call.", ON_H100),
    Rule("cudaMemcpyAsync, device to pageable", SEEN, HostWait.COMPLETE,
         "cudaMemcpyAsync into pageable memory waits until the copy is complete.", ON_H100),
    Rule("cudaFree", SEEN, HostWait.DEVICE, "cudaFree waits for every stream.", ON_H100),
    Rule("cudaFreeHost", SEEN, HostWait.DEVICE, "cudaFreeHost waits for every stream.", ON_H100),
    Rule("cudaHostUnregister", SEEN, HostWait.DEVICE,
         "cudaHostUnregister waits for every stream.", ON_H100),

    # Departures from the order of streams. A program that meets one has a race.
    Rule("pageable source", SEEN, None,
         "cudaMemcpyAsync can read a pageable source during the call, ahead of earlier work in "
         "its own stream.", ON_H100),
    Rule("small pinned upload", SEEN, None,
         "cudaMemcpyAsync of up to 24 KiB (a limit seen only on Hopper) into an idle stream reads "
         "a pinned source at once, despite the default stream's rule.", ON_HOPPER),
    Rule("stream with only events", SEEN, None,
         "Synchronizing a stream that holds only an event record does not wait for the default "
         "stream's work. Waiting for the event does.", ON_H100),
)
# fmt: on

RULES = DOCUMENTED + OBSERVED
PROMISES = {rule.situation: rule for rule in DOCUMENTED}
POOL_REUSE = Rule(
    "pool reuse",
    PROMISED,
    None,
    "A pool hands a dropped block out again at once, without waiting for the work that uses it.",
    'CuPy User Guide, "Memory Management", and its source',
)
"""A library's rule, which only traced programs meet."""
DEVICE_POOL_REUSE = POOL_REUSE._replace(
    says=f"{POOL_REUSE.says} A device pool does so in the stream that was current when the block "
    "was allocated.",
)
CACHING_ALLOCATOR = POOL_REUSE._replace(
    says="The caching allocator hands a dropped block out again at once, to the stream that "
    "allocated it. It waits for another stream only if record_stream has named that stream.",
    source="PyTorch, Tensor.record_stream and CUDACachingAllocator.cpp",
)
PINNED_ALLOCATOR = POOL_REUSE._replace(
    says="PyTorch holds a dropped pinned block back until its own copies of that block are over, "
    "but not for any other use.",
    source="PyTorch, CachingHostAllocator.h",
)
GRAPH_MEMORY = POOL_REUSE._replace(
    says="A graph replays the addresses that it captured, and does not keep the tensors alive.",
    source="PyTorch, CUDACachingAllocator.cpp",
)
OBSERVED_RULES = {rule.situation: rule for rule in OBSERVED}


def host_waits(basis: Basis) -> dict[str, HostWait | None]:
    """What each situation holds the CPU for: by promise alone, or trusting what is seen too."""
    rules = PROMISES if basis is PROMISED else PROMISES | OBSERVED_RULES
    return {situation: rule.host_wait for situation, rule in rules.items()}
