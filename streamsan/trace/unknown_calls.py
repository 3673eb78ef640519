"""What a function that is not the user's own does with unknown values.

The functions that are listed here carry them to a result, show them, or test them. For any other,
they may decide a size or a branch, so they leave a gap.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamsan.program.model import Site
from streamsan.trace import host, unknowns
from streamsan.trace.effects import identify
from streamsan.trace.log import collected
from streamsan.trace.unknowns import carried, marked, plain

_OF_ANY_ARGUMENT = {
    "builtins": """abs all any ascii bin bool complex divmod float format format_map hex int join
        pow repr round str sum""",
    "json": "dumps",
    "numpy": "allclose array_equal clip corrcoef dot inner isclose outer vdot",
    "pprint": "pformat",
    "statistics": "fmean mean median pstdev stdev variance",
}
_OF_THE_FIRST_ARGUMENT = """accumulate all amax amin any argmax argmin argsort around array
    array2string array_repr array_str asanyarray asarray ascontiguousarray asfortranarray astype
    average column_stack concatenate conj copy count_nonzero cumprod cumsum diff fft fft2 flatten
    hstack ifft ifft2 item max mean median min nanmax nanmean nanmin nanstd nansum norm percentile
    prod ptp quantile ravel reduce reshape rfft roll round stack std sum tolist trace var vstack"""
"""Those of NumPy. Their other arguments, such as an axis, can change the result's shape."""
_SHOW = {
    "builtins": "print",
    "IPython": "display",
    "logging": "critical debug error exception info log warning",
    "pprint": "pp pprint",
    "tqdm": "set_description set_postfix set_postfix_str write",
    "warnings": "warn",
}


def call(make: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Has `make` call a listed function with these arguments. For any other, NotImplemented."""
    module, name = identify(function)
    package, owner = module.partition(".")[0].lstrip("_"), getattr(function, "__self__", None)
    if name.startswith("assert") and package in ("numpy", "unittest"):
        return tested(make, *args, **kwargs)
    if package in ("matplotlib", "mpl_toolkits"):
        return _plotted(make, *args, **kwargs)
    if name in _SHOW.get(package, "").split() or (name == "write" and owner is sys.stdout):
        return shown(make, *args, **kwargs) if _is_output(kwargs.get("file")) else NotImplemented
    if package == "builtins" and name in ("min", "max", "sorted") and "key" not in kwargs:
        chosen, kernel = unknowns.looked_at(lambda: make(*plain(args), **plain(kwargs)))
        if host.buffers_in(chosen):  # Which array it is matters to more than its values.
            host.log.look_at(kernel)
        return marked(chosen, kernel)
    if name in ("all", "any") and any(isinstance(value, Iterator) for value in args):
        return NotImplemented  # The values decide how far it runs.
    is_scalar_type = isinstance(function, type) and issubclass(function, np.number | np.bool_)
    is_elementwise = is_scalar_type or type(function) is np.ufunc
    is_elementwise |= function is np.where and len(args) == 3
    if is_elementwise or package == "math" or name in _OF_ANY_ARGUMENT.get(package, "").split():
        return carried(make, *args, **kwargs)
    if package == "numpy" and (name in _OF_THE_FIRST_ARGUMENT.split() or function is np.sort):
        first = 0 if isinstance(owner, np.ndarray) else 1
        unknowns.replaced((args[first:], kwargs), _look_at)
        return carried(make, *args, **kwargs)
    return NotImplemented


def _look_at(value: Any) -> Any:
    host.log.look_at(unknowns.kernel_of(value))
    return value


def _is_output(file: object) -> bool:
    return file is None or file is sys.stdout or file is sys.stderr


def shown(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that only shows values to the user."""
    return collected([], lambda: function(*plain(args), **plain(kwargs)))


def tested(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function like `assert_allclose`. A test of unknown values is taken to pass."""
    kernels: list[Site] = []
    if any(map(callable, (*args, *kwargs.values()))):
        return function(*plain(args), **plain(kwargs))
    try:
        result = collected(kernels, lambda: function(*plain(args), **plain(kwargs)))
    except AssertionError:
        if not kernels:
            raise
        result = None
    if kernels:
        host.log.assume_no_failure(kernels[0])
    return marked(result, kernels[0] if kernels else None, leaves_objects=True)


def _plotted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Matplotlib gets copies. From then on, any number that it gives may come from them."""
    (args, kwargs), kernel = unknowns.looked_at(unknowns.replaced, (args, kwargs), _detached)
    host.log.plotted = host.log.plotted or kernel
    return marked(function(*args, **kwargs), host.log.plotted, leaves_objects=True)


def _detached(value: Any) -> Any:
    is_unknown_array = type(value) is np.ndarray and unknowns.kernel_of(value)
    return host.read(value).copy() if is_unknown_array else plain(value)
