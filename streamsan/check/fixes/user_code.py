"""Where in the user's code each call was made, and what the user would write at that line."""

import ast
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial

from streamsan.check.dialects import CUPY, NOTATION, Dialect, dialect_of
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.source_line import SourceLine, function_name
from streamsan.check.fixes.syntax import File, parse
from streamsan.program.calls import Action
from streamsan.program.model import DEFAULT_STREAM, Program, Site

_PER_THREAD = "per-thread default stream"


class UserCode:
    """Leads from a program's calls, given by their indices, to its source."""

    def __init__(self, program: Program) -> None:
        self.program, self._calls = program, program.calls
        self._file = cache(lambda name: parse(name, program.text(name)))
        by_last_run = reversed(dict.fromkeys(reversed(program.cells)))
        cells: list[File] = [cell for name in by_last_run if (cell := self._file(name))]
        for cell in cells:
            cell.cells = cells
        self._stream_makers = {call.stream: call for call in self._calls if call.op == "stream"}
        self._streams_at: dict[Site, set[int]] = defaultdict(set)
        for call in self._calls:
            if call.row.queued:
                self._streams_at[call.site].add(call.stream)

    def line_at(self, site: Site | None) -> SourceLine:
        """Raises `NoEdit` if the source is gone, or has changed since it ran."""
        if site is None:
            raise NoEdit
        line = None
        for each in (*reversed(site.callers), site):
            file = self._file(each.file)
            is_unchanged = file is not None and file.has_line(each.line, each.text)
            line = SourceLine(file, each.line, line) if file and is_unchanged else None
        if line is None:
            raise NoEdit
        return line

    def line_of(self, index: int) -> SourceLine:
        return self.line_at(self._calls[index].site)

    def line_making(self, stream: int) -> SourceLine:
        if stream not in self._stream_makers:
            raise NoEdit
        return self.line_at(self._stream_makers[stream].site)

    def line_allocating(self, allocation: int) -> SourceLine:
        """A block from a library's pool has a site, and any other buffer has a call."""
        for call in self._calls:
            if call.row.action is Action.ALLOCATE and call.subject.allocation == allocation:
                return self.line_at(call.site)
        return self.line_at(self.program.allocations[allocation].site)

    def has_one_stream(self, index: int) -> bool:
        """Whether a call's line always uses the same stream."""
        return len(self._streams_at[self._calls[index].site]) <= 1

    def dialect(self, index: int) -> Dialect:
        """The dialect of the library that made a call's stream."""
        call = self._calls[index]
        api = self._stream_makers.get(call.stream, call).api
        return dialect_of(self.program, api, self.program.text(call.site.file))

    def stream(
        self, change: Change, line: SourceLine, index: int, at_call: bool = False, until: int = 0
    ) -> str:
        """An expression for a call's stream, to be written at `line`, and run by the call `until`.

        `at_call` says that this is the call's own line, or one that led to it. There the user's
        own expression is right even if its value differs from round to round.
        """
        call, dialect = self._calls[index], self.dialect(index)
        spelled = partial(spell, change, line, dialect)
        if call.stream == DEFAULT_STREAM:
            is_current = self.program.uses_torch and line.is_in_default_stream
            return spelled("current_stream" if is_current else "default_stream")
        change.doubt_unless(not self._loses_its_name(call.stream, index, until))
        name = self._stream_name(line, call.stream)
        per_thread = [each.name for each in self.program.streams if _PER_THREAD in each.name]
        if name in per_thread and len(per_thread) > 1 and not at_call:
            raise NoEdit  # In another thread, the same words name another stream.
        has_one_stream = self.has_one_stream(index)
        if (at_call or has_one_stream) and (written := self._stream_as_written(line, index)):
            return written
        if name == _PER_THREAD:
            return spelled("per_thread_stream")
        own = self.line_of(index)
        if line.sees(name) and (has_one_stream or not at_call):
            change.doubt_unless(self._means_the_same(name, line, index))
            return name
        if at_call or dialect is CUPY:
            is_given = own.stream_given(function_name(call)) is not own.stream_given_by_block
            change.doubt_unless(at_call and not is_given)
            change.doubt_unless(line.stream_blocks == own.stream_blocks)
            return spelled("current_stream")
        raise NoEdit

    def _loses_its_name(self, stream: int, first: int, last: int) -> bool:
        """Whether another stream of the same name appears between two calls."""
        streams = self.program.streams
        others = {call.stream for call in self._calls[first : last + 1]} - {stream}
        return any(streams[other].name == streams[stream].name for other in others)

    def _means_the_same(self, name: str, line: SourceLine, index: int) -> bool:
        """Whether a stream's name is the variable that it was where the stream was made or used."""
        lines = self.line_of(index).stack
        with suppress(NoEdit):
            lines += self.line_making(self._calls[index].stream).stack
        variable = re.split(r"\W", name)[0]
        if variable == "self":
            return any(each.owner is line.owner for each in lines)
        function = line.function_binding(variable)
        naming = (each for each in lines if each.sees(variable))
        return any(each.function_binding(variable) is function for each in naming)

    def _stream_as_written(self, line: SourceLine, index: int) -> str | None:
        """The expression that chose a call's stream, if it means the same at `line`."""
        call = self._calls[index]
        name = self.program.streams[call.stream].name
        for own in reversed(self.line_of(index).stack):
            if given := own.stream_given(function_name(call), name):
                text = ast.unparse(given)
                if self.dialect(index) is CUPY:
                    text = text.removesuffix(".ptr")
                is_same_attribute = text.startswith("self.") and own.owner is line.owner
                return text if own.shares_names(line) or is_same_attribute else None
        return None

    def _stream_name(self, line: SourceLine, stream: int) -> str:
        """The program's name for a stream. In its class, `job.stream` is `self.stream`."""
        name = self.program.streams[stream].name
        if line.owner and stream in self._stream_makers:
            maker = self.line_making(stream)
            if maker.owner is line.owner and on_self(name) in maker.targets:
                return on_self(name)
        return name


def on_self(name: str) -> str:
    """An attribute such as `job.buffer`, as the object's own methods write it."""
    return f"self.{name.partition('.')[2]}"


def spell(change: Change, line: SourceLine, dialect: Dialect, what: str, **names: str) -> str:
    """The code for `what`, a field of `Dialect`. Any import that it needs joins the change."""
    if not getattr(dialect, what):
        raise NoEdit
    if dialect is NOTATION:
        return dialect.spell(what, lambda _, member: line.cuda_object + member, **names)
    return dialect.spell(what, partial(_imported, change, line), **names)


def _imported(change: Change, line: SourceLine, module: str, member: str) -> str:
    """The line's name for a module's member. If it has none, the module is imported first."""
    if name := line.name_of(module + member):
        return name
    package, _, last = module.rpartition(".")
    name = line.file.unused_name(last)
    code = f"from {package} import {last}" if package else f"import {last}"
    if name != last:
        code += f" as {name}"
    top = line.outermost(line.scopes[0])
    body = line.file.blocks[top]
    imports = [s for s in body[: body.index(top)] if isinstance(s, ast.Import | ast.ImportFrom)]
    if imports:
        change.draft(line.file).after(imports[-1], code)
    else:
        change.draft(line.file).before(first_statement(line.scopes[0]), code)
    return name + member


def first_statement(scope: ast.AST) -> ast.stmt:
    """The first statement of a function or a module, after its docstring or a cell magic."""
    assert isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module)
    first, *rest = scope.body
    is_opening = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant | ast.Name)
    return rest[0] if is_opening and rest else first


def add_after(change: Change, line: SourceLine, statement: ast.stmt, code: str) -> None:
    """Add code after a statement. A `return` that ends the statement moves below the new code."""
    draft = change.draft(line.file)
    draft.after(statement, code)
    if (value := returned(statement)) is not None:
        name = result_name(line)
        draft.replace(line.file.statement_of(value), f"{name} = {line.file.segment(value)}")
        draft.after(statement, f"return {name}")


def returned(statement: ast.stmt) -> ast.expr | None:
    """What a statement returns, or a `with` block returns at its end."""
    while isinstance(statement, ast.With):
        statement = statement.body[-1]
    return statement.value if isinstance(statement, ast.Return) else None


def result_name(line: SourceLine) -> str:
    """The variable that `add_after` gives to a returned value."""
    return line.file.unused_name("result")


def wrap(change: Change, line: SourceLine, statements: list[ast.stmt], context: str) -> None:
    """Put statements into a `with` block, unless indenting would change a string in them."""
    text = "\n".join(line.file.segment(statement) for statement in statements)
    if '"""' in text or "'''" in text or line.file.lead(statements[0]).strip():
        raise NoEdit
    change.draft(line.file).wrap(statements, context)
