"""Follows the values of a kernel that cannot be run, from the GPU to where the CPU uses them.

An array of such values lies in a block that is marked `unknown`. A number or a text is an
`Unknown`. Any look at either leaves a gap, unless it is made by an operation that is `carried`,
whose result is then unknown too.
"""

import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from streamsan.program.model import Site
from streamsan.program.packages import TRACER, is_own_module
from streamsan.trace import host
from streamsan.trace.log import collected

_NUMBERS = (int, float, complex, np.number, np.bool_)
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_LOOKS: tuple[Any, ...] = (
    *(bool, int, float, complex, str, repr, format, hash, len, iter, round),
    *(operator.index, operator.contains, operator.getitem),
)
_DEEPEST = 4
_LAYOUT = ("dtype", "shape", "ndim", "size", "itemsize", "nbytes")
_METHODS = """all any astype center conjugate copy format item join ljust lower lstrip max mean min
    replace rjust round rstrip strip sum tolist upper""".split()  # noqa: SIM905
"""The methods of numbers and texts whose result is again a number or a text."""


class Unknown:
    """A made-up number, and the kernel that it comes from. It passes for the number's own class.

    Without a kernel, it takes another value's place for one operator, so that this is `carried`.
    """

    _value: Any
    _kernel: Site | None

    def __getattribute__(self, name: str) -> Any:
        if name in ("_value", "_kernel", "__array__", "__array_ufunc__"):
            return object.__getattribute__(self, name)
        attribute = getattr(self._value, name)
        if name in ("__class__", *_LAYOUT):
            return attribute
        if name in _METHODS:
            return partial(carried, getattr(type(self._value), name), self)
        if name in ("real", "imag"):
            return carried(getattr, self, name)
        return getattr(plain(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return carried(function, *args, **kwargs)
        return getattr(function, method)(*plain(args), **plain(kwargs))


class _UnknownText(Unknown, str):
    """It is a real `str`, since Python accepts nothing else from a method like `__repr__`."""


def wrapped(value: Any, kernel: Site | None = None) -> Any:
    unknown = _UnknownText(value) if kernel and isinstance(value, str) else Unknown()
    unknown._value, unknown._kernel = value, kernel
    return unknown


def is_wrapped(value: object) -> bool:
    return issubclass(type(value), Unknown)


def kernel_of(value: Any) -> Site | None:
    """The kernel on which a number, a text or a host array depends, if there is one."""
    if is_wrapped(value):
        return value._kernel  # type: ignore[no-any-return]
    if host.log.has_unknown and isinstance(value, np.ndarray):
        use = host.log.use_of(value)
        return use.block.unknown if use else None
    return None


def replaced(value: Any, replace: Callable[[Any], Any], depth: int = _DEEPEST) -> Any:
    """A value with `replace` applied to its parts. A container is copied only if one changes."""
    kind = type(value)
    if kind not in (list, tuple, dict) or not depth:
        return replace(value)
    old = value.values() if kind is dict else value
    if host.ATOMS.issuperset(map(type, old)):
        return value
    new = [replaced(part, replace, depth - 1) for part in old]
    if all(map(operator.is_, old, new)):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else kind(new)


def plain(value: Any) -> Any:
    """Takes the made-up numbers and texts out of their wrappers, which is a look at them."""
    return replaced(value, _unwrapped)


def _unwrapped(value: Any) -> Any:
    if not is_wrapped(value):
        return value
    host.log.look_at(value._kernel)
    return value._value


def marked(value: Any, kernel: Site | None, leaves_objects: bool = False) -> Any:
    """A result that depends on a kernel. One that is no number, text or array leaves a gap."""
    if kernel is None or is_wrapped(value):
        return value
    if type(value) in (list, tuple):
        return type(value)(marked(part, kernel, leaves_objects) for part in value)
    if isinstance(value, (*_NUMBERS, str)):
        return wrapped(value, kernel)
    use = host.log.use_of(value, adopt=True) if isinstance(value, np.ndarray) else None
    if use:
        host.log.make_unknown(use.block, kernel)
    elif not leaves_objects:
        host.log.look_at(kernel)
    return value


def carried(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function whose result alone depends on the values, and not that result's shape."""
    kernels: list[Site] = []
    try:
        result = collected(kernels, lambda: function(*plain(args), **plain(kwargs)))
    except (ArithmeticError, ValueError) as error:
        if not kernels or not _comes_from_a_value(error):
            raise
        host.log.assume_no_failure(kernels[0])
        result = 0
    return marked(result, kernels[0] if kernels else None)


def _comes_from_a_value(error: Exception) -> bool:
    """As from `1 / 0.0`, `math.log(0.0)` and `int(math.nan)`, and not from a wrong shape."""
    signs = ("math domain", "expected a", "float NaN")
    return isinstance(error, ArithmeticError) or any(sign in str(error) for sign in signs)


def looked_at(function: Callable[..., Any], /, *args: Any) -> tuple[Any, Site | None]:
    """A function's plain result, and the kernel that the caller has to answer for, if any."""
    kernels: list[Site] = []
    result = collected(kernels, partial(function, *args))
    return result, kernels[0] if kernels else None


def is_data(value: Any) -> bool:
    """Whether an operator on this runs none of the user's code. `pytest.approx` counts."""
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    is_approximation = str(type(value).__module__).startswith("_pytest.")
    return is_approximation or issubclass(type(value), (*_NUMBERS, str, Unknown))


def items(whole: Any) -> Iterator[Any]:
    """`host.items`, of which those from an unknown array are unknown."""
    plain_items = host.items(whole)
    if not kernel_of(whole):
        return plain_items
    return (carried(next, plain_items) for _ in range(len(whole)))


def unpacked(value: Any, nesting: Any = ()) -> Any:
    is_unknown = host.is_buffer(type(value)) and kernel_of(value)
    return list(items(value)) if is_unknown else host.unpacked(value, nesting)


class Indexed(host.Indexed):
    """Carries the values that a subscript moves. An unknown index still leaves a gap."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        return carried(super().__getitem__, host.read_all(plain(index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        assign = partial(super().__setitem__, host.read_all(plain(index)))
        _, kernel = looked_at(lambda: assign(plain(value)))
        marked(self.whole, kernel)


def _operate(operation: Callable[..., Any], *operands: Any) -> Any:
    def read_and_apply(*values: Any) -> Any:
        with np.errstate(all="ignore"):
            return operation(*host.read_all(values))

    others = [type(value).__module__ for value in operands if not is_data(value)]
    is_format = operation is operator.mod and isinstance(operands[0], str)
    compares_containers = isinstance(operands[0], list | tuple | dict) and operation in _COMPARISONS
    if is_format or compares_containers or not others:
        return carried(read_and_apply, *operands)
    if others[0].startswith(TRACER) or is_own_module(sys.modules.get(others[0])):
        return NotImplemented  # The other operand's own method is followed.
    return read_and_apply(*plain(operands))


def _add_operator(name: str, operation: Callable[..., Any], has_reflection: bool) -> None:
    setattr(Unknown, f"__{name}__", lambda *operands: _operate(operation, *operands))
    if has_reflection:
        setattr(Unknown, f"__r{name}__", lambda self, other: _operate(operation, other, self))


def _add_look(name: str, function: Callable[..., Any]) -> None:
    setattr(Unknown, f"__{name}__", lambda *args: function(*plain(args)))


for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    _add_operator(_name, getattr(operator, f"__{_name}__"), has_reflection=True)
for _operation in (*_COMPARISONS, operator.neg, operator.pos, abs, operator.invert):
    _add_operator(_operation.__name__, _operation, has_reflection=False)
for _function in _LOOKS:
    _add_look(_function.__name__, _function)
