"""Tries a learner's function in a child process, and says how it failed.

`serve` is sent to that process by value, so this file must import nothing of lablib.
"""

import contextlib
import io
import pickle
import queue
import reprlib
import textwrap
from collections.abc import Callable
from typing import IO, Any, Literal, NamedTuple

MAX_PRINTED = 2000
MAX_REPLY = 1 << 20


class Failure(NamedTuple):
    """`text` completes "Your function ...". `error` names the exception of one that `raises`."""

    kind: Literal["raises", "exits", "recursion", "input", "memory", "time", "bad value"]
    text: str
    error: str = ""

    def __str__(self) -> str:
        return self.text


ENDLESS = Failure("time", "does not return. Look for a loop that never ends with these values")
TOO_MUCH_MEMORY = Failure("memory", "takes too much memory")


def attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Failure | None]:
    """The function's value, or else what it did in place of returning one."""
    try:
        return function(*arguments), None
    except SystemExit:
        return None, Failure("exits", "exits, where it should return its answer")
    except RecursionError:
        return None, Failure("recursion", "calls itself without end")
    except MemoryError:
        return None, TOO_MUCH_MEMORY
    except EOFError:
        return None, Failure("input", "asks for input, where it should use its arguments")
    except BaseException as error:  # The learner's own function may raise anything.
        name = type(error).__name__
        message = textwrap.shorten(str(error)[:1000], 200, placeholder=" …")
        return None, Failure("raises", f"raises {name}: {message}".rstrip(":. "), name)


def describe(value: Any) -> str:
    """A short repr, even of an integer too long for Python to write out."""
    try:
        return reprlib.repr(value)
    except ValueError:
        return "a huge number"


def _reply(value: Any, failure: Failure | None, printed: str) -> bytes:
    """Pickles an outcome. The failure goes as a tuple, as a sandbox may send only plain data."""
    with contextlib.suppress(Exception):
        reply = pickle.dumps((value, failure and tuple(failure), printed))
        if len(reply) < MAX_REPLY:
            return reply
    failure = Failure("bad value", f"gives {describe(value)}")
    return pickle.dumps((None, tuple(failure), printed))


def serve(requests: queue.SimpleQueue[bytes], replies: IO[bytes]) -> None:
    """Replies once it has loaded the function, and then to each set of arguments."""
    function = pickle.loads(requests.get())
    reply = _reply(None, None, "")
    while True:
        replies.write(reply)
        replies.flush()
        arguments = pickle.loads(requests.get())
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            value, failure = attempt(function, arguments)
        reply = _reply(value, failure, printed.getvalue()[:MAX_PRINTED])
