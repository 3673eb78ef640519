"""Builds a small C library with the machine's compiler, and keeps it in the user's cache."""

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from lablib.errors import Unavailable

_FLAGS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread"]


def c_library(source: str) -> ctypes.CDLL:
    """A cache that is damaged or cannot be written costs only a new build."""
    if sys.platform != "linux":
        raise Unavailable("The C readers are built only on Linux.", "Use Linux, or WSL.")
    # A home folder may be shared by machines of several kinds.
    recipe = repr((source, _FLAGS, platform.machine(), platform.libc_ver()))
    name = f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    with suppress(OSError, RuntimeError):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lablib")
        with suppress(OSError):
            return _open(cache / name)
        cache.mkdir(0o700, parents=True, exist_ok=True)
        return _open(_build(source, cache / name))
    try:
        with tempfile.TemporaryDirectory(prefix="lablib-") as folder:
            return _open(_build(source, Path(folder, name)))
    except OSError as error:
        raise Unavailable(
            f"A C library cannot be built and loaded here: {error}.",
            "Set XDG_CACHE_HOME to a folder that you may write to, and run programs from.",
        ) from None


def _open(library: Path) -> ctypes.CDLL:
    # Loading a library that was cut short would kill the process.
    content = library.read_bytes()
    if hashlib.sha256(content[:-32]).digest() != content[-32:]:
        raise OSError(f"{library} is damaged")
    return ctypes.CDLL(str(library.absolute()))


def _build(source: str, library: Path) -> Path:
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise Unavailable("There is no C compiler on PATH.", "Install gcc or clang.")
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        draft = Path(folder, library.name)
        command = [compiler, *_FLAGS, "-o", str(draft), "-x", "c", "-"]
        done = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
        if done.returncode:
            raise Unavailable(
                f"{compiler} failed: {done.stderr.decode(errors='replace').strip()[-300:]}",
                "Check that the C library's headers are installed.",
            )
        content = draft.read_bytes()
        draft.write_bytes(content + hashlib.sha256(content).digest())
        return draft.replace(library)
