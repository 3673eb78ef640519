"""What a run needs to be a whole program: a main module, its arguments and its exit handlers."""

import atexit
import builtins
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from streamsan.trace import hooks, host, suites, threads
from streamsan.trace.gaps import NotFollowed
from streamsan.trace.session import Session


@contextmanager
def as_main(session: Session, folder: Path, argv: list[str]) -> Iterator[ModuleType]:
    """Gives a new `__main__`, whose imports look in `folder` first. An exit with 0 is no error."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    session.set(sys.modules, "__main__", main)
    session.set(sys, "argv", argv)
    session.callback(os.chdir, Path.cwd())
    sys.path.insert(0, str(folder))
    session.globals_to_drop, host.log.is_whole_process = vars(main), True
    suites.install(session)
    try:
        with _exit_handlers(session):
            yield main
    except SystemExit as end:
        if end.code not in (None, 0):
            raise


@contextmanager
def _exit_handlers(session: Session) -> Iterator[None]:
    """A script's own exit handlers are a part of its run, and so end with it if it is stopped."""
    handlers: list[tuple[Any, Any, Any]] = []
    plain_register, plain_unregister = atexit.register, atexit.unregister

    def register(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not hooks.is_rewritten(sys._getframe(1).f_code):
            return plain_register(function, *args, **kwargs)
        handlers.append((function, args, kwargs))
        return function

    def unregister(function: Any) -> None:
        handlers[:] = [handler for handler in handlers if handler[0] != function]
        plain_unregister(function)

    session.set(atexit, "register", register)
    session.set(atexit, "unregister", unregister)
    try:
        with threads.finishing():
            yield
    except (NotFollowed, KeyboardInterrupt):
        handlers.clear()
        raise
    finally:
        with ExitStack() as stack:
            for function, args, kwargs in handlers:
                stack.callback(hooks.watching(function), *args, **kwargs)
