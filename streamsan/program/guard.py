"""Sees what a run of the user's code does outside its process, and can stop it just before.

Python raises an audit event before each such effect. The events that are known to be harmless are
listed here, and any other is an effect. A temporary file that the run makes and removes is none.
"""

from __future__ import annotations

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, Self

from streamsan.program.packages import is_own

_FREQUENT = frozenset({"object.__getattr__", "builtins.id", "sys._getframe"})
_HARMLESS = """_thread. array. builtins.breakpoint builtins.input/result code. compile cpython.
    ctypes.addressof ctypes.cdata ctypes.create_ ctypes.get_ ctypes.memoryview_at ctypes.PyObj_
    ctypes.set_ ctypes.string_at ctypes.wstring_at exec fcntl.fcntl fcntl.ioctl function. gc. glob.
    import marshal. mmap. object. os.add_dll_directory os.chdir os.fwalk os.getxattr os.list
    os.putenv os.scandir os.unsetenv os.walk pathlib. pickle. resource. shutil.copy shutil.move
    socket.__new__ socket.gethostname sqlite3.connect/handle sys. time."""
"""The beginnings of the events' names. A copy or a move by shutil raises further events."""
_ON_PATHS = {
    **dict.fromkeys(("open", "os.truncate", "os.chmod", "os.utime"), "writes"),
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), "removes"),
    **dict.fromkeys(("os.mkdir", "os.symlink"), "makes"),
    "os.rename": "renames",
}
STARTS_A_PROCESS = "starts a process"
_IN_WORDS = {
    "builtins": "reads its input",
    "ctypes": "calls a C library",
    "socket": "uses the network",
    "sqlite3": "opens a database",
    **dict.fromkeys(("subprocess", "os.fork", "os.forkpty", "os.system"), STARTS_A_PROCESS),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_DEVICES = (os.devnull, "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom", "/dev/random")

_guards: list[Guard] = []


class Effect(NamedTuple):
    """One thing that a run does outside its process.

    `does` completes "the code ...". `path` is the file that is changed, if it is a file.
    """

    does: str
    path: Path | None = None
    destroys: bool = False
    """Whether what the file holds now is lost."""


class Guard:
    """Watches the current thread, and the threads that start, while its `with` block runs.

    `before` is called before each effect, and prevents it by raising. `on_event` is given every
    audit event of the run but the most frequent.
    """

    def __init__(self, before: Callable[[Effect], object] | None = None) -> None:
        self.before = before
        self.on_event: Callable[[str, tuple[Any, ...]], None] | None = None
        self.effects: dict[Effect, None] = {}
        self.discards_temporaries = before is not None
        self._temporaries: list[Path] = []
        self._excused: set[int] = set()

    def __enter__(self) -> Self:
        _listen()
        self._others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        self._left_running: set[threading.Thread] | None = None
        _guards[:] = [*filter(Guard._is_needed, _guards), self]
        return self

    def __exit__(self, *error: object) -> None:
        """Deal with temporary files. A thread that the run leaves running stays watched."""
        threads = {thread for thread in threading.enumerate() if thread.ident not in self._others}
        self._left_running = threads - {threading.current_thread()}
        _guards[:] = filter(Guard._is_needed, _guards)
        for path in filter(Path.exists, self._temporaries):
            if self.effects or not self.discards_temporaries:
                self.effects[Effect(f"leaves {path.name} behind", path)] = None
            elif path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()

    @property
    def first_effect(self) -> str:
        return next((effect.does for effect in self.effects), "")

    def note(self, effect: Effect) -> None:
        if self.before:
            self.before(effect)
        self.effects[effect] = None

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """Ignore what the current thread does meanwhile, as it is not the run's doing."""
        self._excused.add(threading.get_ident())
        try:
            yield
        finally:
            self._excused.discard(threading.get_ident())

    def _is_needed(self) -> bool:
        return self._left_running is None or any(t.is_alive() for t in self._left_running)

    def _handle(self, event: str, args: tuple[Any, ...], caller: FrameType) -> None:
        if threading.get_ident() in self._excused:
            return
        if self._left_running is not None:
            if all(thread.ident != threading.get_ident() for thread in self._left_running):
                return
        elif threading.get_ident() in self._others:
            return
        if self.on_event:
            self.on_event(event, args)
        if event.startswith("tempfile."):
            self._temporaries.append(_resolved(args[0]))
        elif not _is_harmless(event):
            effect = self._effect(event, args, caller.f_globals.get("__name__"))
            if effect and not _is_importing(caller):
                self.note(effect)

    def _effect(self, event: str, args: tuple[Any, ...], module: object) -> Effect | None:
        """The effect that an event announces, if any. `module` is the one that raised it."""
        if event == "sqlite3.connect" and args[0] == ":memory:":
            return None
        if event not in _ON_PATHS:
            module_name = event.partition(".")[0]
            return Effect(_IN_WORDS.get(event) or _IN_WORDS.get(module_name, f"calls {event}"))
        is_inside_rmtree = module == "shutil" and event in ("os.remove", "os.rmdir")
        if module == "tempfile" or isinstance(args[0], int) or (is_inside_rmtree and args[1] != -1):
            return None  # A descriptor was judged when it was opened, and so was the tree.
        if event == "open" and args[0] in _DEVICES:
            return None
        if event == "open" and not args[2] & _WRITING:
            return Effect(f"reads the pipe {args[0]}") if _is_pipe(args[0]) else None
        only_changes_metadata = event in ("os.chmod", "os.utime")
        keeps_contents = only_changes_metadata or (event == "open" and not args[2] & os.O_TRUNC)
        names = (args[1], args[0]) if event in ("os.rename", "os.symlink") else (args[0],)
        for path in map(_resolved, names):
            is_temporary = any(map(path.is_relative_to, self._temporaries))
            if not is_temporary and not (event == "os.mkdir" and path.is_dir()):
                destroys = path.exists() and not keeps_contents
                return Effect(f"{_ON_PATHS[event]} {path.name}", path, destroys)
        return None


@cache
def _listen() -> None:
    """Install the audit hook. Python cannot take one away again, so it serves all runs."""
    sys.addaudithook(_hook)


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event not in _FREQUENT and _guards:
        for guard in _guards[::-1]:
            guard._handle(event, args, sys._getframe().f_back or sys._getframe())


@cache
def _is_harmless(event: str) -> bool:
    return event.startswith(tuple(_HARMLESS.split()))


def _is_importing(frame: FrameType | None) -> bool:
    """Whether an installed package is being imported. What it does then happens only once."""
    while frame and not is_own(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _is_pipe(name: Any) -> bool:
    return os.path.exists(name) and Path(os.fsdecode(name)).is_fifo()  # noqa: PTH110


def _resolved(name: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(name)))
