"""Rewrites the source that the user's code hands to `exec`, `eval` and `runpy.run_path`."""

import __future__

import ast
import linecache
import runpy
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from streamsan.trace import host, unknowns
from streamsan.trace.effects import Pending
from streamsan.trace.rewrite import rewritten
from streamsan.trace.undo import Undo

_sources: WeakKeyDictionary[CodeType, tuple[str | bytes, str]] = WeakKeyDictionary()
"""The text and the mode of each code object that the user's code has compiled."""


def compiles(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`compile` gives the plain code, since the user may look into it or store it."""
    names = ("source", "filename", "mode", "flags", "dont_inherit", "optimize")
    given = unknowns.plain(dict(zip(names, args, strict=False)) | kwargs)
    if not given.get("dont_inherit"):
        given["flags"] = given.get("flags", 0) | _inherited_flags()
    code = function(**given)
    is_text = isinstance(given["source"], str | bytes) and given.get("optimize", -1) == -1
    if is_text and isinstance(code, CodeType) and given["mode"] != "single":
        _sources[code] = given["source"], given["mode"]
    return code


def runs(
    hooks: ModuleType, function: Callable[..., Any], source: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """`exec` or `eval`, which the user's frame calls with the rewritten code."""
    code = source = unknowns.plain(source)
    with suppress(SyntaxError, ValueError):  # The call itself will tell of it.
        if isinstance(source, str | bytes):
            text = source.lstrip() if function is eval else source
            code = _rewritten(text, function.__name__, "", _inherited_flags(), hooks)
        elif isinstance(source, CodeType) and source in _sources:
            flags = source.co_flags & __future__.annotations.compiler_flag
            code = _rewritten(*_sources[source], source.co_filename, flags, hooks)
    if code is source:
        hooks.unseen(f"the code given to {function.__name__}")
    return Pending(function, code, *args, **kwargs)


def runs_path(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`runpy` is made to compile a file of the user's as an import would."""

    def compile_file(source: bytes, file: str, mode: str) -> Any:
        if host.log.sites.is_user(file):
            return SourceFileLoader("__main__", file).get_code("__main__")
        return compile(source, file, mode, dont_inherit=True)

    with Undo() as undo:
        undo.set(vars(runpy), "compile", compile_file)
        return function(*args, **kwargs)


def _inherited_flags() -> int:
    frames = host.log.sites.frames()
    return frames[0].f_code.co_flags & __future__.annotations.compiler_flag if frames else 0


@lru_cache(maxsize=256)
def _rewritten(
    source: str | bytes, mode: str, file: str, flags: int, hooks: ModuleType
) -> CodeType:
    """A text that is no file's gets a name, by which a report can quote its lines."""
    text = source if isinstance(source, str) else decode_source(source)
    if "".join(linecache.getlines(file)).rstrip() != text.rstrip():
        file = f"<text {zlib.crc32(text.encode()):08x}>"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    with warnings.catch_warnings(action="ignore"):
        return rewritten(ast.parse(text, file, mode), file, hooks, flags)
