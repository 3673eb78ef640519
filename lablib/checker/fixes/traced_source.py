"""Where in traced code each call was made, and what the user would write at that line."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from lablib.checker.dialects import CUPY, Dialect, dialect_of
from lablib.checker.fixes.source import Change, NoEdit
from lablib.checker.fixes.spots import Spot
from lablib.checker.fixes.syntax import parse
from lablib.programs.model import DEFAULT_STREAM, Program, Site


class TracedSource:
    def __init__(self, program: Program, text_of: Callable[[str], str]) -> None:
        self.program, self._calls, self._text_of = program, program.calls, text_of
        self._makers = {call.stream: call for call in self._calls if call.op == "stream"}
        self._streams: dict[Site, set[int]] = defaultdict(set)
        for call in self._calls:
            if call.row.queued:
                self._streams[call.site].add(call.stream)

    def spot(self, site: Site | None) -> Spot:
        if site is None:
            raise NoEdit
        spot = None
        for name, line, text, _ in (*reversed(site.callers), site):
            file = parse(name, self._text_of(name))
            is_current = file and text in map(str.strip, file.lines[line - 1 :][:1])
            spot = Spot(file, line, spot) if file and is_current else None
        if spot is None:
            raise NoEdit
        return spot

    def spot_of(self, index: int) -> Spot:
        return self.spot(self._calls[index].site)

    def maker_of(self, stream: int) -> Spot:
        return self.spot(self._makers[stream].site if stream in self._makers else None)

    def _targets_in(self, owner: ast.ClassDef, stream: int) -> list[ast.expr]:
        maker = self.maker_of(stream) if stream in self._makers else None
        return maker.targets if maker and maker.owner is owner else []

    def is_steady(self, index: int) -> bool:
        """Whether a call's line always uses the same stream."""
        return len(self._streams[self._calls[index].site]) <= 1

    def dialect(self, index: int) -> Dialect:
        """That of the library which made the call's stream."""
        call = self._calls[index]
        api = self._makers.get(call.stream, call).api
        return dialect_of(self.program, api, self._text_of(call.site.file))

    def stream(self, change: Change, spot: Spot, index: int, is_its_line: bool = False) -> str:
        """An expression for a call's stream. The call's own line knows it best."""
        call, dialect = self._calls[index], self.dialect(index)
        name, spell = self.program.streams[call.stream].name, partial(say, change, spot, dialect)
        if call.stream == DEFAULT_STREAM:
            is_current = self.program.uses_torch and spot.is_in_default_stream
            return spell("current_stream" if is_current else "default_stream")
        is_steady = self.is_steady(index)
        for own in reversed(self.spot_of(index).way) if is_its_line or is_steady else ():
            if given := own.stream_given(call.api, name):
                text = ast.unparse(given).removesuffix(".ptr" * (dialect is CUPY))
                if own.is_beside(spot) or (text.startswith("self.") and own.owner is spot.owner):
                    return text
                break
        if name == "per-thread default stream":
            return spell("per_thread_stream")
        attribute = f"self.{name.partition('.')[2]}"
        if spot.owner and attribute in map(ast.unparse, self._targets_in(spot.owner, call.stream)):
            name = attribute
        if spot.sees(name) and (is_steady or not is_its_line):
            return name
        if is_its_line or dialect is CUPY:
            return spell("current_stream")
        raise NoEdit


def say(change: Change, spot: Spot, dialect: Dialect, what: str, **names: str) -> str:
    """One of a dialect's spellings, with an import added to the change if the line needs one."""

    def user_name(module: str) -> str:
        if name := spot.imported(module):
            return name
        package, _, last = module.rpartition(".")
        name = next(spot.file.unused_names(last))
        code = f"from {package} " * bool(package) + f"import {last}"
        code += f" as {name}" * (name != last)
        change[spot.file].before(spot.outermost(spot.scopes[0]), code)
        return name

    if not getattr(dialect, what):
        raise NoEdit
    return dialect.spell(what, user_name, **names)


def add_after(change: Change, spot: Spot, statement: ast.stmt, code: str) -> None:
    """A `return` that ends the statement moves below the new code."""
    draft = change[spot.file]
    draft.after(statement, code)
    if (value := returned(statement)) is not None:
        name = result_name(spot)
        draft.replace(spot.file.statements(value)[0], f"{name} = {spot.file.segment(value)}")
        draft.after(statement, f"return {name}")


def returned(statement: ast.stmt) -> ast.expr | None:
    while isinstance(statement, ast.With):
        statement = statement.body[-1]
    return statement.value if isinstance(statement, ast.Return) else None


def result_name(spot: Spot) -> str:
    return next(spot.file.unused_names("result"))


def wrap(change: Change, spot: Spot, statements: list[ast.stmt], context: str) -> None:
    """Indenting would change a string of several lines."""
    has_text = any(re.search("\"\"\"|'''", spot.file.segment(each)) for each in statements)
    if has_text or spot.file.lead(statements[0]).strip():
        raise NoEdit
    change[spot.file].wrap(statements, context)
