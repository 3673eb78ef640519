"""Holds Ctrl-C back while a run is being set up or undone, which must not stop half way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from streamsan.program.packages import is_own

_UNBROKEN = {
    f"streamsan.trace.{name}"
    for name in (
        *("instrumenting", "imports", "main", "one_run", "run"),
        *("session", "torch_patches", "undo", "user_code"),
    )
}
"""The modules that set a run up and undo it."""
_is_held = False


@contextmanager
def held_back() -> Iterator[None]:
    """The user's code is interrupted at once. Ours is at the user's next loop, or at the end."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        deliver()


def deliver() -> None:
    global _is_held
    if _is_held and threading.current_thread() is threading.main_thread():
        _is_held = False
        raise KeyboardInterrupt


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    global _is_held
    _is_held = True
    while frame and frame.f_globals.get("__name__") not in _UNBROKEN:
        if frame.f_code.co_name in ("__del__", "drop"):  # Python would swallow the exception.
            return
        if is_own(frame.f_code.co_filename) or frame.f_code.co_name == "finishing":
            deliver()
        frame = frame.f_back
