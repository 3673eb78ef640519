"""What rewritten code calls. Each hook logs the accesses of the operation that comes after it."""

import ctypes
import operator
import re
import sys
from collections import deque
from collections.abc import Callable
from functools import cache, partial, partialmethod
from itertools import groupby, repeat
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamsan import extensions
from streamsan.program.packages import TRACER, names_in
from streamsan.trace import cupy as stand_ins
from streamsan.trace import effects, host, indirect
from streamsan.trace.effects import Pending
from streamsan.trace.host import is_buffer, read, read_all, unpacked
from streamsan.trace.limits import tick
from streamsan.trace.rewrite import is_gpu_library
from streamsan.trace.snapshots import as_if_updated

__all__ = ["operator", "read", "read_all", "tick", "unpacked"]

MARK = (sys.modules[__name__],)
"""The last constant of every code object that was rewritten."""
_C_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_CALLS_BACK = set(
    """accumulate call_at call_later call_soon call_soon_threadsafe callback dropwhile filter
    filterfalse finalize groupby iter map reduce run run_in_executor starmap submit takewhile
    Thread Timer to_thread""".split()  # noqa: SIM905
)
_PYTHONS = sys.stdlib_module_names
_RUNS_TEXT = {("builtins", "eval"), ("builtins", "exec"), ("runpy", "run_path")}
_LOOK_INSIDE = {"count", "extend", "format", "format_map", "index", "join", "remove", "sort"}
_LOOK_INSIDE |= {"fromkeys", "insert", "pop", "update"}
_TEST_RESULTS = ("dropwhile", "filter", "filterfalse", "iter", "takewhile")
_NAMED = (type, FunctionType, BuiltinMethodType, type(np.sum))

known: dict[int, Any] = {}
"""What `callee` gave in this run for the functions and classes of modules, by their ids."""
instrument: Callable[[Any], bool] = lambda function: False  # noqa: E731
"""Has a function rewritten if it is the user's own, and says whether it is. A run sets this."""
unseen: Callable[[str], None] = lambda name: None  # noqa: E731
"""Notes that code without source runs. A run sets this."""


@cache
def is_replaced(module: str) -> bool:
    roots = [*stand_ins.ROOTS, *extensions.STAND_INS]
    return any(f"{module}.".startswith(f"{root}.") for root in roots)


def module_of(value: object) -> str:
    """Where a value comes from, found without running any of the user's code."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(names_in(value).get("__name__"))
    has_own = issubclass(kind, type | MethodType) or "function" in kind.__name__
    return str(getattr(value, "__module__", None) if has_own else kind.__module__)


def is_stand_in(value: object) -> bool:
    module = module_of(value)
    return is_replaced(module) or module.startswith(TRACER)


_is_stand_in_class: Callable[[Any], bool] = cache(is_stand_in)


def tested(value: Any) -> Any:
    return read(value) if isinstance(value, np.ndarray) else value


def operands(left: Any, right: Any) -> tuple[Any, Any]:
    """An operator of the user's own class, or of a device array, logs its accesses itself."""
    if is_buffer(type(left)) or (is_buffer(type(right)) and not _is_seen(left)):
        read_all((left, right))
    return left, right


def _is_seen(value: Any) -> bool:
    methods = (m for kind in type(value).__mro__ for m in vars(kind).values())
    return is_stand_in(value) or any(map(_is_rewritten, methods))


def is_rewritten(code: CodeType) -> bool:
    return code.co_consts[-1:] == MARK


def _is_rewritten(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__.co_consts[-1:] == MARK


def formatted(left: Any, right: Any) -> tuple[Any, Any]:
    return (left, read_all(right)) if isinstance(left, (str, bytes)) else operands(left, right)


def weighed(value: Any) -> Any:
    """An operand of a comparison, or a key to sort by."""
    if isinstance(value, float) and value != value:
        effects.outside.note_decision_by_nan()
    return read(value)


def compared(left: Any, right: Any) -> tuple[Any, Any]:
    if (isinstance(left, float) and left != left) or (isinstance(right, float) and right != right):
        effects.outside.note_decision_by_nan()
    if type(left) is type(right) and isinstance(left, (list, tuple, dict)):
        read_all((left, right))
    return operands(left, right)


def searched(item: Any, container: Any) -> tuple[Any, Any]:
    if host.log.host and (
        isinstance(container, list | tuple | deque) or is_buffer(type(container))
    ):
        read_all((item, container))
    return container, item


def updating(target: Any, value: Any, operation: str) -> Any:
    """Comes before `target += value` and its kin. `operation` is its name in `operator`."""
    if is_buffer(type(target)):
        read_all((target, value))
        if host.log.snapshots and host.log.watched(target):
            with as_if_updated(target, value, operation):
                host.write(target)
        else:
            host.write(target)
    elif is_buffer(type(value)):
        operands(target, value)
    return value


def indexed(value: Any) -> Any:
    return host.Indexed(value) if is_buffer(type(value)) else value


def subscripted(value: Any) -> Any:
    kind: Any = type(value)
    wrapper = _for_subscripts(kind)
    if wrapper is _Foreign and (not host.log.host or _is_seen(value)):
        return value
    return wrapper(value) if wrapper else value


@cache
def _for_subscripts(kind: Any) -> Callable[[Any], Any] | None:
    """`np.r_[p]` reads an array, and what `dataset[:] = p` does is for its library to say."""
    owners = [base for base in kind.__mro__ if {"__getitem__", "__setitem__"} & vars(base).keys()]
    modules = set(map(module_of, owners))
    if is_buffer(kind) or any(module.startswith("numpy.lib._index") for module in modules):
        return host.Indexed
    is_plain = modules <= {"builtins", "collections", "collections.abc", "typing", "torch._C"}
    return None if is_plain or is_stand_in(kind) else _Foreign


class _Foreign:
    """Takes the place of a library's container for one subscript."""

    def __init__(self, whole: Any) -> None:
        self.whole = whole

    def __getitem__(self, index: Any) -> Any:
        return _call(self.whole.__getitem__, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _call(self.whole.__setitem__, index, value)


def position(value: Any) -> Any:
    """Python reads an array without dimensions that is used as an index."""
    return read(value) if type(value) is np.ndarray and not value.ndim else value


class Holder:
    """Takes the place of `a` in `a.b += c` and `a[b] += c`, to see the value that is updated."""

    __slots__ = ("inner",)

    def __init__(self, inner: Any) -> None:
        _INNER.__set__(self, inner)

    def __getattribute__(self, name: str) -> Any:
        return _updated(getattr(_INNER.__get__(self), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_INNER.__get__(self), name, value)

    def __getitem__(self, index: Any) -> Any:
        return _updated(_INNER.__get__(self)[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        _INNER.__get__(self)[index] = value


class _Updated(list[Any]):
    """Takes a buffer's place for one operator that works in place."""

    def apply(self, operation: Callable[[Any, Any], Any], value: Any) -> Any:
        return operation(self[0], updating(self[0], value, operation.__name__))


def _updated(value: Any) -> Any:
    return _Updated([value]) if is_buffer(type(value)) else value


_INNER = vars(Holder)["inner"]
for _name in filter(re.compile("__i(?!nv|ndex).*__").fullmatch, dir(operator)):
    setattr(_Updated, _name, partialmethod(_Updated.apply, getattr(operator, _name)))


def iterated(value: Any, nesting: Any = None) -> Any:
    items = host.items(value) if is_buffer(type(value)) else value
    return items if nesting is None else map(unpacked, items, repeat(nesting))


def returned(value: Any) -> Any:
    if host.log.has_queued_on_host and type(value) not in host.ATOMS:
        caller = sys._getframe(1).f_back
        if caller and not is_rewritten(caller.f_code):
            indirect.hand_back(value, caller, is_rewritten)
    return value


def delegated(value: Any) -> Any:
    """`yield from`. Another generator's own `yield` hands its items over."""
    items = iterated(value)
    return map(returned, items) if isinstance(value, list | tuple | deque | np.ndarray) else items


def before_statement() -> None:
    effects.host_functions.before_statement(sys._getframe(1))


def imported(*modules: str) -> None:
    for module in modules:
        effects.outside.imported(module)
    if name := next(filter(is_gpu_library, modules), None):
        uses_library(name)


def uses_library(name: str) -> None:
    host.log.not_followed(f"What {name} does on a GPU is not followed: only CuPy and PyTorch are.")


def callee(function: Any) -> Any:
    """The function itself if it needs no watching, or else one that looks at the arguments.

    The user's functions are called directly, so that they alone hold their arguments.
    """
    kind = type(function)
    if kind is FunctionType:
        if function.__code__.co_consts[-1:] == MARK:
            return function
    elif kind is MethodType:
        if _is_stand_in_class(type(function.__self__)) or _is_rewritten(function.__func__):
            return function
    elif kind is BuiltinMethodType and type(function.__self__) in (str, list, dict):
        if function.__name__ not in _LOOK_INSIDE:
            return function
    elif kind is partial and (inner := callee(function.func)) is not function.func:
        return partial(inner, *function.args, **function.keywords)
    if (watcher := known.get(id(function))) is None:
        watcher = _watcher(function)
        module = names_in(sys.modules.get(module_of(function)))
        if kind is np.ufunc or (kind in _NAMED and module.get(function.__name__) is function):
            known[id(function)] = watcher
    return watcher


def _watcher(function: Any) -> Any:
    kind = type(function)
    if issubclass(kind, _C_FUNCTION):
        return partial(effects.calls_c, function)
    if kind is partial or not callable(function) or is_stand_in(function):
        return function
    if instrument(function):
        return function
    if issubclass(kind, type) and issubclass(function, BaseException):
        return function
    effect = _effect(
        *effects.identify(function), type(getattr(function, "__self__", None)).__name__
    )
    return function if effect is None else partial(indirect.apply, effect, function)


@cache
def _effect(module: str, name: str, kind: str) -> effects.Effect | None:
    effect = effects.effect_of(module, name, kind)
    if is_gpu_library(module):
        return partial(_after, partial(uses_library, module.partition(".")[0]))
    if (module, name) in _RUNS_TEXT:
        return partial(_after, lambda: unseen(f"the text given to {name}"))
    calls_back = name in _CALLS_BACK and module.lstrip("_").partition(".")[0] in _PYTHONS
    if effect is effects.consumes or calls_back:
        return partial(_with_callbacks, effect or Pending, calls_back)
    return effect


def _after(note: Callable[[], None], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    note()
    return Pending(function, *args, **kwargs)


def _with_callbacks(effect: Any, first: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`map(np.sum, arrays)` and `key=np.max` hand arrays to a function that no line calls."""
    for place in [place for place, value in enumerate(args[:2]) if first and callable(value)][:1]:
        callback = watching(args[place])
        if getattr(function, "__name__", "") in _TEST_RESULTS:
            callback = partial(_read_result, callback)
        args = (*args[:place], callback, *args[place + 1 :])
        host.log.site()  # Another thread's accesses are then put down to this line.
    for name in kwargs.keys() & {"key", "target", "func", "function"}:
        if callable(kwargs[name]):
            kwargs[name] = watching(kwargs[name])
    if callable(kwargs.get("key")) and (not first or function is groupby):
        kwargs["key"] = partial(_read_result, kwargs["key"])
    return effect(function, *args, **kwargs)


def _read_result(function: Any, /, *args: Any) -> Any:
    return weighed(function(*args))


def watching(function: Any) -> Any:
    """A function that does what this one does, and logs its accesses whoever calls it."""
    return function if callee(function) is function else partial(_call, function)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return finish(callee(function)(*args, **kwargs))()


def finish(result: Any) -> Callable[[], Any]:
    """What the user's frame calls last: the pending call, or one that hands the result over."""
    return result if type(result) is Pending else [result].pop
