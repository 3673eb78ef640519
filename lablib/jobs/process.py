"""Starts a child process, exchanges pickles with it, and ends it with all that it has started."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any


class Child:
    """A process that leads a group of its own. It must call `child.connect` to be heard."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        load: Callable[[IO[bytes]], Any] = pickle.load,
        stderr: int | None = subprocess.DEVNULL,
    ) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=environment,
            start_new_session=True,  # An interrupt goes to the parent, which then ends the child.
        )
        assert self.process.stdin and self.process.stdout
        self._to_child, self._from_child = self.process.stdin, self.process.stdout
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, args=(load,), daemon=True)
        try:
            self._listener.start()
        except RuntimeError:
            self.kill()
            raise

    def _listen(self, load: Callable[[IO[bytes]], Any]) -> None:
        with self._from_child, contextlib.suppress(Exception):  # A damaged pickle raises anything.
            while True:
                self._replies.put(load(self._from_child))

    def send(self, pickled: bytes) -> None:
        """Sends a request. It is pickled again, so that one that cannot be loaded is no hang."""
        with contextlib.suppress(OSError):  # If the child has died, `receive` says so.
            self._to_child.write(pickle.dumps(pickled))
            self._to_child.flush()

    def receive(self, seconds: float) -> Any:
        """The next reply, or None if none comes in time. Raises `EOFError` if none ever will."""
        # The pipe alone does not tell: a forked process keeps it open after the child's death.
        has_ended = not self._listener.is_alive() or self.process.poll() is not None
        with contextlib.suppress(queue.Empty):
            return self._replies.get(timeout=seconds)
        if has_ended:
            raise EOFError
        return None

    def kill(self) -> None:
        if hasattr(os, "killpg"):  # Windows has no groups of processes.
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self._to_child.close()


def start_server(
    module: str, environment: Mapping[str, str], stderr: int | None = subprocess.DEVNULL
) -> Child:
    """Runs a module's function `serve` in a Python that imports from where this one does."""
    if not sys.executable:
        raise FileNotFoundError("Python does not know its own executable")
    command = [sys.executable, "-P", "-c", f"from {module} import serve; serve()"]
    search_path = os.pathsep.join(path or "." for path in sys.path)
    return Child(command, {**environment, "PYTHONPATH": search_path}, stderr=stderr)
