"""`torch.distributed` with one process. PyTorch's own functions call the group that is here.

No socket is opened. A collective has the accesses that it would have among several processes.
"""

import os
import sys
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from streamsan.trace.torch import operators, state, unfollowed
from streamsan.trace.torch.state import CUDA, Patch, on_device, plainly, tensors_in
from streamsan.trace.torch.streams import Event, Stream, current_stream

_SEVERAL = "torch.distributed with more than one process"
_TABLES = "_pg_map _pg_names _pg_group_ranks _pg_backend_config _tags_to_pg _pg_to_tag"
_REDUCE_IN_PLACE = "allreduce allreduce_coalesced reduce"
_MOVE = """allgather _allgather_base all_gather_single gather scatter reduce_scatter
    _reduce_scatter_base reduce_scatter_single alltoall alltoall_base all_to_all_single"""
"""These take their outputs, and then their inputs. With one process, each is a copy."""


class Work:
    """A collective that is under way. It keeps its tensors from the allocator until a wait."""

    unfinished: ClassVar[set["Work"]] = set()

    def __init__(self, is_nccl: bool, tensors: list[Any]) -> None:
        self._is_nccl, self._tensors = is_nccl, tensors
        self._done = Event()
        self.is_barrier = False

    def __getattr__(self, name: str) -> Any:
        unfollowed.refuse_attribute(dist.Work, name)

    def wait(self, timeout: Any = None) -> bool:
        """The current stream waits. The CPU does so only for NCCL's barrier, or with a timeout."""
        self._done.wait()
        if self._is_nccl and (timeout or self.is_barrier):
            self._done.synchronize()
        _lend(self._tensors, "")
        self.unfinished.discard(self)
        self._tensors = []
        return True

    def is_completed(self) -> bool:
        if not (self._is_nccl and self._done.device):
            state.refuse("A poll of Gloo's work")
        return self._done.query()


class Group:
    """A process group of one."""

    __class__ = dist.ProcessGroup  # PyTorch's functions check it with isinstance.

    def __init__(self, backend: str, name: str, store: Any, device: Any) -> None:
        self._backends = c10d.BackendConfig(backend).get_device_backend_map()
        if not {"nccl", "gloo"} >= set(self._backends.values()):
            state.refuse(f"The backend {backend}")
        self._device_types = list(map(torch.device, self._backends))
        self.has_nccl = self._backends.get("cuda") == "nccl"
        self.group_name, self.bound_device_id, self._store = name, device, store

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCE_IN_PLACE.split():
            return lambda tensors, options=None: self._collective(tensors, tensors, options)
        if name in _MOVE.split():
            return lambda outputs, inputs, *rest: self._collective(inputs, outputs, *rest[-1:])
        return unfollowed.refuse_attribute(dist.ProcessGroup, name)

    def rank(self) -> int:
        return 0

    def size(self) -> int:
        return 1

    def name(self) -> str:
        return "nccl" if self.has_nccl else "gloo"

    def get_group_store(self) -> Any:
        return self._store

    def shutdown(self) -> None:
        """No wait is counted."""

    def broadcast(self, tensors: Any, options: Any = None) -> Work:
        return self._collective(tensors, [], options)

    def barrier(self, opts: Any = None) -> Work:
        """NCCL reduces a tensor of its own, and the CPU waits for that. Gloo leaves the GPU out."""
        uses_gpu = self.has_nccl and (opts is None or opts.device.type == "cuda")
        own = [torch.zeros(1, device=CUDA)] if uses_gpu else []
        work = self._collective(own, own, opts)
        work.is_barrier = True
        return work

    def monitored_barrier(self, *args: Any, **kwargs: Any) -> None:
        """There is no other process to wait for."""

    def _collective(self, inputs: Any, outputs: Any, options: Any = None) -> Work:
        reads, writes = tensors_in(inputs), tensors_in(outputs)
        sides = {tensor.device.type for tensor in reads + writes}
        if missing := sides - self._backends.keys():
            raise RuntimeError(f"No backend type associated with device type {missing.pop()}")
        if getattr(options, "reduceOp", None) == dist.ReduceOp.PREMUL_SUM:
            state.refuse("ReduceOp.PREMUL_SUM")
        work, stream = Work(self.has_nccl, reads + writes), current_stream()
        is_async = getattr(options, "asyncOp", True)
        if "cuda" in sides and (is_async or not self.has_nccl):
            stream = self._nccl_stream if self.has_nccl else _own_stream("Gloo's stream", -1)
            stream.wait_stream(current_stream())
        with state.setting(stream=stream.stream_id), torch.no_grad():
            if inputs is outputs or not writes:
                _log_accesses(reads, writes)
            else:
                for target, source in zip(writes, reads, strict=True):
                    target.copy_(source.reshape(target.shape))
        if "cuda" in sides:
            work._done.record(stream)
            Work.unfinished.add(work)
        elif is_async:
            _lend(reads + writes, "a collective in Gloo's thread")
        return work

    @cached_property
    def _nccl_stream(self) -> Stream:
        return _own_stream("NCCL's stream", 0)


def _own_stream(name: str, priority: int) -> Stream:
    """A backend takes its streams from the same pool as the user does."""
    stream = Stream(priority=priority)
    handle = state.now.log.streams[stream.stream_id]
    handle.name = handle.name or name
    return stream


def _lend(tensors: list[Any], to: str) -> None:
    """While another thread has these of the CPU's tensors, a copy of one leaves a gap."""
    with state.now.lock, plainly():
        for tensor in tensors:
            if not on_device(tensor) and (use := state.now.use(tensor, adopt=bool(to))):
                use.block.hidden_view = to


def _log_accesses(reads: list[Any], writes: list[Any]) -> None:
    """Logs work in the current stream, or the CPU's, that leaves every value as it is."""
    now = state.now
    with now.lock, plainly():
        if any(map(on_device, reads)):
            now.gpu.queue(
                "launch", now.thread.stream, operators.uses(reads), operators.uses(writes)
            )
        else:
            operators.log_cpu(reads, writes)


def _rendezvous(url: str, rank: int = -1, world_size: int = -1, **_: Any) -> Iterator[Any]:
    query = dict(parse_qsl(urlparse(url).query))
    if rank == -1:
        rank = int(query.get("rank") or _variable("RANK"))
    if world_size == -1:
        world_size = int(query.get("world_size") or _variable("WORLD_SIZE"))
    yield dist.HashStore(), rank, world_size


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise ValueError(
            f"Error initializing torch.distributed: environment variable {name} expected, but not "
            "set"
        )
    return os.environ[name]


def _tcp_store(
    host_name: str, port: int, world_size: Any = None, is_master: bool = False, *_: Any, **__: Any
) -> Any:
    if not is_master or (world_size or 1) > 1:
        state.refuse(_SEVERAL)
    return dist.HashStore()


def _file_store(file_name: str, world_size: int = -1) -> Any:
    if world_size > 1:
        state.refuse(_SEVERAL)
    return dist.HashStore()


def _new_group(
    size: int, rank: int, ranks: Any, backend: str, store: Any, name: str, **options: Any
) -> tuple[Group, Any]:
    if (size, rank) != (1, 0):
        state.refuse(_SEVERAL)
    group, world = Group(backend, name, store, options.get("device_id")), c10d._world
    world.pg_map[group], world.pg_names[group] = (backend, store), name
    world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
    world.pg_to_tag[group] = None
    return group, store


def _default_group(plain: Any) -> Any:
    """The code may catch the error, and would go another way under `torchrun`."""
    if not dist.is_initialized():
        state.now.log.not_followed("torch.distributed is used, but this run has no process group.")
    return plain()


def install(patch: Patch) -> None:
    """Each run has its own tables of groups, so none outlives it."""
    for name in _TABLES.split():
        patch(c10d, name, {})
    patch(Work, "unfinished", set())
    patch(c10d, "_group_count", 0)
    patch(c10d, "_world", c10d._World())
    patch(sys, "excepthook", sys.excepthook)  # `init_process_group` replaces it.
    patch(c10d, "rendezvous", _rendezvous)
    patch(c10d, "_new_process_group_helper", _new_group)
    patch(c10d, "_get_default_group", partial(_default_group, c10d._get_default_group))
    patch(c10d, "_get_default_timeout", lambda backend: c10d.default_pg_timeout)
    patch(c10d, "_unregister_all_process_groups", lambda: None)
    patch(dist, "is_nccl_available", lambda: True)
    patch(dist, "TCPStore", _tcp_store)
    patch(dist, "FileStore", _file_store)
