"""Builds a `@lablib.program` again, from source that has been edited."""

import ast
import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import CodeType, FrameType, FunctionType
from typing import Any

from streamsan.program.builder import Watch, build_again
from streamsan.program.model import Program
from streamsan.program.origin import Edited, Origin, nested_codes


class Rebuilder:
    """First builds the program unedited, to see which functions make its calls."""

    def __init__(self, program: Program, origin: Origin) -> None:
        self._name, self._origin = program.name, origin
        self._callers: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        """By id, each piece of code that led to a call, with its global variables."""
        self._is_repeatable = self._build(origin, self._note_callers) == program

    def rebuild(self, edited: Mapping[str, Edited]) -> Program | None:
        """The program that the edited files give, or None if it cannot be built."""
        if not self._is_repeatable:
            return None
        texts, codes = dict(self._origin.texts), dict(self._origin.codes)
        for file, text in edited.items():
            new_codes = self._recompiled(file, text)
            if new_codes is None:
                return None
            texts[file] = text.new
            codes.update(new_codes)
        return self._build(replace(self._origin, texts=texts, codes=codes))

    def _build(self, origin: Origin, watch: Watch | None = None) -> Program | None:
        try:
            return build_again(origin, self._name, watch)
        except (Exception, SystemExit):  # The user's code, edited or not, may raise anything.
            return None

    def _note_callers(self, frames: list[FrameType]) -> None:
        for frame in frames:
            self._callers[id(frame.f_code)] = frame.f_code, frame.f_globals

    @cached_property
    def _functions(self) -> dict[FunctionType, CodeType]:
        """The functions that outlive a build and led to calls, with the code that each ran."""
        named = [_function_of(code, namespace) for code, namespace in self._callers.values()]
        functions = {}
        for function in (*self._origin.shared, *self._origin.codes, *named):
            if isinstance(function, FunctionType):
                code = self._origin.codes.get(function, function.__code__)
                if any(id(inner) in self._callers for inner in nested_codes(code)):
                    functions[function] = code
        return functions

    def _recompiled(self, file: str, text: Edited) -> dict[FunctionType, CodeType] | None:
        """New code for every function of an edited file, since any of them may have moved.

        None if some code of the file made calls and cannot be replaced.
        """
        old = {f: code for f, code in self._functions.items() if code.co_filename == file}
        replaced = {id(inner) for code in old.values() for inner in nested_codes(code)}
        for code, _ in self._callers.values():
            if code.co_filename == file and id(code) not in replaced:
                return None
        try:
            with warnings.catch_warnings(action="ignore"):
                flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                module = compile(text.new, file, "exec", flags, dont_inherit=True)
            new = {(c.co_name, text.former[c.co_firstlineno]): c for c in nested_codes(module)}
            return {f: new[code.co_name, code.co_firstlineno] for f, code in old.items()}
        except (SyntaxError, KeyError):
            return None


def _function_of(code: CodeType, namespace: dict[str, Any]) -> object:
    """The function that some code is in, if its module knows it by that name."""
    first, *rest = code.co_qualname.split(".<locals>")[0].split(".")
    found: Any = namespace.get(first)
    for name in rest:
        found = getattr(found, name, None)
    return inspect.unwrap(getattr(found, "__func__", found))
