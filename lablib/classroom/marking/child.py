"""The process in which a learner's function is tried. It runs as a script, to start quickly.

It reads pickles from its input: the module search path, the function, and then arguments. It
answers the function and each set of arguments with a pickled (value, failure, printed text).
"""

import _thread
import contextlib
import io
import os
import pickle
import reprlib
import signal
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Any

MAX_PRINTED = 2000
MAX_REPLY = 1 << 20


def attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
    """The function's value, or else what it did in place of returning one."""
    try:
        return function(*arguments), None
    except SystemExit:
        return None, "exits, where it should return its answer"
    except RecursionError:
        return None, "calls itself without end"
    except MemoryError:
        return None, "takes too much memory"
    except EOFError:
        return None, "asks for input, where it should use its arguments"
    except BaseException as error:  # The learner's own function may raise anything.
        message = textwrap.shorten(str(error)[:1000], 200, placeholder=" …")
        return None, f"raises {type(error).__name__}: {message}".rstrip(":. ")


def describe(value: Any) -> str:
    """A short repr, even of an integer too long for Python to write out."""
    try:
        return reprlib.repr(value)
    except ValueError:
        return "a huge number"


def _reply(value: Any, failure: str | None, printed: str) -> bytes:
    with contextlib.suppress(Exception):
        if len(reply := pickle.dumps((value, failure, printed))) < MAX_REPLY:
            return reply
    return pickle.dumps((None, f"gives {describe(value)}", printed))


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end this process, which leads a group of its own."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def serve() -> None:
    if sys.platform != "win32":
        _thread.start_new_thread(_end_with, (os.getppid(),))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    sys.path[:] = pickle.load(requests)
    function = pickle.load(requests)
    reply = _reply(None, None, "")
    while True:
        replies.write(reply)
        replies.flush()
        arguments = pickle.load(requests)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            value, failure = attempt(function, arguments)
        reply = _reply(value, failure, printed.getvalue()[:MAX_PRINTED])


if __name__ == "__main__":
    serve()
