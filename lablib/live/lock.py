"""Live measurements on one GPU take turns, across users, through a lock on a file.

The operating system frees the lock when its holder dies. The file stays, and is never written.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lablib import settings
from lablib.errors import LabError
from lablib.progress_bar import Notice

WAITING = Notice("Waiting for the GPU: another measurement has its turn.")
_POLL_S = 0.02
_REFUSALS = 25


def lock_path(gpu_id: str) -> Path:
    """Not under TMPDIR, which often differs from user to user."""
    shared = os.environ.get("PUBLIC", ".") if sys.platform == "win32" else "/tmp"
    return (settings.path_in("LABLIB_LOCK_DIR") or Path(shared)) / f"lablib-{gpu_id}.lock"


@contextmanager
def turn(gpu_id: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold the GPU's lock, calling `say` for as long as it has to wait."""
    path, refusals = lock_path(gpu_id), 0
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(_lock_at_once(path))
                break
            except (BlockingIOError, TimeoutError):
                say(WAITING)
            except OSError as error:
                # Another user's new file is closed to us until its maker has undone their umask.
                refusals += 1
                if not isinstance(error, PermissionError) or refusals > _REFUSALS:
                    raise LabError(
                        f"The GPU's lock file {path} cannot be used: {error.strerror}.",
                        "Set LABLIB_LOCK_DIR to a folder that every learner can write to.",
                    ) from None
            time.sleep(_POLL_S)
        yield


@contextmanager
def _lock_at_once(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path, timeout=0):
            yield
    else:
        # Not filelock: some of its versions refuse another user's file in a folder like /tmp.
        import fcntl

        # Made apart from opening, since fs.protected_regular forbids O_CREAT on another's file.
        with suppress(FileExistsError), path.open("xb") as new:
            os.fchmod(new.fileno(), 0o666)
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)
