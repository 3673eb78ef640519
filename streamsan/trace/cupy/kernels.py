"""The user's own kernels. They cannot be run here, so their signatures give what they access."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamsan.trace import unknowns
from streamsan.trace.cupy import state
from streamsan.trace.cupy.arrays import OPERANDS, ndarray
from streamsan.trace.cupy.memory import MemoryPointer, workspace
from streamsan.trace.cupy.state import Unfollowed
from streamsan.trace.cupy.streams import number_of
from streamsan.trace.host import read
from streamsan.trace.memory import SMALLEST_ADDRESS, Use, span

_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/|__launch_bounds__\s*\([^)]*\)", re.DOTALL)
_LARGEST_TABLE = 1 << 20


@cache
def _c_parameters(code: str, name: str) -> list[str] | None:
    """The declarations of a kernel's parameters, if the source has just one such kernel."""
    name = re.escape(name.partition("<")[0].rpartition("::")[2])
    found = re.findall(rf"__global__[^(){{}};]*\b{name}\s*\(([^()]*)\)", _COMMENTS.sub(" ", code))
    if len(set(found)) != 1:
        return None
    return [part for part in re.sub(r"<[^<>]*>", "", found[0]).split(",") if part.strip()]


def _holds_pointers(value: Any) -> bool:
    """Whether a number, or an array of wide integers or of records, has a known address in it."""
    known = state.now.log.host
    if not known or not isinstance(value, ndarray | np.ndarray | np.void | int | np.integer):
        return False
    array = value._values if isinstance(value, ndarray) else np.asarray(value)
    if array.dtype.kind not in "iuV" or array.nbytes > _LARGEST_TABLE:
        return False
    words = np.frombuffer(array.tobytes(), np.uint64, array.nbytes // 8)
    return any(map(known.find, words[(words >= SMALLEST_ADDRESS) & (words < 1 << 57)].tolist()))


def _without_wrappers(args: Sequence[Any]) -> Any:
    """Unknown numbers change nothing for a kernel, whose results are unknown anyway."""
    return unknowns.looked_at(unknowns.plain, args)[0]


class RawKernel:
    def __init__(self, code: str, name: str, *options: Any, **more: Any) -> None:
        self.code, self.name, self.max_threads_per_block = code, name, 1024

    def compile(self, log_stream: Any = None) -> None:
        """There is nothing to compile."""

    def __getattr__(self, name: str) -> Any:
        return getattr(Unfollowed("RawKernel"), name)

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, stream: Any = None, **options: Any
    ) -> None:
        """It is taken to read all of each array, and to write each that is not `const`."""
        args = _without_wrappers(args)
        log, declared = state.now.log, _c_parameters(self.code, self.name)
        if declared is None or len(declared) != len(args):
            declared = [""] * len(args)
        if re.search(r"__(device|managed)__[^(){};]*;", self.code):
            log.not_followed(f"The global variables of the kernel {self.name} are not followed.")
        reads, writes = [], []
        for parameter, value in zip(declared, args, strict=True):
            is_table = isinstance(value, ndarray) and _holds_pointers(value)
            if is_table or parameter.count("*") + parameter.count("[") > 1:
                log.not_followed(
                    f"The pointers that {self.name} loads from memory are not followed."
                )
            if use := self._reached(parameter, value):
                reads.append(use)
                if not self._is_constant(parameter):
                    writes.append(use)
        state.now.queue("launch", number_of(stream), reads, writes, opaque=True, assumed=True)

    def _is_constant(self, parameter: str) -> bool:
        """Whether a pointer is `const`, and no cast takes that away."""
        if not re.search(r"\bconst\b[^*]*[*\[]", parameter):
            return False
        name = re.findall(r"\w+", parameter)[-1]
        cast = rf"(\((?![^()]*\bconst\b)[\w\s]+\*\s*\)|const_cast[^(]*)[\s(&]*{name}\b"
        return not re.search(cast, self.code)

    def _reached(self, parameter: str, value: Any) -> Use | None:
        log = state.now.log
        if isinstance(value, ndarray):
            block, region = value._use  # It gets a pointer, and so knows nothing of strides.
            return span(block, region.lo, len(region)) if region.strided else value._use
        if isinstance(value, MemoryPointer):
            return log.pointer(value.ptr)
        if isinstance(value, np.ndarray) and value.size != 1:
            raise TypeError("You are trying to pass a numpy.ndarray as a kernel parameter.")
        if isinstance(value, np.ndarray | np.void) and value.dtype.kind == "V":
            if not _holds_pointers(read(value)):  # A structure is passed by value.
                return None
        elif isinstance(value, np.ndarray):
            log.cpu_read(value)
            value = value.item()
        if isinstance(value, int | np.integer):
            is_known = value >= SMALLEST_ADDRESS and log.host.find(int(value))
            return log.pointer(int(value)) if is_known or (value and "*" in parameter) else None
        if value is not None and not isinstance(value, float | complex | np.number | np.bool_):
            log.not_followed(
                f"A {type(value).__name__} as an argument of {self.name} is not followed."
            )
        return None


class RawModule:
    get_global = get_texref = Unfollowed("A global variable of a RawModule")

    def __init__(self, *, code: str | None = None, **options: Any) -> None:
        self.code = code

    def compile(self, log_stream: Any = None) -> None:
        """There is nothing to compile."""

    def get_function(self, name: str) -> RawKernel:
        return RawKernel(self.code or "", name)


class _Parameter(NamedTuple):
    raw: bool
    type: str


def _parameters(text: str) -> list[_Parameter]:
    declarations = [part.split() for part in text.split(",") if part.strip()]
    return [_Parameter("raw" in words[:-2], words[-2]) for words in declarations]


class _TypedKernel:
    """It reads its inputs and writes its outputs, and makes those that it is not given."""

    def __init__(self, in_params: str, out_params: str, name: str) -> None:
        self._inputs, self._outputs = _parameters(in_params), _parameters(out_params)
        self._declared = in_params
        self.name, self.nin, self.nout = name, len(self._inputs), len(self._outputs)

    def _shape(self, args: Sequence[Any]) -> tuple[int, ...]:
        if len(args) not in (self.nin, self.nin + self.nout):
            raise TypeError(f"Wrong number of arguments for {self.name!r}.")
        for value in args:
            if not isinstance(value, OPERANDS):
                raise TypeError(f"Unsupported type {type(value)}")
        given = zip(self._inputs + self._outputs, args, strict=False)
        return np.broadcast_shapes(*[getattr(a, "shape", ()) for p, a in given if not p.raw])

    def _launch(self, args: Sequence[Any], shape: Any, stream: Any, code: str) -> list[ndarray]:
        args = _without_wrappers(args)
        given = sorted(zip(self._inputs, args, strict=False), key=lambda x: type(x[1]) is ndarray)
        types = {p.type: getattr(value, "dtype", type(value)) for p, value in given}
        outputs = list(args[self.nin :]) or [
            ndarray(shape, types.get(p.type) if len(p.type) == 1 else p.type) for p in self._outputs
        ]
        inputs = [value._use for value in args[: self.nin] if isinstance(value, ndarray)]
        writes = [output._use for output in outputs]
        if (
            "const_cast" in code
            or any(map(_holds_pointers, args))
            or "_non_const" in self._declared
            or re.search(r"\*\s*\)\s*\(?\s*&", code)
        ):
            state.now.log.not_followed(f"The pointer casts in {self.name} are not followed.")
        assumed = any(p.raw for p in self._inputs + self._outputs)
        more = workspace() if isinstance(self, ReductionKernel) else []
        state.now.queue(
            "launch",
            number_of(stream),
            inputs,
            writes,
            opaque=True,
            assumed=assumed,
            workspace=more,
        )
        return outputs


class ElementwiseKernel(_TypedKernel):
    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        *more: Any,
        **options: Any,
    ) -> None:
        super().__init__(in_params, out_params, name)
        self.operation, self._options = operation, options

    def __call__(self, *args: Any, size: int = -1, stream: Any = None, block_size: int = 0) -> Any:
        args = tuple(map(ndarray._shared, args))
        shape = self._shape(args)
        outputs = self._launch(
            args, shape if size < 0 else size, stream, f"{self.operation}{self._options}"
        )
        if self._options.get("no_return"):
            return None
        alone = self.nout == 1 and not self._options.get("return_tuple")
        return outputs[0] if alone else tuple(outputs)


class ReductionKernel(_TypedKernel):
    def __init__(self, in_params: str, out_params: str, *code: Any, **options: Any) -> None:
        super().__init__(
            in_params, out_params, options.get("name", (*code[4:], "reduce_kernel")[0])
        )
        self._code = f"{code}{options}"

    def __call__(
        self,
        *args: Any,
        out: Any = None,
        axis: Any = None,
        keepdims: bool = False,
        stream: Any = None,
    ) -> Any:
        args = tuple(map(ndarray._shared, args))
        shape = self._shape(args[: self.nin])
        reduced = np.broadcast_to(False, shape).any(axis, keepdims=keepdims).shape
        return self._launch(args if out is None else (*args, out), reduced, stream, self._code)[0]
