"""What rewritten code calls. Each hook logs the accesses of the operation that comes after it."""

import ctypes
import math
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
from streamsan.program.packages import TRACER, is_own, names_in
from streamsan.trace import cupy as stand_ins
from streamsan.trace import effects, host, indirect, texts, unknowns
from streamsan.trace.effects import Pending
from streamsan.trace.host import is_buffer, read, read_all
from streamsan.trace.limits import tick
from streamsan.trace.rewrite import is_gpu_library
from streamsan.trace.sites import locals_of
from streamsan.trace.snapshots import as_if_updated
from streamsan.trace.unknowns import carried, kernel_of, looked_at, marked, unpacked

__all__ = ["operator", "read", "read_all", "tick", "unknowns", "unpacked"]

MARK = (sys.modules[__name__],)
"""The last constant of every code object that was rewritten."""
_C_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_CALLS_BACK = set(
    """accumulate call_at call_later call_soon call_soon_threadsafe callback dropwhile filter
    filterfalse finalize groupby iter map reduce run run_in_executor starmap submit takewhile
    Thread Timer to_thread""".split()  # noqa: SIM905
)
_PYTHONS = sys.stdlib_module_names
_RUN_TEXT: dict[tuple[str, str], effects.Effect] = {
    ("builtins", "compile"): texts.compiles,
    ("builtins", "eval"): partial(texts.runs, *MARK),
    ("builtins", "exec"): partial(texts.runs, *MARK),
    ("runpy", "run_path"): texts.runs_path,
}
_ONLY_DEFINE = ("jit", "autotune", "heuristics", "Config", "constexpr", "cdiv", "next_power_of_2")
"""The functions of other GPU libraries that queue no work."""
_FOR_MESSAGES = (np, math, abs, float, int, len, max, min, round, str, sum)
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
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


def _truth(value: Any) -> bool:
    return bool(tested(value))


def self_test(value: Any, passes: bool) -> Any:
    """A condition on which the program gives up, unless its answer is `passes`."""
    if not host.log.has_unknown:
        return value
    answer, kernel = looked_at(_truth, value)
    if kernel:
        host.log.assume_no_failure(kernel)
    return passes if kernel else answer


def within(comparisons: tuple[str, str], low: Any, value: Any, high: Any) -> Any:
    """`low < value < high` in a self-test."""
    first, second = (getattr(operator, name) for name in comparisons)
    return self_test(first(*compared(low, value)), True) and second(*compared(value, high))


def reported(value: Any, names: tuple[str, ...]) -> Any:
    """A condition whose branches only print, and use no variables but these."""
    if not host.log.has_unknown:
        return value
    frame = sys._getframe(1)
    scope = frame.f_builtins | frame.f_globals | locals_of(frame)
    if all(_is_at_rest(scope.get(name)) for name in names):
        return looked_at(_truth, value)[0]
    return value


def _is_at_rest(value: Any) -> bool:
    """Whether a message can be computed from a value with no CUDA call and no race."""
    if type(value) is np.ndarray:
        use = host.log.use_of(value)
        return not (use and host.log.is_pending(use))
    return unknowns.is_data(value) or any(value is each for each in _FOR_MESSAGES)


def chosen(value: Any, yes: Any, no: Any) -> Any:
    """`not value`, or `yes if value else no` with two literals."""
    if not host.log.has_unknown:
        return yes if tested(value) else no
    answer, kernel = looked_at(_truth, value)
    return marked(yes if answer else no, kernel)


def field(value: Any, conversion: int, spec: str) -> Any:
    """The text for a pair of braces in an f-string."""
    if host.log.has_unknown:
        return carried(_format, value, conversion, spec)
    return _format(value, conversion, spec)


def _format(value: Any, conversion: int, spec: str) -> str:
    read_all(value)
    return format(_CONVERSIONS[conversion](value) if conversion > 0 else value, spec)


def joined(*parts: str) -> Any:
    return carried("".join, parts) if host.log.has_unknown else "".join(parts)


def operand(value: Any) -> Any:
    """The operand of an operator whose other one, if it has any, is a literal."""
    if not is_buffer(type(value)):
        return value
    return unknowns.wrapped(value) if kernel_of(value) else read(value)


def operands(left: Any, right: Any) -> tuple[Any, Any]:
    """An operator of the user's own class, or of a device array, logs its accesses itself."""
    if is_buffer(type(left)) or (is_buffer(type(right)) and not _is_seen(left)):
        is_unknown = kernel_of(left) or kernel_of(right)
        if is_unknown and unknowns.is_data(left) and unknowns.is_data(right):
            return left if unknowns.is_wrapped(left) else unknowns.wrapped(left), right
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
    if host.log.has_unknown and type(left) is str:
        return unknowns.wrapped(left), right
    return (left, read_all(right)) if isinstance(left, (str, bytes)) else operands(left, right)


def weighed(value: Any) -> Any:
    """A key to sort by."""
    _note_nan(value)
    return read(value)


def ranked(value: Any) -> Any:
    """An operand of a comparison with a literal, or of a chain of comparisons."""
    _note_nan(value)
    return operand(value)


def _note_nan(value: Any) -> None:
    if issubclass(type(value), float) and value != value:
        effects.outside.note_decision_by_nan()


def compared(left: Any, right: Any) -> tuple[Any, Any]:
    if host.log.has_made_up_time:
        _note_nan(left)
        _note_nan(right)
    if type(left) is type(right) and isinstance(left, (list, tuple, dict)):
        if host.log.has_unknown:
            return unknowns.wrapped(left), right
        read_all((left, right))
    return operands(left, right)


def searched(item: Any, container: Any) -> tuple[Any, Any]:
    if host.log.host and (
        isinstance(container, list | tuple | deque) or is_buffer(type(container))
    ):
        read_all((item, container))
    return container, unknowns.plain(item) if host.log.has_unknown else item


def updating(target: Any, value: Any, operation: str) -> Any:
    """Comes before `target += value` and its kin. `operation` is its name in `operator`."""
    if is_buffer(type(target)):
        value, kernel = looked_at(_read_both, target, value)
        if host.log.snapshots and host.log.watched(target):
            with as_if_updated(target, value, operation):
                host.write(target)
        else:
            host.write(target)
        marked(target, kernel)
    elif is_buffer(type(value)):
        if unknowns.is_data(target):
            return operand(value)
        operands(target, value)
    return value


def _read_both(target: Any, value: Any) -> Any:
    read(target)
    return read_all(unknowns.plain(value))


def indexed(value: Any) -> Any:
    return host.Indexed(value) if is_buffer(type(value)) else value


def subscripted(value: Any) -> Any:
    kind: Any = type(value)
    wrapper = _for_subscripts(kind)
    if wrapper is _Foreign and (not (host.log.host or host.log.has_unknown) or _is_seen(value)):
        return value
    if kind is np.ndarray and host.log.has_unknown:
        return unknowns.Indexed(value)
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
    items = unknowns.items(value) if is_buffer(type(value)) else value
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


def _home_of(function: Any) -> str:
    """The module whose code a call runs first. A wrapper may go by the name of another."""
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__"))
    return str(type(function).__module__)


def _uses_library(module: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = module.partition(".")[0]
    effects.outside.note_call(module)
    host.log.not_followed(f"What {name} does on a GPU is not followed: only CuPy and PyTorch are.")
    return Pending(function, *args, **kwargs)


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
        may_get_unknown_text = host.log.has_unknown and type(function.__self__) is str
        if function.__name__ not in _LOOK_INSIDE and not may_get_unknown_text:
            return function
    elif kind is partial and (inner := callee(function.func)) is not function.func:
        return partial(inner, *function.args, **function.keywords)
    if (watcher := known.get(id(function))) is None:
        watcher = _watcher(function)
        module = names_in(sys.modules.get(module_of(function)))
        is_named = kind in _NAMED and module.get(function.__name__) is function
        is_users = kind is FunctionType and is_own(function.__code__.co_filename)
        if kind is np.ufunc or (is_named and not is_users):
            known[id(function)] = watcher
    return watcher


def _watcher(function: Any) -> Any:
    kind = type(function)
    if issubclass(kind, _C_FUNCTION):
        return partial(effects.calls_c, function)
    if kind is partial or not callable(function) or is_stand_in(function):
        return function
    only_defines = kind is FunctionType and function.__name__ in _ONLY_DEFINE
    if is_gpu_library(home := _home_of(function)) and not only_defines:
        return partial(indirect.apply, partial(_uses_library, home), function)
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
    if is_gpu_library(module) and name not in _ONLY_DEFINE:
        return partial(_uses_library, module)
    if (module, name) in _RUN_TEXT:
        return _RUN_TEXT[module, name]
    calls_back = name in _CALLS_BACK and module.lstrip("_").partition(".")[0] in _PYTHONS
    if effect is effects.consumes or calls_back:
        return partial(_with_callbacks, effect or Pending, calls_back)
    return effect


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
