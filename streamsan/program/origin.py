"""How a program was built, kept so that the checker can build it again with a fix applied.

Building it again must give the same calls and change nothing of the learner's, so it works on
copies of the arguments and variables.
"""

from __future__ import annotations

import dis
import io
import linecache
import mmap
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from streamsan.program.packages import OUR_MODULES, OURS, acts_unseen, is_own, is_own_module
from streamsan.units import MiB

_SHARED_PACKAGES = {*OURS, "cupy", "cupy_backends", "cupyx", "cuda"}
_MOST_OBJECTS, _MOST_BYTES = 100_000, 256 * MiB
_ON_DESCRIPTORS = {"fdopen", "pwrite", "pwritev", "read", "readv", "write", "writev"}
"""The functions of `os` that may use a file which was opened before the run."""

Variable = tuple[dict[str, Any], str] | tuple[object, str]
"""A namespace and a key, or an object and an attribute."""


@dataclass(frozen=True)
class Origin:
    """All that it takes to call a function again as it was called before.

    `values` is a pickle of the call and then of each variable, as they were at the time.
    `shared` holds the objects that the pickle refers to and does not copy. For an edited program,
    `texts` and `codes` replace the text of its files and the code of its functions.
    """

    function: Callable[..., object]
    values: bytes
    shared: list[object]
    variables: list[Variable]
    random_state: tuple[Any, ...]
    texts: Mapping[str, str] = field(default_factory=dict)
    codes: Mapping[FunctionType, CodeType] = field(default_factory=dict)

    def text(self, file: str) -> str:
        return self.texts.get(file) or "".join(linecache.getlines(file))

    @contextmanager
    def restored(self) -> Iterator[tuple[Any, tuple[Any, ...], dict[str, Any]]]:
        """Give copies of the function and its arguments, with the variables as they were."""
        unpickler = _Unpickler(self.values, self.shared)
        with ExitStack() as undo:
            call = unpickler.load()
            for variable in self.variables:
                _assign(undo, variable, unpickler.load())
            for function, code in self.codes.items():
                _assign(undo, (function, "__code__"), code)
            for file, text in self.texts.items():
                _assign(
                    undo, (linecache.cache, file), (0, None, io.StringIO(text).readlines(), file)
                )
            undo.callback(random.setstate, random.getstate())
            random.setstate(self.random_state)
            if numpy_random := sys.modules.get("numpy.random"):
                undo.callback(numpy_random.set_state, numpy_random.get_state())
            undo.enter_context(redirect_stdout(io.StringIO()))
            undo.enter_context(redirect_stderr(io.StringIO()))
            yield call


class Edited(NamedTuple):
    """A file's text before and after a fix. `former` gives the old line numbers by the new."""

    old: str
    new: str
    former: list[int]


BEFORE_ANY_CALL = -1


class Moment(NamedTuple):
    """Bytes `lo` to `hi` of an allocation, just after a call."""

    call: int
    allocation: int
    lo: int
    hi: int


class Retrace(NamedTuple):
    """How to trace a program again. `run` gives the program of edited files.

    `values` gives the bytes of a program's moments that are known, or at least their first ones.
    `seconds` is how long the trace took, and `texts` holds a script as it was run.
    """

    run: Callable[[Mapping[str, Edited]], Any]
    values: Callable[[Any, Iterable[Moment]], Mapping[Moment, Any]]
    seconds: float
    texts: Mapping[str, str]

    def text(self, file: str) -> str:
        return self.texts.get(file) or "".join(linecache.getlines(file))


class NotCopied(Exception):
    """A second run would share something with the first. The message completes "the code ..."."""


class NotAudited(NotCopied):
    """What is shared is a module that can act without any audit event."""


def remember(function: Callable[..., object], args: object, kwargs: object) -> Origin:
    """Copy a call's arguments, and the variables that its function can reach.

    Raises `NotCopied` if one of them cannot be copied, such as an open file.
    """
    values = io.BytesIO()
    pickler = _Pickler(values)
    try:
        pickler.dump((function, args, kwargs))
        for variable in pickler.variables:
            pickler.dump(_value(variable))
    except NotCopied:
        raise
    except Exception:  # Pickling runs the learner's code, which may raise anything.
        raise NotCopied(f"uses a {pickler.latest.__name__}, which cannot be copied") from None
    return Origin(function, values.getvalue(), pickler.shared, pickler.variables, random.getstate())


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


class _Pickler(pickle.Pickler):
    """Copies data, and shares code and the objects of lablib and CUDA.

    Each of the learner's functions and classes that it meets adds its variables to `variables`.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared: list[object] = []
        self.variables: list[Variable] = []
        self.latest: type = object
        self._numbers: dict[int, int] = {}
        self._objects = self._bytes = 0

    def persistent_id(self, value: Any) -> int | None:
        self._objects += 1
        if self._objects > _MOST_OBJECTS:
            raise NotCopied("uses too many objects to copy")
        if type(value) in (int, float, str, bool):
            return None
        self.latest = type(value)
        if not self._is_shared(value):
            return None
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.shared)
            self.shared.append(value)
            self._look_inside(value)
        return self._numbers[id(value)]

    def _is_shared(self, value: Any) -> bool:
        """Whether both runs use this very object. Raises if it cannot be copied either."""
        if isinstance(value, BuiltinFunctionType):
            if not isinstance(value.__self__, ModuleType | type | None):
                return False
            if value.__module__ in ("posix", "nt") and value.__name__ in _ON_DESCRIPTORS:
                raise NotCopied("uses a file descriptor")
        is_code = isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType)
        is_code |= type(value).__name__ == "cython_function_or_method"
        if isinstance(value, ModuleType):
            module = value.__name__
        else:
            module = str((value if is_code else type(value)).__module__)
        _require_audited(module)
        package = module.partition(".")[0]
        if is_code or type(value) in (object, bytes) or package in _SHARED_PACKAGES:
            return True
        tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        if issubclass(type(value), (np.ndarray, tensor)):
            if _is_mapped(value) and not value.flags.writeable:
                return True
            if _is_mapped(value) or getattr(value, "is_cuda", False):
                raise NotCopied("uses an array that cannot be copied")
            self._bytes += value.nbytes
            if self._bytes > _MOST_BYTES:
                raise NotCopied("uses too much data to copy")
        return False

    def _look_inside(self, value: object) -> None:
        if isinstance(value, type) and _is_own_class(value):
            for name, member in vars(value).items():
                if isinstance(member, FunctionType | type | staticmethod | classmethod | property):
                    self.persistent_id(getattr(member, "__func__", getattr(member, "fget", member)))
                elif not (name.startswith(("__", "_abc_")) or hasattr(member, "__get__")):
                    self.variables.append((value, name))
            for base in value.__bases__:
                self.persistent_id(base)
        elif isinstance(value, FunctionType):
            is_ours = str(value.__module__).startswith(OUR_MODULES)
            if not is_ours and is_own(value.__code__.co_filename):
                self.variables += _variables_of(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, values: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(values))
        self._shared = shared

    def persistent_load(self, number: int) -> object:
        return self._shared[number]


def _require_audited(module: str) -> None:
    if acts_unseen(module):
        raise NotAudited(f"uses {module.partition('.')[0]}, whose effects cannot be seen")


def _is_own_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    is_constant = issubclass(kind, Enum) or kind.__module__.startswith(OUR_MODULES)
    is_own_class = module is None or kind.__module__ == "__main__" or is_own_module(module)
    return is_own_class and not is_constant


def _is_mapped(array: object) -> bool:
    while array is not None and not isinstance(array, mmap.mmap):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array is not None


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> dict[str, set[str]]:
    """The global names, the attributes and the imports of a function."""
    names: dict[str, set[str]] = {"GLOBAL": set(), "ATTR": set(), "IMPORT": set()}
    for inner in nested_codes(code):
        for step in dis.get_instructions(inner):
            if step.opname == "IMPORT_NAME":
                names["IMPORT"].add(step.argval)
            elif step.opname.endswith(("_GLOBAL", "_NAME")):
                names["GLOBAL"].add(step.argval)
            elif step.opname.endswith(("_ATTR", "_METHOD", "_FROM")):
                names["ATTR"].add(step.argval)
    return names


def _variables_of(function: FunctionType) -> Iterator[Variable]:
    """The variables that a function names, and those that it reaches in the learner's modules."""
    names, scope = _names_in(function.__code__), function.__globals__
    for module in names["IMPORT"]:
        _require_audited(module)
    yield from ((scope, name) for name in names["GLOBAL"] & scope.keys())
    for value in (*map(scope.get, names["GLOBAL"]), *map(sys.modules.get, names["IMPORT"])):
        if value is sys.modules["os"] and names["ATTR"] & _ON_DESCRIPTORS:
            raise NotCopied("uses a file descriptor")
        if isinstance(value, ModuleType) and is_own_module(value):
            yield from ((vars(value), name) for name in names["ATTR"] & vars(value).keys())
    yield from ((function, name) for name in ("__defaults__", "__kwdefaults__"))
    for cell in function.__closure__ or ():
        if cell != CellType():
            yield cell, "cell_contents"


def _value(variable: Variable) -> object:
    owner, name = variable
    return owner[name] if isinstance(owner, dict) else getattr(owner, name)


def _assign(undo: ExitStack, variable: Variable, value: object) -> None:
    owner, name = variable
    put = owner.__setitem__ if isinstance(owner, dict) else partial(setattr, owner)
    if isinstance(owner, dict) and name not in owner:
        undo.callback(owner.pop, name, None)
    else:
        undo.callback(put, name, _value(variable))
    put(name, value)
