"""Live measurements on one GPU take turns, across users, through a lock on a file.

The operating system frees the lock when its holder dies.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lablib.errors import LabError

WAITING = "Waiting for the GPU: another measurement has its turn."


def lock_path(gpu_id: str) -> Path:
    """Not under TMPDIR, which often differs from user to user."""
    shared = os.environ.get("PUBLIC", ".") if sys.platform == "win32" else "/tmp"
    return Path(os.environ.get("LABLIB_LOCK_DIR") or shared) / f"lablib-{gpu_id}.lock"


@contextmanager
def turn(gpu_id: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold the GPU's lock, calling `say` for as long as it has to wait."""
    lock = FileLock(lock_path(gpu_id), mode=0o666)
    refusals = 0
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2, poll_interval=0.02)
        except Timeout:
            say(WAITING)
        except OSError as error:
            # Another user's new file is closed to us until its maker has undone their umask.
            if isinstance(error, PermissionError) and (refusals := refusals + 1) < 10:
                time.sleep(0.05)
                continue
            raise LabError(
                f"The GPU's lock file {lock.lock_file} cannot be used: {error.strerror}.",
                "Set LABLIB_LOCK_DIR to a folder that every learner can write to.",
            ) from None
    try:
        yield
    finally:
        lock.release()
