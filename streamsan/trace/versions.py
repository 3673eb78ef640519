"""What is known of the installed PyTorch's version, and what happens if it breaks a hook.

This imports no PyTorch, since it must work when `streamsan.trace.torch` does not.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, partialmethod, wraps
from types import FunctionType
from typing import Any

from streamsan.torch_versions import GET_WORKING_TORCH, MEASURED_TORCH, NEWEST_TORCH
from streamsan.trace import host
from streamsan.trace.gaps import WrongTorch
from streamsan.wording import brief

_assumed: list[bool] = []


def installed() -> tuple[int, int]:
    major, minor = sys.modules["torch"].__version__.split(".")[:2]
    return int(major), int(minor)


def is_measured() -> bool:
    """Whether this version's calls were recorded on a GPU."""
    return _assumed[-1] if _assumed else installed() == MEASURED_TORCH


@contextmanager
def assuming(*, measured: bool) -> Iterator[None]:
    """Traces count every wait that was measured, or only the forced ones, on any version."""
    _assumed.append(measured)
    try:
        yield
    finally:
        _assumed.pop()


def is_untried() -> bool:
    return installed() > NEWEST_TORCH


def broken_hook(error: Exception) -> str:
    version = sys.modules["torch"].__version__
    return f"PyTorch {version} breaks a hook of the tracer ({brief(error)}). {GET_WORKING_TORCH}"


def note_failure(error: Exception) -> None:
    """Leaves a gap if the version is untried, since the error may then be the tracer's own."""
    if is_untried():
        host.log.not_followed(
            f"PyTorch {sys.modules['torch'].__version__} is newer than the tracer, and may have "
            f"broken one of its hooks ({brief(error)}). {GET_WORKING_TORCH}",
            WrongTorch,
        )


def guarded(hook: Any) -> Any:
    """On an untried version, a function that notes its failures. Any other value is kept."""
    if not is_untried():
        return hook
    if isinstance(hook, partialmethod):
        return partialmethod(guarded(hook.func), *hook.args, **hook.keywords)
    return _noting_failures(hook) if isinstance(hook, FunctionType | partial) else hook


def _noting_failures(hook: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(hook)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return hook(*args, **kwargs)
        except Exception as error:
            note_failure(error)
            raise

    return call
