"""Where in the user's code a call is made, and what the user calls the things that it uses."""

import inspect
import linecache
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CellType, CodeType, FrameType
from typing import Any

from streamsan.program.model import Site
from streamsan.program.names import expressions
from streamsan.program.packages import OURS, TRACER

_USER = "user"
identity = object.__hash__
"""Like `id`, but it raises no audit event, for which a run's guard would be called."""
_ASSIGNMENT = re.compile(r"([\w.]+(?:\[[^=\]]*\])?)\s*(?::[^=]+)?=[^=]|with .* as (\w+):")
_LINES_OF_A_STATEMENT = 3


class _Called(threading.local):
    api = ""
    """What the user has called, for a library whose functions have no frames of a stand-in."""
    site: Site | None = None
    """In a worker, its last line of the user's, or else the line that gave it its task."""
    inside: Site | None = None
    """The innermost line of an installed library through which the current call is made."""
    memo: Any = None
    """The line of the current operator. It is () until that is known, and None outside one."""


class Sites:
    """`libraries` maps the folder of each stand-in to the name that its functions go by.

    A name with a dot, such as `torch.cuda`, is put before the methods too.
    """

    def __init__(self, is_user: Callable[[str], bool], top: FrameType | None) -> None:
        self.libraries: dict[Path, str] = {}
        self.top, self.is_user, self.called = top, is_user, _Called()
        self._kind = cache(
            lambda file: _USER if is_user(file) else self.libraries.get(Path(file).parent)
        )
        self._ours: dict[object, str | None] = {}
        self._known: dict[tuple[int, ...], tuple[Site, str, list[CodeType]]] = {}
        self.last: tuple[Site, str, list[CodeType]] | None = None

    def here(self, wants_api: bool = True) -> tuple[Site, str]:
        """The user's current line, and the function of a stand-in that it has called.

        Outside the user's code, as when a function's variables are dropped, it is the last line.
        """
        called = self.called
        if memo := called.memo:
            return memo  # type: ignore[no-any-return]
        frame: FrameType | None = sys._getframe(1)
        kind_of, ours, top, inner = self._kind, self._ours, self.top, None
        key: tuple[int, ...] = ()
        called.inside = None
        while frame is not top and frame is not None:
            # `f_code` raises an audit event, which is slow, so known frames go by module.
            scope = frame.f_globals
            module = scope["__name__"] if "__name__" in scope else None  # noqa: SIM401
            if module in ours:
                kind = ours[module]
            else:
                code = frame.f_code
                kind = kind_of(code.co_filename)
                if kind is _USER:
                    key += (identity(code), frame.f_lasti)
                elif str(module).startswith((*TRACER, "torch.")):
                    ours[module] = kind
                elif not (key or called.inside) and _is_installed(str(module)):
                    called.inside = _site_at(code.co_filename, _line_of(frame))
            if kind and not key:
                inner = frame
            frame = frame.f_back
        if not key and self.last:
            return called.site or self.last[0], called.api
        api = called.api
        entry = inner.f_code if inner and wants_api and not api else None
        key += (identity(entry),)
        known = self._known.get(key) or self._known.setdefault(key, self._describe(entry))
        self.last = known
        if called.site:
            called.site = known[0]
        found = known[0], api or known[1]
        if memo is not None and (wants_api or api):
            called.memo = found
        return found

    def _describe(self, entry: CodeType | None) -> tuple[Site, str, list[CodeType]]:
        """The code objects are kept, so that no others can get their ids."""
        frames = self.frames()
        places = [(frame.f_code.co_filename, _line_of(frame)) for frame in frames] or [("", 0)]
        site, *callers = (_site_at(*place) for place in places)
        callers = [caller for caller in callers if not caller.text.startswith("get_ipython().")]
        api = entry.co_qualname if entry else ""
        library = entry and self._kind(entry.co_filename)
        if library and ("." not in api or "." in library):
            api = f"{library}.{api}"
        codes = [frame.f_code for frame in frames]
        if entry:
            codes.append(entry)
        return site._replace(callers=tuple(callers)), api, codes

    def frames(self) -> list[FrameType]:
        """The user's frames, innermost first."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not self.top and frame is not None:
            if self._kind(frame.f_code.co_filename) is _USER:
                frames.append(frame)
            frame = frame.f_back
        return frames

    def variables(self, every: bool = False) -> Iterator[tuple[str, Any]]:
        """What the current lines mention, with its items and attributes. Callers come first."""
        for frame in reversed(self.frames()):
            file, line, local = frame.f_code.co_filename, _line_of(frame), locals_of(frame)
            text = "".join(linecache.getline(file, line + i) for i in range(_LINES_OF_A_STATEMENT))
            scope = {**frame.f_globals, **local} if every else local
            words = scope if every else re.findall(r"(?<![.\w])[^\W\d]\w*", text)
            found = {word: scope.get(word, frame.f_globals.get(word)) for word in words}
            del local, scope
            yield from expressions(found)


def _line_of(frame: FrameType) -> int:
    """An instruction that only drops a value may have no line, and gets the last one before it."""
    if frame.f_lineno:
        return frame.f_lineno
    earlier = [line for start, _, line in frame.f_code.co_lines() if line and start < frame.f_lasti]
    return earlier[-1] if earlier else frame.f_code.co_firstlineno


def _site_at(file: str, line: int) -> Site:
    return Site(file, line, linecache.getline(file, line).strip())


@cache
def _is_installed(module: str) -> bool:
    """Whether a module that is not the user's belongs to a library that may use the GPU."""
    package = module.partition(".")[0]
    return package not in (*sys.stdlib_module_names, *OURS, "torch", "numpy", "IPython", "None")


def locals_of(frame: FrameType) -> dict[str, Any]:
    local = frame.f_locals
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return local
    variables = dict(local)
    if type(local) is dict:
        local.clear()  # Before Python 3.13 this is a copy, which would keep arrays alive.
    return variables


def cell_value(cell: CellType) -> Any:
    """The value of a closure's variable, or None if it has not been assigned."""
    try:
        return cell.cell_contents
    except ValueError:
        return None


@cache
def assigned_name(text: str) -> str:
    """The name that a line assigns to, if it is only one."""
    match = _ASSIGNMENT.match(text)
    return (match[1] or match[2]) if match else ""
