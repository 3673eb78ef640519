"""The rewritten form of the user's source, and of a function that already exists."""

import __future__

import ast
import dis
import linecache
import sys
import warnings
from collections import defaultdict
from functools import lru_cache
from types import CodeType

from streamsan.program.model import Site
from streamsan.program.origin import Edited, nested_codes
from streamsan.trace import hooks
from streamsan.trace.rewrite import rewritten


def start_of(code: CodeType) -> Site:
    place = code.co_filename, code.co_firstlineno
    return Site(*place, linecache.getline(*place).strip())


def compiled(
    source: str | bytes, file: str, flags: int = 0, edit: Edited | None = None
) -> CodeType:
    """The rewritten code of a text. Its syntax errors and warnings come from the text as it is."""
    source = edit.new if edit else source
    compile(source, file, "exec", flags, dont_inherit=True)
    with warnings.catch_warnings(action="ignore"):
        return rewritten(ast.parse(source, file), file, hooks, flags)


def watched_form(
    code: CodeType, namespace: dict[str, object], edit: Edited | None
) -> CodeType | None:
    """A function's rewritten code, unless its source is lost or has changed since it was made."""
    file = code.co_filename
    text = edit.old if edit else "".join(linecache.getlines(file, namespace))
    if not text and file == "<string>" and "-c" in sys.orig_argv[:-1]:
        text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    flags = code.co_flags & __future__.annotations.compiler_flag
    functions = (
        _functions(text, file, flags, edit) if edit else _cached_functions(text, file, flags)
    )
    pairs = functions.get((code.co_name, code.co_firstlineno), [])
    by_pytest = any("@pytest_ar" in inner.co_names for inner in nested_codes(code))
    pairs = [(old, new) for old, new in pairs if by_pytest or _gist(old) == _gist(code)]
    pairs.sort(key=lambda pair: list(pair[0].co_positions()) != list(code.co_positions()))
    return next((new for _, new in pairs if new.co_freevars == code.co_freevars), None)


def _functions(
    text: str, file: str, flags: int, edit: Edited | None = None
) -> dict[tuple[str, int], list[tuple[CodeType, CodeType]]]:
    """Each function of a file, plain and rewritten, by its name and its first line."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):
            plain = compile(text, file, "exec", flags, dont_inherit=True)
            watched = compiled(text, file, flags, edit)
    except (SyntaxError, ValueError):
        return {}
    old, new = defaultdict(list), defaultdict(list)
    for code in nested_codes(plain):
        old[code.co_name, code.co_firstlineno].append(code)
    for code in nested_codes(watched):
        line = edit.former[code.co_firstlineno] if edit else code.co_firstlineno
        new[code.co_name, line].append(code)
    return {key: list(zip(old[key], new[key], strict=False)) for key in old}


_cached_functions = lru_cache(maxsize=64)(_functions)


def _gist(code: CodeType) -> list[str]:
    """What a function names and computes, without what varies with how its file was compiled."""
    return [
        repr(sorted(map(repr, step.argval)) if type(step.argval) is frozenset else step.argval)
        for inner in nested_codes(code)
        for step in dis.get_instructions(inner)
        if step.argval is not None and not isinstance(step.argval, CodeType)
        if step.opcode not in dis.hasjrel and step.opname != "EXTENDED_ARG"
    ]
