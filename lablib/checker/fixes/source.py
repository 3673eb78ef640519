"""Where in the learner's source each call was made, and the program that an edited source gives."""

from __future__ import annotations

import ast
import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from lablib.checker.fixes.draft import Draft
from lablib.checker.fixes.edits import Edit, apply_edits
from lablib.checker.fixes.syntax import LOOPS, File, end, is_pure, parse
from lablib.programs.builder import Cuda, Event, Stream, Watch, build_again
from lablib.programs.model import Program, Region, Site
from lablib.programs.names import expressions
from lablib.programs.origin import Origin, nested_codes

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class NoEdit(Exception):
    """This repair cannot be written in this source."""


@dataclass(frozen=True, eq=False)
class Place:
    """A call in the source that was under way, with the variables that it could see."""

    file: File
    node: ast.Call
    variables: dict[str, Any]
    namespace: dict[str, Any]

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """Its own statement, and then those that enclose it."""
        return self.file.statements(self.node)

    @property
    def statement(self) -> ast.stmt:
        return self.statements[0]

    @cached_property
    def loops(self) -> list[ast.stmt]:
        """The loops around it, innermost first."""
        return [statement for statement in self.statements if isinstance(statement, LOOPS)]

    def is_beside(self, other: Place) -> bool:
        """Whether both are in the same function, and so see the same names."""
        return self.file.function(self.node) is other.file.function(other.node)

    @cached_property
    def cuda(self) -> str:
        return self.name(lambda value: isinstance(value, Cuda))

    def value(self, node: ast.expr) -> object:
        """What an expression is here, or Ellipsis if that cannot be told without side effects."""
        if is_pure(node):
            with suppress(Exception):
                return eval(ast.unparse(node), {**self.namespace, **self.variables})
        return ...

    def arguments(self, op: str) -> dict[str | None, ast.expr]:
        """The arguments by name, if this is itself the call `op` on `cuda`."""
        parameters = list(inspect.signature(getattr(Cuda, op)).parameters)[1:]
        given: dict[str | None, ast.expr] = dict(zip(parameters, self.node.args, strict=False))
        return given | {keyword.arg: keyword.value for keyword in self.node.keywords}

    def argument(self, wanted: Callable[[object], bool]) -> ast.expr | None:
        """The outermost expression in the call whose value is wanted."""
        kinds = ast.Name | ast.Attribute | ast.Subscript | ast.IfExp
        parts = (part for part in ast.walk(self.node) if isinstance(part, kinds))
        return next((part for part in parts if wanted(self.value(part))), None)

    def name(self, wanted: Callable[[object], bool], hint: ast.expr | None = None) -> str:
        """An expression for a wanted value: the hint, one from the call, or else any in scope."""
        node = hint if hint and wanted(self.value(hint)) else self.argument(wanted)
        return _first_name(self.variables, wanted) if node is None else ast.unparse(node)

    def steady_name(self, wanted: Callable[[object], bool], around: ast.stmt) -> str:
        """An expression for a wanted value that means the same before, in and after a statement."""
        names = (part for part in ast.walk(around) if isinstance(part, ast.Name))
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return _first_name({k: v for k, v in self.variables.items() if k not in assigned}, wanted)


def _first_name(variables: dict[str, Any], wanted: Callable[[object], bool]) -> str:
    for expression, value in expressions(variables):
        if wanted(value):
            return expression
    raise NoEdit


def parting(one: list[Place], other: list[Place]) -> int:
    """The depth of the last function that the ways to two calls have in common."""
    deepest = min(len(one), len(other)) - 1
    return next((n for n in range(deepest) if one[n].node is not other[n].node), deepest)


def is_stream(number: int) -> Callable[[object], bool]:
    return lambda value: isinstance(value, Stream) and value.number == number


def is_event(number: int) -> Callable[[object], bool]:
    return lambda value: isinstance(value, Event) and value.number == number


def is_buffer(buffer: Region) -> Callable[[object], bool]:
    return lambda value: isinstance(value, Region) and value == buffer


class Rebuilt(NamedTuple):
    """`former` gives each edited file's old line numbers, by new line number."""

    program: Program
    former: dict[str, list[int]]

    def former_line(self, site: Site) -> tuple[str, int]:
        lines = self.former.get(site.file)
        return site.file, lines[site.line] if lines else site.line


class Change(dict[File, Draft]):
    """A repair in the making: a sentence about it, and a draft for each file."""

    moves_data = False
    """Whether it gives a name another buffer, so that every read's data must be compared."""

    def __init__(self, summary: str, may_leak: bool = False) -> None:
        self.summary, self.may_leak = summary, may_leak

    def __missing__(self, file: File) -> Draft:
        return self.setdefault(file, Draft(file))

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(edit for draft in self.values() for edit in draft.result[0])


Attempt = Callable[[], Change]
"""Writes a change, or raises `NoEdit`."""


class _Frame(NamedTuple):
    code: CodeType
    offset: int
    variables: dict[str, Any]
    namespace: dict[str, Any]


class Source:
    """Runs a program's function again to see the stack at each call.

    Variables are noted for the calls in `watched`, and for the first call from each stack.
    """

    def __init__(self, program: Program, watched: Container[int]) -> None:
        self._name, self._watched = program.name, watched
        self._stacks: list[list[_Frame]] = []
        self._first: dict[tuple[tuple[int, int], ...], list[_Frame]] = {}
        self._places: dict[int, list[Place]] = {}
        self._positions: dict[int, list[Any]] = {}
        self._files: dict[str, File | None] = {}
        if program.origin is None or self._build(program.origin, self._note) != program:
            raise NoEdit
        self._origin = program.origin

    def places(self, call: int) -> list[Place]:
        """The way to a call, from the program's own function down to the call on `cuda`."""
        stack = self._stacks[call]
        if id(stack) not in self._places:
            self._places[id(stack)] = list(self._find_places(stack))
        if not self._places[id(stack)]:
            raise NoEdit
        return self._places[id(stack)]

    @cached_property
    def calls_under(self) -> dict[ast.AST, list[int]]:
        """The calls on `cuda` that each statement and each call in the source led to."""
        under: dict[ast.AST, list[int]] = defaultdict(list)
        for call in range(len(self._stacks)):
            for place in self.places(call):
                for node in (place.node, *place.statements):
                    under[node].append(call)
        return under

    def whereabouts(self, edit: Edit) -> str:
        """Names the function of an edit, where the calls come from several files or cells."""
        file = self._file(edit.file)
        if file is None or len({frame.code.co_filename for frame in self._frames}) == 1:
            return ""
        line = edit.last if edit.after else edit.first
        functions = (node for node in file.blocks if isinstance(node, ast.FunctionDef))
        around = [node.name for node in functions if node.lineno <= line <= end(node)[0]]
        return f" (in {around[-1]})" if around else ""

    def rebuild(self, change: Change) -> Rebuilt:
        texts, codes = dict(self._origin.texts), dict(self._origin.codes)
        former = {}
        for file, draft in change.items():
            edits, former[file.name] = draft.result
            texts[file.name] = apply_edits(edits, file.text)
            codes.update(self._recompiled(file.name, texts[file.name], former[file.name]))
        program = self._build(replace(self._origin, texts=texts, codes=codes))
        if program is None:
            raise NoEdit
        return Rebuilt(program, former)

    def _build(self, origin: Origin, watch: Watch | None = None) -> Program | None:
        try:
            return build_again(origin, self._name, watch)
        except (Exception, SystemExit):  # The learner's code, edited or not, may raise anything.
            return None

    def _note(self, frames: list[FrameType]) -> None:
        key = tuple([(id(frame.f_code), frame.f_lasti) for frame in frames])
        stack = self._first.get(key)
        if stack is None or len(self._stacks) in self._watched:
            stack = [_Frame(f.f_code, f.f_lasti, dict(f.f_locals), f.f_globals) for f in frames]
            self._first.setdefault(key, stack)
        self._stacks.append(stack)

    def _find_places(self, stack: list[_Frame]) -> Iterator[Place]:
        """A comprehension or a lambda has a frame of its own, and also sees its caller's names."""
        outer: dict[str, Any] = {}
        for frame in reversed(stack):
            is_inline = frame.code.co_name in (*_COMPREHENSIONS, "<lambda>")
            outer = {**outer, **frame.variables} if is_inline else frame.variables
            file = self._file(frame.code.co_filename)
            node = file and file.calls.get(self._end_of_call(frame))
            if file and node and file.statements(node):
                yield Place(file, node, outer, frame.namespace)

    def _end_of_call(self, frame: _Frame) -> tuple[int, int]:
        if id(frame.code) not in self._positions:
            self._positions[id(frame.code)] = list(frame.code.co_positions())
        _, line, _, column = self._positions[id(frame.code)][frame.offset // 2]
        return line, column

    def _file(self, name: str) -> File | None:
        if name not in self._files:
            self._files[name] = parse(name, self._origin.text(name))
        return self._files[name]

    @cached_property
    def _frames(self) -> list[_Frame]:
        """One frame for each piece of code that made calls."""
        return list({id(f.code): f for stack in self._first.values() for f in stack}.values())

    @cached_property
    def _functions(self) -> dict[FunctionType, CodeType]:
        """The functions that outlive a build and led to calls, with the code that each ran."""
        known = [*self._origin.shared, *self._origin.codes, *map(_function_of, self._frames)]
        ran = {id(frame.code) for frame in self._frames}
        functions = (function for function in known if isinstance(function, FunctionType))
        codes = ((f, self._origin.codes.get(f, f.__code__)) for f in functions)
        return {f: code for f, code in codes if ran.intersection(map(id, nested_codes(code)))}

    def _recompiled(
        self, file: str, text: str, former: list[int]
    ) -> Iterable[tuple[FunctionType, CodeType]]:
        """New code for every function of an edited file, since any of them may have moved."""
        old = {f: code for f, code in self._functions.items() if code.co_filename == file}
        covered = {id(inner) for code in old.values() for inner in nested_codes(code)}
        if any(f.code.co_filename == file and id(f.code) not in covered for f in self._frames):
            raise NoEdit
        try:
            with warnings.catch_warnings(action="ignore"):
                module = compile(text, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
            new = {(c.co_name, former[c.co_firstlineno]): c for c in nested_codes(module)}
            return [(f, new[code.co_name, code.co_firstlineno]) for f, code in old.items()]
        except (SyntaxError, KeyError):
            raise NoEdit from None


def _function_of(frame: _Frame) -> object:
    """The function that a frame's code is in, if its module knows it by that name."""
    first, *rest = frame.code.co_qualname.split(".<locals>")[0].split(".")
    found: Any = frame.namespace.get(first)
    for name in rest:
        found = getattr(found, name, None)
    return inspect.unwrap(getattr(found, "__func__", found))
