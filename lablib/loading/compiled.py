"""Builds a small C library with the machine's compiler, and keeps it in the user's cache."""

import ctypes
import hashlib
import os
import platform
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from lablib import atomic, settings
from lablib.errors import Unavailable

_FLAGS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread"]


def c_library(source: str) -> ctypes.CDLL:
    """A cache that is damaged, open to others or cannot be written costs only a new build."""
    if sys.platform != "linux":
        raise Unavailable("The C readers are built only on Linux.", "Use Linux, or WSL.")
    with suppress(OSError, RuntimeError):
        cache = (settings.path_in("XDG_CACHE_HOME") or Path.home() / ".cache") / "lablib"
        cache.mkdir(0o700, parents=True, exist_ok=True)
        return _library_in(cache, source)
    try:
        with tempfile.TemporaryDirectory(prefix="lablib-") as folder:
            return _library_in(Path(folder), source)
    except OSError as error:
        raise Unavailable(
            f"A C library cannot be built and loaded here: {error}.",
            "Set XDG_CACHE_HOME to a folder that only you may write to, and run programs from.",
        ) from None


def _library_in(folder: Path, source: str) -> ctypes.CDLL:
    """Works through the open folder, so that nobody can swap it between the check and the load."""
    # A home folder may be shared by machines of several kinds.
    recipe = repr((source, _FLAGS, platform.machine(), platform.libc_ver()))
    name = f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _is_private(os.fstat(descriptor)):
            raise PermissionError(f"others can write to {folder}")
        library = Path(f"/proc/self/fd/{descriptor}", name)
        with suppress(OSError):
            return _open(library)
        _build(source, library, descriptor)
        return _open(library)
    finally:
        os.close(descriptor)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _seal(library: Path, content: bytes) -> bytes:
    """It covers the name too, so that a library built from other source does not pass."""
    return hashlib.sha256(library.name.encode() + content).digest()


def _open(library: Path) -> ctypes.CDLL:
    status = library.lstat()
    if not stat.S_ISREG(status.st_mode) or not _is_private(status):
        raise PermissionError(f"{library.name} is not a file that only you can write to")
    # Loading a library that was cut short would kill the process.
    content = library.read_bytes()
    if _seal(library, content[:-32]) != content[-32:]:
        raise OSError(f"{library.name} is damaged")
    return ctypes.CDLL(str(library))


def _build(source: str, library: Path, descriptor: int) -> None:
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise Unavailable("There is no C compiler on PATH.", "Install gcc or clang.")
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        draft = Path(folder, library.name)
        command = [compiler, *_FLAGS, "-o", str(draft), "-x", "c", "-"]
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, check=False, pass_fds=[descriptor]
        )
        if done.returncode:
            raise Unavailable(
                f"{compiler} failed: {done.stderr.decode(errors='replace').strip()[-300:]}",
                "Check that the C library's headers are installed.",
            )
        content = draft.read_bytes()
    if library.is_dir() and not library.is_symlink():
        shutil.rmtree(library)
    atomic.replace(library, content + _seal(library, content), 0o700)
