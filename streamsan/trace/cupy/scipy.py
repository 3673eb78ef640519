"""`cupyx.scipy`'s functions on dense arrays. The user's SciPy computes, and each call is a kernel.

That kernel reads every array that it is given, may take workspace, and is not taken to wait.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from streamsan.trace.cupy import arrays, names, plans, state
from streamsan.trace.cupy.arrays import compute, ndarray
from streamsan.trace.cupy.skipping import first_result, leaves, skip, unfollowed
from streamsan.trace.cupy.state import named
from streamsan.trace.memory import Use

_WRITE_TO_INPUTS = ("firwin2",)
_NO_SCIPY = "{name} is followed only if SciPy is installed. To install it, run: pip install scipy"


class _NotComputed(Exception):
    """SciPy cannot stand for CuPy in this call, for the reason given."""


def find(name: str) -> Any:
    """The stand-in for a name in one of these modules."""
    module, _, short = name.rpartition(".")
    try:
        function = getattr(import_module(module.removeprefix("cupyx.")), short, None)
    except ImportError:
        return lambda *args, **kwargs: skip(name, args, kwargs, _NO_SCIPY.format(name=name))
    if not callable(function) or isinstance(function, type) or short in _WRITE_TO_INPUTS:
        return unfollowed(name)
    if short == "next_fast_len":
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        if (skipped := first_result(args, kwargs)) is not None:
            return skipped(*args, **kwargs)
        try:
            return _Call(name, function, args, dict(kwargs)).launch()
        except _NotComputed as why:
            return skip(name, args, kwargs, f"This call of {name} is not followed: {why}.")

    return named(name, call)


class _Call:
    def __init__(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> None:
        self.name, self.function, self.args, self.kwargs = name, function, args, kwargs
        _, _, self.part, *_, self.short = name.split(".")
        self.plan = kwargs.pop("plan", None)
        self.given = dict(zip(_positional(function), args, strict=False)) | kwargs

    def launch(self) -> Any:
        self._check_arguments()
        given, run = self.given, partial(_by_scipy, self.function)
        outputs = [given[key] for key in ("out", "output") if isinstance(given.get(key), ndarray)]
        if self.name == "cupyx.scipy.ndimage.label":
            return _label(run, self.args, self.kwargs, outputs)
        spoiled = self._overwritten()
        if spoiled and self._is_in_place():
            outputs, spoiled, run = spoiled, [], partial(_into_first, run)
        elif spoiled:
            state.now.log.not_followed(f"{self.name} may give back the array that it overwrites.")
        return compute(
            partial(self._checked, run),
            self.args,
            self.kwargs,
            outputs,
            kept=lambda count: [array._use for array in spoiled] + self._work_areas(),
            opaque=plans.has_callbacks() and self._may_transform(),
        )

    def _check_arguments(self) -> None:
        has_many_outputs = getattr(self.function, "nout", 1) > 1 and "out" in self.given
        if has_many_outputs or self.given.keys() & {"distances", "indices"}:
            raise _NotComputed("it is given arrays for several results")
        for value in leaves((self.args, self.kwargs)):
            if callable(value) and not isinstance(value, type):
                raise _NotComputed("it is given a function or a kernel")
            if isinstance(value, np.ndarray) and value.ndim:
                reason = f"{self.name} is given a NumPy array, which CuPy may refuse."
                state.now.log.not_followed(reason)
        if self.part in ("linalg", "signal"):
            arrays.refuse_library_in_capture()

    def _checked(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Refuses a result that CuPy may keep on the host, or that may be one of the inputs."""
        result = run(*args, **kwargs)
        has_numbers = self.part in ("special", "stats") or self.short in names.MEASUREMENTS
        on_device = (np.ndarray, np.generic) if has_numbers else np.ndarray
        parts = result if type(result) is tuple else [result]
        if result is not None and not all(isinstance(part, on_device) for part in parts):
            raise _NotComputed("its result is not made of arrays")
        if self.part == "signal" and len(parts) > 1:  # As `freqz` gives back its frequencies.
            inputs = [value for value in leaves((args, kwargs)) if isinstance(value, np.ndarray)]
            if any(np.array_equal(part, value) for part in parts for value in inputs):
                raise _NotComputed("it may give back an array that it was given")
        return result

    def _overwritten(self) -> list[ndarray]:
        """`overwrite_b=True` lets a function write to its argument `b`."""
        given = self.given.items()
        allowed = [value for key, value in given if self.given.get(f"overwrite_{key}")]
        return [value for value in allowed if isinstance(value, ndarray)]

    def _is_in_place(self) -> bool:
        """Whether this is a complex transform that CuPy is sure to do in its input."""
        if self.short not in ("fft", "ifft") or not self.args or self.given.get("n") is not None:
            return False
        x = self.args[0]
        is_last_axis = self.given.get("axis", -1) in (-1, x.ndim - 1)
        return is_last_axis and x.dtype.kind == "c" and x.base is None and x.flags.c_contiguous

    def _may_transform(self) -> bool:
        is_direct = self.short in names.WITHOUT_FFT or self.given.get("method") == "direct"
        return self.part in ("fft", "fftpack", "signal") and not is_direct

    def _work_areas(self) -> list[Use]:
        if not self._may_transform():
            return []
        if self.plan is not None:
            return self.plan.uses()  # type: ignore[no-any-return]
        if self.part == "fft" and self.short in names.FFT.split():
            return plans.work_areas(self.short, self.args, self.kwargs)
        return plans.any_work_area()


def _positional(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, np.ufunc):
        return [f"x{place}" for place in range(function.nin)] + ["out"]
    with suppress(ValueError, TypeError):
        return list(inspect.signature(function).parameters)
    return []


def _by_scipy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*_writable(args), **{k: _writable(v) for k, v in kwargs.items()})
    except MemoryError:
        raise
    except Exception as error:
        raise _NotComputed(f"SciPy raises {error!r}") from None


def _writable(value: Any) -> Any:
    """Copies the inputs, since SciPy's compiled code refuses some that are read-only."""
    if type(value) in (list, tuple):
        return type(value)(map(_writable, value))
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


def _into_first(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    args[0][...] = run(*args, **kwargs)


def _label(run: Callable[..., Any], args: Any, kwargs: Any, outputs: list[ndarray]) -> Any:
    """CuPy waits for the number of labels, and gives it as an int."""
    counts = []

    def label(*args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        labels, count = result if isinstance(result, tuple) else (None, result)
        counts.append(int(count))
        return labels

    labels = compute(label, args, kwargs, outputs, waits=True)
    return counts[0] if outputs else (labels, counts[0])


def _as_backend(method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """What `scipy.fft` calls after `set_backend(cupyx.scipy.fft)`."""
    if not any(isinstance(value, ndarray) for value in leaves((args, kwargs))):
        return NotImplemented
    return find(f"cupyx.scipy.fft.{method.__name__}")(*args, **kwargs)


_PARTS = "linalg ndimage signal signal.windows special stats"
MODULES: dict[str, dict[str, Any]] = {
    **{f"cupyx.scipy.{part}": {} for part in _PARTS.split()},
    "cupyx.scipy.fftpack": {"get_fft_plan": plans.get_fft_plan},
    "cupyx.scipy.fft": {
        "get_fft_plan": plans.get_fft_plan,
        "__ua_domain__": "numpy.scipy.fft",
        "__ua_function__": _as_backend,
    },
}
"""The modules whose other names `find` gives."""
