"""A progress bar for a notebook, a widget or a terminal."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Sink = Callable[[str, float | None], None]
"""Takes a label and the fraction done, if known. An empty label takes the bar away."""

_PATIENCE_S = 0.5
_sink: ContextVar[Sink | None] = ContextVar("sink", default=None)


class Notice(str):
    """A label that is also written to a log, where no bar is drawn."""


def bar_html(label: str, fraction: float | None) -> str:
    value = "" if fraction is None else f' value="{fraction:.2f}"'
    return f"<progress{value}></progress> {html.escape(label)}" if label else ""


@contextmanager
def shown_by(sink: Sink) -> Iterator[None]:
    """Send progress to `sink`, such as a widget, for the length of the block."""
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)


@contextmanager
def progress_bar() -> Iterator[Sink]:
    """A bar that appears only when the work is slow, and is gone afterwards."""
    sink = _sink.get() or _notebook_sink() or _terminal_sink
    start = time.monotonic()
    shown: tuple[str, float | None] = "", None

    def update(label: str, fraction: float | None) -> None:
        nonlocal shown
        if time.monotonic() - start > _PATIENCE_S and (label, fraction) != shown:
            shown = label, fraction
            sink(label, fraction)

    try:
        yield update
    finally:
        update("", None)


def _notebook_sink() -> Sink | None:
    ipython: Any = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    handle = None

    def show(label: str, fraction: float | None) -> None:
        nonlocal handle
        bundle = {"text/html": bar_html(label, fraction)}
        if handle is None:
            handle = ipython.display.display(bundle, raw=True, display_id=True)
        else:
            handle.update(bundle, raw=True)

    return show


def _terminal_sink(label: str, fraction: float | None) -> None:
    if sys.stderr.isatty():
        bar = "" if fraction is None else f"[{'#' * round(20 * fraction):<20}] "
        print(f"\r\x1b[K{bar}{label}", end="", file=sys.stderr, flush=True)
    elif isinstance(label, Notice):
        print(label, file=sys.stderr, flush=True)
