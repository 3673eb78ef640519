"""The child's end of the pipes to its parent. `process.py` has the parent's end.

This file imports nothing of lablib, so that it can also run as a script that starts quickly. The
script is sent the module search path, and then the function that serves all further requests.
"""

import _thread
import contextlib
import os
import pickle
import queue
import signal
import sys
from typing import IO

Requests = queue.SimpleQueue[bytes]


def connect() -> tuple[Requests, IO[bytes]]:
    """Gives the parent's requests and the pipe for replies, and ends this process with its parent.

    The standard input and output are replaced, so that `input` and `print` cannot reach the pipes.
    """
    from_parent, to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests = Requests()
    _thread.start_new_thread(_receive, (from_parent, requests))  # `threading` does not list it.
    return requests, to_parent


def _receive(from_parent: IO[bytes], requests: Requests) -> None:
    """Passes requests on. Once the parent has gone, it ends this process and all of its group."""
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(from_parent))
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def main() -> None:
    requests, replies = connect()
    sys.path[:] = pickle.loads(requests.get())
    serve = pickle.loads(requests.get())
    serve(requests, replies)


if __name__ == "__main__":
    main()
