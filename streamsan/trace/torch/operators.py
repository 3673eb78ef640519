"""Runs each of PyTorch's operators on the CPU, and logs what it would do on a GPU.

An operator's schema says what it reads and writes. The tables here hold the exceptions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from streamsan.program.calls import Memory
from streamsan.trace import limits, versions
from streamsan.trace.gaps import MemoryLimit
from streamsan.trace.memory import Use, span
from streamsan.trace.sites import identity
from streamsan.trace.snapshots import UNWRITTEN
from streamsan.trace.torch import captures, state, untouched, waits
from streamsan.trace.torch.state import (
    DEVICE,
    PAGEABLE,
    PINNED,
    is_pinned,
    on_device,
    plainly,
    tensors_in,
)

aten, Tensor = torch.ops.aten, torch.Tensor
_COMPOSITE, _CPU = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.CPU
_is_real_gpu = torch._C.TensorBase.is_cuda.__get__

_NO_ACCESS = """empty empty_like empty_strided empty_permuted new_empty new_empty_strided
    _unsafe_view unsafe_split unsafe_split_with_sizes is_same_size is_set_to resize_ resize_as_
    set_ _has_same_storage_numel _efficientzerotensor _fused_sdp_choice"""
_OVERWRITE = """copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ exponential_ cauchy_
    geometric_ log_normal_ _foreach_zero_"""
_WAIT = """nonzero masked_select unique_dim unique_dim_consecutive bincount cholesky allclose
    _linalg_check_errors linalg_eig linalg_pinv _ctc_loss _ctc_loss_backward
    _nested_tensor_from_mask_left_aligned"""
"""These need a value from the GPU to go on."""
_WAIT_LAST = "_unique _unique2 unique_consecutive _linalg_eigh _linalg_svd linalg_lstsq"
"""These fetch a value after their last kernel."""
_FILL_WITH_A_VALUE = "masked_fill masked_fill_ index_fill index_fill_"
_INDEX = "index index_put index_put_ _index_put_impl_ _unsafe_index _unsafe_index_put"
_PICK = "embedding index _unsafe_index index_put_ _index_put_impl_"
"""With the next, these use only the picked rows. One that gives a changed copy reads them all."""
_ALONG_A_DIMENSION = "index_select index_copy_ index_add_ index_fill_"
_BY_ELEMENT = "gather scatter_ scatter_add_ scatter_reduce_ take put_"
_MOST_INDICES, _MOST_RUNS = 4096, 32
_TAKE_CPU_TENSORS = """_pack_padded_sequence _ctc_loss _ctc_loss_backward _foreach_addcdiv_
    _foreach_addcmul_ _foreach_addcdiv _foreach_addcmul"""
_PRODUCTS = {
    getattr(aten, name).default
    for name in ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")
}
"""Most CPUs are many times slower at these in 16 bits than in 32."""
_NO_WORKSPACE = """_to_copy arange cat clone embedding fill flip full gather index_copy_ index_fill_
    index_select masked_fill_ ones stack zeros _assert_async _fused_adam_ _fused_adamw_
    _fused_sgd_"""
_AVOID_A_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as")
_BY_CUBLAS = ("mm", "addmm", "addmm_", "bmm", "baddbmm", "mv", "addmv", "dot", "_addmm_activation")
_NUMBERS = (float, int, bool)
_UNDERSTOOD = ("aten", "prims")
_ALSO_WRITE = {"native_batch_norm": ("running_mean", "running_var")}
"""In training, although the schema does not say so."""
_STAYS_ON_THE_CPU = ("_pack_padded_sequence", 1)
"""An operator, and the place of its result that is a CPU tensor even on a GPU."""
_STAGING = "PyTorch's staging buffer"
_MIXED = (
    "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
)


class Plan:
    """What is known of an operator before it is called."""

    def __init__(self, op: Any) -> None:
        arguments, name = op._schema.arguments, op._schema.name.partition("::")[2]
        self.op, self.name = op, name
        self.is_factory = name != "_to_copy" and any(a.name == "pin_memory" for a in arguments)
        self.has_kernel = name not in _NO_ACCESS.split() and torch.Tag.inplace_view not in op.tags
        has_effect = self.has_kernel or self.is_factory or name.startswith("resize")
        self.is_view = op.is_view or not has_effect
        self.fetches = name in _WAIT.split()
        self.picks = name in f"{_PICK} {_ALONG_A_DIMENSION}".split()
        self.is_sparing = self.picks or name in _BY_ELEMENT.split()
        """Whether it uses only as much of its first argument as its indices pick."""
        self.resizes = not self.has_kernel or any(argument.is_out for argument in arguments)
        self.is_product, self.is_understood = op in _PRODUCTS, op.namespace in _UNDERSTOOD
        self.may_take_workspace = not _is_elementwise(op, name, self.is_factory)
        self.special = _decompose if _is_made_of_others(op) else _SPECIAL.get(name)
        self.arguments: list[tuple[int, str, bool, bool]] = []
        """For each that may hold tensors: its place, its name, whether it is read, and written."""
        for place, argument in enumerate(arguments):
            if "Tensor" in str(argument.type):
                written = bool(argument.alias_info and argument.alias_info.is_write)
                unread = argument.is_out or (not place and name in _OVERWRITE.split())
                unread |= self.is_factory and argument.name == "self"
                self.arguments.append((place, argument.name, not unread, written))


_plans: dict[int, Plan] = {}
"""By identity, since an operator's hash is slow. Each plan keeps its operator alive."""


def _plan(op: Any) -> Plan:
    return _plans.get(identity(op)) or _plans.setdefault(identity(op), Plan(op))


def _is_made_of_others(op: Any) -> bool:
    has_kernel = op.has_kernel_for_dispatch_key
    return op.namespace != "prim" and has_kernel(_COMPOSITE) and not has_kernel(_CPU)


def _is_elementwise(op: Any, name: str, is_factory: bool) -> bool:
    """Whether it is known to take no memory but that of its results."""
    if name.startswith("_foreach_"):
        return name not in ("_foreach_norm", "_foreach_max")
    is_listed = name in f"{_OVERWRITE} {_NO_WORKSPACE}".split()
    return is_listed or torch.Tag.pointwise in op.tags or (is_factory and name != "randperm")


class Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        now, kwargs = state.now, kwargs or {}
        if now.log.finished:
            return op(*args, **kwargs)
        plan = _plans.get(identity(op))
        if plan is None and not hasattr(op, "_schema"):
            state.refuse(f"torch.{op.name()}")
        if types and any(
            kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types
        ):
            return NotImplemented
        called = now.log.sites.called
        called.memo = ()
        try:
            plan = plan or _plan(op)
            with now.lock, plainly():
                if plan.special:
                    return plan.special(op, *args, **kwargs)
                return op._op(*args, **kwargs) if plan.is_view else _run(plan, args, kwargs)
        except Exception as error:
            if limits.is_refused_memory(error):  # The code must not take it for a full GPU.
                now.log.stop(now.log.too_large, MemoryLimit)
            versions.note_failure(error)
            raise
        finally:
            called.memo = None


mode = Operators()


def _followed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function from inside an operator, so that its own operators are logged."""
    torch._C._push_on_torch_dispatch_stack(mode)
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def _decompose(op: Any, *args: Any, **kwargs: Any) -> Any:
    """In inference mode, operators that are made of others arrive whole."""
    return _followed(op._op_dk, _COMPOSITE, *args, **kwargs)


def run(op: Any, args: Sequence[Any], kwargs: dict[str, Any], fetches: bool = False) -> Any:
    """Runs and logs an operator. If it `fetches` a value, it does so before its last kernel."""
    return _run(_plan(op), args, kwargs, fetches)


def _run(plan: Plan, args: Sequence[Any], kwargs: dict[str, Any], fetches: bool = False) -> Any:
    reads, writes, on_cpu, uses_gpu = _operands(plan, args, kwargs)
    if on_cpu:
        state.note_if_left_over(reads)
    memory = DEVICE if uses_gpu else None
    if plan.is_factory:
        memory, kwargs = _place_of_result(plan, memory, kwargs)
        if not plan.has_kernel:
            mapped = untouched.empty(plan.op, args, kwargs, memory)
            if mapped is not None:
                return mapped
    if untouched.largest_use and plan.has_kernel:
        untouched.before_use(t for t in reads + writes if not (plan.is_sparing and t is args[0]))
    if memory is not DEVICE:
        if uses_gpu and any(map(on_device, reads)):
            state.refuse(f"{plan.name.strip('_')} of a tensor on the GPU")
        return _run_on_cpu(plan, args, kwargs, reads, writes, pins=memory is PINNED)
    if on_cpu:
        _read_cpu_operands(plan, on_cpu)
        reads = [tensor for tensor in reads if on_device(tensor)]
    now = state.now
    now.log.sites.here()  # It is kept for the whole operator, and from here the stack is short.
    if not plan.is_understood:
        now.log.not_followed(
            f"The operator {plan.op.name()} is not followed: it is not PyTorch's own."
        )
    read = uses(_picked(plan, args, reads) if plan.picks else reads)
    if fetches or plan.fetches:
        _fetch_value(reads, read)
    stream = now.thread.stream
    if now.gpu.tamper:
        now.gpu.tamper.before(read)
    is_captured = stream in now.gpu.captures
    result = _compute(plan, args, kwargs, writes, is_captured)
    _own_results(plan, result, read, writes)
    if plan.picks:
        writes = _picked(plan, args, writes)
    if plan.has_kernel and (writes or plan.name == "_assert_async"):
        replay = captures.replayer(plan.op, args, kwargs, result) if is_captured else None
        _launch(plan, stream, reads, read, writes, replay)
    return result


def _operands(
    plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], list[Any], list[tuple[Any, bool]], bool]:
    """The tensors that are read, those written, those on the CPU, and whether any is on the GPU.

    Each on the CPU comes with whether it is written.
    """
    now, uses_gpu = state.now, False
    reads: list[Any] = []
    writes: list[Any] = []
    on_cpu: list[tuple[Any, bool]] = []
    also = _ALSO_WRITE[plan.name] if plan.name in _ALSO_WRITE and args[5] else ()
    for place, name, is_read, is_written in plan.arguments:
        value = args[place] if place < len(args) else kwargs.get(name)
        if value is None or type(value) in _NUMBERS:
            continue
        for tensor in (value,) if type(value) is Tensor else tensors_in(value):
            if (owner := now.owner(tensor)) and owner.block.memory is DEVICE:
                uses_gpu = True
            elif _is_real_gpu(tensor):
                state.refuse("A tensor that was put on a real GPU outside the trace")
            elif is_read or is_written:
                on_cpu.append((tensor, is_written))
            if is_read:
                reads.append(tensor)
            if is_written or name in also:
                writes.append(tensor)
    return reads, writes, on_cpu, uses_gpu


def _place_of_result(
    plan: Plan, of_operands: Memory | None, kwargs: dict[str, Any]
) -> tuple[Memory | None, dict[str, Any]]:
    """Where a factory makes its tensor, and the keywords with which the CPU can make it."""
    memory = state.now.thread.place or (of_operands if plan.arguments else _inherited())
    if kwargs.get("pin_memory"):
        memory, kwargs = PINNED, {**kwargs, "pin_memory": False}
    if state.is_gpu(kwargs.get("device")):
        memory, kwargs = DEVICE, {**kwargs, "device": "cpu"}
    return memory, kwargs


def _run_on_cpu(
    plan: Plan,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    reads: list[Any],
    writes: list[Any],
    pins: bool,
) -> Any:
    """Runs an operator that has no kernel on the GPU, and logs its accesses as the CPU's."""
    try:
        result = plan.op(*args, **kwargs)
    except Exception:
        log_cpu(reads, [])  # Their values may be why it failed.
        raise
    if state.now.log.snapshots and "empty" in plan.name and result.device.type == "cpu":
        result.untyped_storage().fill_(UNWRITTEN)
    if pins:
        state.now.own(result.untyped_storage(), PINNED)
    if plan.resizes:
        _follow_resizes(writes)
    if plan.has_kernel and state.now.log.host:
        if plan.picks:
            reads, writes = _picked(plan, args, reads), _picked(plan, args, writes)
        log_cpu(reads, writes)
    return result


def _read_cpu_operands(plan: Plan, on_cpu: list[tuple[Any, bool]]) -> None:
    """Logs the reads of a kernel's operands on the CPU. Most kernels take only single numbers."""
    for tensor, is_written in on_cpu:
        if (is_written or tensor.dim()) and plan.name not in _TAKE_CPU_TENSORS.split():
            raise RuntimeError(_MIXED)
        log_cpu([tensor], [])


def _fetch_value(reads: list[Any], read: list[Use]) -> None:
    """Logs a first kernel, and the CPU's wait for the value that it leaves."""
    _note_values_used(reads)
    if all(tensor.numel() for tensor in reads) and _waits():
        now, stream = state.now, state.now.thread.stream
        now.gpu.queue("launch", stream, read, workspace=now.workspace(stream))
        download(None)


def _compute(
    plan: Plan, args: Sequence[Any], kwargs: dict[str, Any], writes: list[Any], is_captured: bool
) -> Any:
    """Has the CPU compute a kernel's values."""
    op = plan.op
    if not plan.is_understood and (for_gpu := _python_kernel(op)):
        with captures.unchanged(writes if is_captured else ()):
            result = for_gpu(*args, **kwargs)
    elif is_captured:
        with captures.unchanged(writes):
            result = op(*args, **kwargs)
    elif plan.is_product and args[0].dtype == args[1].dtype in (torch.float16, torch.bfloat16):
        result = _widened(op, args, kwargs)
    else:
        result = op._op(*args, **kwargs)
    if plan.resizes:
        _follow_resizes(writes)
    return result


def _python_kernel(op: Any) -> Any:
    """The function that `custom_op` was given for the GPU alone, if there is one."""
    definition = torch._library.custom_ops.OPDEFS.get(op.name())
    return definition and definition._backend_fns.get("cuda")


def _own_results(plan: Plan, result: Any, read: list[Use], writes: list[Any]) -> None:
    """Puts a kernel's new tensors on the device, and adds them to `writes`."""
    now = state.now
    for place, tensor in enumerate((result,) if type(result) is Tensor else tensors_in(result)):
        if now.owner(tensor) or (plan.name, place) == _STAYS_ON_THE_CPU:
            continue
        if not torch._C._has_storage(tensor):
            state.refuse("A sparse or nested tensor on the GPU")
        block = now.own(tensor.untyped_storage(), DEVICE).block
        if plan.name not in _BY_CUBLAS and tensor.dim() > 1:
            block.has_cpu_layout = plan.may_take_workspace
            for use in read:
                block.has_cpu_layout |= use.block.has_cpu_layout
        writes.append(tensor)


def _launch(
    plan: Plan,
    stream: int,
    reads: list[Any],
    read: list[Use],
    writes: list[Any],
    replay: Callable[[], object] | None,
) -> None:
    """Logs an operator's last kernel. Only one that is being captured has a `replay`."""
    now = state.now
    workspace = _workspace(plan, reads, stream) if plan.may_take_workspace else []
    if replay and torch.Tag.nondeterministic_seeded in plan.op.tags:
        workspace.append(now.generator_state)
    # An operator that works in place has the same elements before and after.
    is_in_place = len(writes) == 1 and reads and writes[0] is reads[0]
    is_same = is_in_place and len(read) == len(reads) and not (plan.picks or plan.resizes)
    written = read[:1] if is_same else uses(writes)
    now.gpu.queue("launch", stream, read, written, replay, workspace=workspace)


def _workspace(plan: Plan, operands: list[Any], stream: int) -> list[Use]:
    now = state.now
    if plan.name not in _BY_CUBLAS:
        return now.workspace(stream)
    are_dense = all(t.is_contiguous() or (t.dim() > 1 and t.mT.is_contiguous()) for t in operands)
    return now.cublas_workspace(stream) + ([] if are_dense else now.workspace(stream))


def _picked(plan: Plan, args: Sequence[Any], tensors: list[Any]) -> list[Any]:
    """In place of an indexed tensor, the slices that a single tensor of indices picks from it."""
    whole, now = args[0], state.now
    indices = [args[1]] if plan.name == "embedding" else args[1]
    axes = [args[1:3]] if plan.name in _ALONG_A_DIMENSION.split() else enumerate(indices)
    (axis, index), *others = [(axis, index) for axis, index in axes if index is not None]
    if others or sum(tensor is whole for tensor in tensors) != 1 or not whole.dim():
        return tensors
    can_matter = len(now.log.streams) > 1 or not on_device(whole)
    if not can_matter or now.gpu.captures or index.numel() > _MOST_INDICES or _is_mask(index):
        return tensors
    if any(use.block.unknown for use in uses([index])):
        return tensors
    rows = np.unique(index.numpy() % max(whole.size(axis), 1))
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    if not rows.size or len(runs) > _MOST_RUNS:
        return tensors
    slices = [whole.narrow(axis, run[0], len(run)) for run in runs]
    return slices + [tensor for tensor in tensors if tensor is not whole]


def _inherited() -> Any:
    given = state.now.thread.given
    return DEVICE if given is True or any(map(on_device, tensors_in(given))) else None


def uses(tensors: Sequence[Any]) -> list[Use]:
    found, use_of = [], state.now.use
    for tensor in tensors:
        if use := use_of(tensor):
            found.append(use)
    return found


def log_cpu(reads: Sequence[Any], writes: Sequence[Any]) -> None:
    for op, tensors in (("host_read", reads), ("host_write", writes)):
        for use in uses(tensors):
            state.now.log.cpu_access(op, use)


def _follow_resizes(tensors: list[Any]) -> None:
    for tensor in tensors:
        owner = state.now.owner(tensor)
        if owner and owner.block.size != tensor.untyped_storage().nbytes():
            resized(tensor.untyped_storage())


def resized(storage: Any) -> None:
    """A storage that changes its size gets a new block, with the bytes of the old one."""
    now = state.now
    if old := now.owners.pop(storage._cdata, None):
        new = now.own(storage, old.block.memory).block
        if (size := min(new.size, old.block.size)) and new.memory is not DEVICE:
            now.log.cpu_access("host_read", span(old.block, 0, size))
        elif size:
            ends = span(new, 0, size), span(old.block, 0, size)
            now.gpu.copy(*ends, now.thread.stream, "device_to_device", done=True)
        now.drop(old)


def read(tensor: Any, into: Memory = PAGEABLE) -> None:
    """Python takes the values of a tensor. Only single numbers go through pinned memory."""
    with state.now.lock, plainly():
        if not on_device(tensor):
            state.note_if_left_over([tensor])
            log_cpu([tensor], [])
        elif tensor.numel():
            _note_values_used([tensor])
            download(state.now.use(tensor), into)


def _note_values_used(tensors: Sequence[Any]) -> None:
    """They may come from a kernel of CuPy's that could not be run."""
    for use in uses(tensors):
        state.now.log.values_reach_cpu(use.block)


def download(source: Use | None, into: Memory = PINNED) -> None:
    """PyTorch fetches values, or a count that a kernel has left, and waits for them."""
    now = state.now
    if now.thread.waits:
        source = source or now.log.new_count()
        target = now.log.allocate(into, len(source.region), name=_STAGING)
        now.gpu.copy(span(target), source, now.thread.stream, "device_to_host", done=True)
        now.gpu.synchronize(now.thread.stream, hidden=True)


def _waits() -> bool:
    return state.now.thread.waits and waits.for_value()


def _widened(op: Any, args: Any, kwargs: Any) -> Any:
    narrow = args[0].dtype
    args = tree_map_only(Tensor, Tensor.float, args)
    result = op(*args, **kwargs)
    return tree_map_only(Tensor, lambda tensor: tensor.to(narrow), result)


# Operators that are more than one kernel


def _copy(op: Any, target: Any, source: Any, non_blocking: bool = False) -> Any:
    """`copy_` is a plain copy of bytes, a kernel, or a transfer with kernels around it."""
    if not isinstance(source, Tensor):
        return run(aten.fill_.Scalar, (target, source), {})
    to_gpu, from_gpu = on_device(target), on_device(source)
    is_transfer = to_gpu != from_gpu
    if not (to_gpu or from_gpu) or not target.numel() or source.is_meta:
        return op(target, source) if is_transfer else run(op, (target, source), {})
    if target.dtype == source.dtype and _same_bytes(target, source):
        kind = f"{'device' if from_gpu else 'host'}_to_{'device' if to_gpu else 'host'}"
        _copy_bytes(op, target, source, kind, non_blocking)
        return target
    if is_transfer:
        return _followed(_copy_in_steps, target, source, non_blocking)
    return run(op, (target, source), {})


def _copy_bytes(op: Any, target: Any, source: Any, kind: str, non_blocking: bool) -> None:
    """One cudaMemcpyAsync. A transfer waits for it, or else keeps its host memory from reuse."""
    if _is_real_gpu(target) or _is_real_gpu(source):
        state.refuse("A tensor that was put on a real GPU outside the trace")
    now, stream = state.now, state.now.thread.stream
    written, read = now.use(target, adopt=True), now.use(source, adopt=True)
    assert written and read
    if written.region == read.region:
        return
    if untouched.largest_use:
        untouched.before_use((target, source))
    is_upload, is_transfer = kind == "host_to_device", kind != "device_to_device"
    if is_upload and not non_blocking and not waits.for_upload(source):
        _upload_without_wait(op, target, source)
        return
    host, on_host = (source, read) if is_upload else (target, written)
    is_pageable, is_captured = is_transfer and not is_pinned(host), stream in now.gpu.captures
    if not is_captured:
        op(target, source)
    elif is_pageable:
        raise RuntimeError(
            "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU "
            "tensor is pinned."
        )
    else:
        captures.keep_bytes(target)
        captures.keep_bytes(source)
    may_wait = is_pageable and not is_upload and non_blocking
    now.gpu.copy(written, read, stream, kind, done=not is_captured, hidden=may_wait)
    if not is_transfer:
        return
    on_host.block.hold(stream, len(now.log.calls) - 1)
    if not non_blocking:
        now.gpu.synchronize(stream, hidden=True)
        return
    if not is_pageable:
        now.note_library_views()
    if owner := now.pinned_owner(host, on_host):
        owner.record_stream(stream)


def _upload_without_wait(op: Any, target: Any, source: Any) -> None:
    """All that is sure: the CPU's values are taken now, and reach the target in stream order."""
    now, stream = state.now, state.now.thread.stream
    log_cpu([source], [])
    staged = span(now.log.allocate(PAGEABLE, source.nbytes, name=_STAGING))
    arrived = span(now.log.allocate(DEVICE, source.nbytes, name=_STAGING))
    now.gpu.copy(arrived, staged, stream, "host_to_device", done=True)
    op(target, source)
    now.gpu.queue("launch", stream, [arrived], uses([target]))


def _same_bytes(one: Any, other: Any) -> bool:
    """Whether two tensors have the same layout, without gaps."""
    if one.is_contiguous() and other.is_contiguous():
        return bool(one.numel() == other.numel())
    order = sorted(range(one.dim()), key=one.stride, reverse=True)
    return one.shape == other.shape and all(t.permute(order).is_contiguous() for t in (one, other))


def _copy_in_steps(target: Any, source: Any, non_blocking: bool) -> Any:
    """A transfer needs plain bytes. The type changes on the GPU only if the copy must not block."""
    converts_first = on_device(source) == non_blocking
    dtype = target.dtype if converts_first else source.dtype
    with state.setting(place=None):
        packed = source.to(dtype).expand_as(target).contiguous()
        if target.is_contiguous() and target.dtype == dtype:
            return target.copy_(packed, non_blocking)
        between = torch.empty_like(target, dtype=dtype, memory_format=torch.contiguous_format)
        return target.copy_(between.copy_(packed, non_blocking and on_device(target)))


def _copy_each(op: Any, targets: Any, sources: Any, non_blocking: bool = False) -> None:
    for target, source in zip(targets, sources, strict=True):
        _copy(aten.copy_.default, target, source, non_blocking)


def _clone(op: Any, source: Any, non_blocking: bool = False, **options: Any) -> Any:
    place = state.now.thread.place if op is aten._to_copy.default else None
    if str(options.get("device")) == "meta":
        return op(source, **options)
    if not (on_device(source) or place is DEVICE or state.is_gpu(options.get("device"))):
        return run(op, (source,), options)
    with state.setting(place=place or DEVICE):
        target = run(aten.empty_like.default, (source,), options)
    first_call = len(state.now.log.calls)
    _copy(aten.copy_.default, target, source, non_blocking)
    if getattr(state.now.thread.function, "__name__", "") in _AVOID_A_COPY and on_device(target):
        for use in uses([source]):
            state.now.log.note_reshaped(use.block, first_call)
    return target


def _scalar(op: Any, tensor: Any) -> Any:
    if not on_device(tensor) or _waits():
        read(tensor, PINNED)
    elif state.now.thread.waits:
        _note_values_used([tensor])
        state.now.gpu.queue("launch", state.now.thread.stream, uses([tensor]))
    return op(tensor)


def _index(op: Any, tensor: Any, indices: Any, *more: Any, **kwargs: Any) -> Any:
    """Indices from the CPU are uploaded. How many elements a mask picks, the CPU has to know."""
    given = tensors_in(indices)
    if not on_device(tensor):
        if any(map(on_device, given)):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        return run(op, (tensor, indices, *more), kwargs)
    masks = [i for i in given if _is_mask(i) and on_device(i)]
    is_scalar = bool(more) and not on_device(more[0]) and more[0].numel() == 1
    is_fill = is_scalar and len(given) == 1 and bool(masks) and not any(more[1:2])
    # A list went up in the forward pass, and the backward pass does not wait for it again.
    in_backward = torch._C._current_autograd_node() is not None
    indices = [
        i if i is None or on_device(i) or _is_mask(i) else _upload(i, in_backward) for i in indices
    ]
    if is_scalar and not is_fill:
        more = (_upload(more[0]), *more[1:])
    elif is_fill:
        more = (more[0].reshape(()), *more[1:])
    indices = [part for index in indices for part in _on_gpu(index)]
    return run(op, (tensor, indices, *more), kwargs, fetches=bool(masks) and not is_fill)


def _is_mask(index: Any) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _on_gpu(index: Any) -> Sequence[Any]:
    """The CPU finds the places in its own mask, and they go up from pinned memory with no wait."""
    if index is None or on_device(index):
        return [index]
    log_cpu([index], [])
    places = index.nonzero().contiguous()
    state.now.own(places.untyped_storage(), PINNED)
    return list(_upload(places, non_blocking=True).unbind(1))


def _upload(tensor: Any, non_blocking: bool = False) -> Any:
    with state.setting(place=DEVICE):
        target = run(aten.empty_like.default, (tensor,), {})
    return _copy(aten.copy_.default, target, tensor, non_blocking)


def _wait_if(needs_value: Callable[..., bool], op: Any, *args: Any, **kwargs: Any) -> Any:
    return run(op, args, kwargs, fetches=needs_value(*args, **kwargs))


def _wait_last(op: Any, *args: Any, **kwargs: Any) -> Any:
    """No result forces the wait to come last, so that holds only where it was measured."""
    has_dim = op is aten.unique_consecutive.default and len(args) > 3 and args[3] is not None
    if has_dim or not state.now.is_measured:
        return run(op, args, kwargs, fetches=True)
    result = run(op, args, kwargs)
    if on_device(args[0]) and args[0].numel():
        _note_values_used(args[:1])
        download(None)
    return result


def _fill(op: Any, *args: Any, **kwargs: Any) -> Any:
    """The kernel takes a number, so a value that is on the device is fetched first."""
    is_assignment = state.now.thread.function is Tensor.__setitem__
    if is_assignment and on_device(args[0]) and not on_device(args[-2]):
        return _assign_by_cpu_index(*args)
    fetches = isinstance(args[-1], Tensor) and on_device(args[-1])
    if fetches and op._schema.is_mutable and _waits():
        read(args[-1], PINNED)
    return run(op, args, kwargs, fetches=fetches and not op._schema.is_mutable)


def _assign_by_cpu_index(tensor: Any, *args: Any) -> Any:
    """PyTorch has chosen a fill because it sees one device. With two, it takes `index_put_`."""
    index, value = args[-2], torch.scalar_tensor(args[-1], dtype=tensor.dtype)
    axis = tensor.dim() - index.dim() if _is_mask(index) else args[0]
    while _is_mask(index) and index.shape != tensor.shape[axis : axis + index.dim()]:
        index = index.squeeze(-1)  # It was given more axes for broadcasting.
    return _index(aten.index_put_.default, tensor, [*[None] * axis, index], value)


def _can_differ(one: Any, other: Any) -> bool:
    return bool(one.shape == other.shape and not torch._C._is_alias_of(one, other))


def _in_backward_of_prod(*_: Any, **__: Any) -> bool:
    """On a GPU that formula looks for zeros first. Under a dispatch mode it takes `cumprod`."""
    return type(torch._C._current_autograd_node()).__name__.startswith("ProdBackward")


_SPECIAL: dict[str, Callable[..., Any]] = {
    "copy_": _copy,
    "_foreach_copy_": _copy_each,
    "clone": _clone,
    "_to_copy": _clone,
    "_local_scalar_dense": _scalar,
    "repeat_interleave": partial(_wait_if, lambda *args, output_size=None: output_size is None),
    "equal": partial(_wait_if, _can_differ),
    "cumprod": partial(_wait_if, _in_backward_of_prod),
    "linalg_matrix_exp": partial(_wait_if, lambda matrix, **_: matrix.size(-1) > 1),
    "histc": partial(_wait_if, lambda tensor, bins=0, low=0, high=0, **_: low == high),
    "normal": partial(_wait_if, lambda mean, std=1, *_, **__: isinstance(std, Tensor)),
    **dict.fromkeys(_WAIT_LAST.split(), _wait_last),
    **dict.fromkeys(_FILL_WITH_A_VALUE.split(), _fill),
    **dict.fromkeys(_INDEX.split(), _index),
}
