"""A cell's top-level statements: the names that they set and use, and which of them code needs."""

import ast
import io
import linecache
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")
_SHOWING = ("ask", "reveal", "mark")


def as_python(source: str) -> str:
    """A cell in plain Python, line for line. A timed statement counts as the statement itself."""
    from IPython.core.inputtransformer2 import TransformerManager  # Most commands never need it.

    source = re.sub(r"(?m)^([ \t]*|\w[\w, ]*= *)%time +", r"\1", source)
    source = re.sub(r"\A(\s*)%%", r"\1#", source)
    return "".join(TransformerManager().do_token_transforms(f"{source}\n".splitlines(True)))


class Marking(NamedTuple):
    """The two sides of `exercise.mark(answer)`."""

    exercise: str
    answer: ast.expr

    @property
    def name(self) -> str:
        return self.exercise.rpartition(".")[2]


@dataclass(frozen=True, eq=False)
class Statement:
    """`lines` count from 0, and include decorators. `code` is plain Python.

    `place` names it in a message. `file` is the lesson or module of a release that holds it.
    """

    node: ast.stmt
    lines: range
    code: str
    place: str = ""
    file: Path | None = None

    @cached_property
    def meaning(self) -> str:
        """The same for statements that differ only in layout and comments."""
        return ast.dump(self.node)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def packages(self) -> set[str]:
        """The top-level packages and modules that it imports, if it is an import."""
        match self.node:
            case ast.Import(names):
                return {alias.name.partition(".")[0] for alias in names}
            case ast.ImportFrom(str(module)):
                return {module.partition(".")[0]}
        return set()

    @property
    def lesson(self) -> str | None:
        """The file that it loads."""
        match self.node:
            case ast.Expr(ast.Call(ast.Name("load_lesson"), [ast.Constant(str(file))])):
                return file
        return None

    @cached_property
    def uses(self) -> set[str]:
        return names_read(self.node)

    @cached_property
    def sets(self) -> set[str]:
        return {name for node in self._top_level() for name in _names_set(node)}

    @cached_property
    def changes(self) -> set[str]:
        """The names whose values it may change in place, as `x[0] = 1` and `x.sort()` do."""
        return {name for node in self._top_level() for name in _names_changed(node)}

    def calls(self, method: str) -> list[tuple[str, ast.Call]]:
        """Each call `x.method(...)` that running the statement makes, with the text of its `x`."""
        return [
            (ast.unparse(node.func.value), node)
            for node in self._top_level()
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
            if node.func.attr == method and "nvtx" not in ast.unparse(node.func)
        ]

    @property
    def markings(self) -> list[Marking]:
        found = []
        for exercise, call in self.calls("mark"):
            if arguments := [*call.args, *(keyword.value for keyword in call.keywords)]:
                found.append(Marking(exercise, arguments[0]))
        return found

    def _top_level(self) -> Iterator[ast.AST]:
        """Its nodes, but for those that have a scope of their own."""
        nodes: list[ast.AST] = [self.node]
        for node in nodes:
            yield node
            if not isinstance(node, Definition | ast.Lambda | ast.comprehension):
                nodes += ast.iter_child_nodes(node)


def statements(source: str, place: str = "", file: Path | None = None) -> list[Statement]:
    """The top-level statements of a cell or a module, or none if it is not valid Python."""
    try:
        code = "" if _OTHER_LANGUAGE.match(source) else as_python(source)
        nodes = ast.parse(code).body
    except (SyntaxError, ValueError):
        return []
    found, lines = [], code.split("\n")
    for node in nodes:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1
        text = "\n".join(lines[first : node.end_lineno])
        found.append(Statement(node, range(first, node.end_lineno or 0), text, place, file))
    return found


def names_read(tree: ast.AST) -> set[str]:
    """The names that it reads, but for the own variables of its functions and comprehensions."""
    if isinstance(tree, ast.Name):
        return {tree.id} if isinstance(tree.ctx, ast.Load) else set()
    read = {name for child in ast.iter_child_nodes(tree) for name in names_read(child)}
    if isinstance(tree, ast.FunctionDef | ast.Lambda):
        own = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
        return (read - own - _names_stored(tree)) | names_read(tree.args)
    for loop in reversed(getattr(tree, "generators", [])):
        read = (read - _names_stored(loop.target)) | names_read(loop.iter)
    return read


def set_by(code: Iterable[Statement]) -> set[str]:
    return {name for statement in code for name in statement.sets}


def used_in(code: Iterable[Statement]) -> set[str]:
    return {name for statement in code for name in statement.uses}


def _names_stored(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _names_set(node: ast.AST) -> Iterator[str]:
    if isinstance(node, Definition):
        yield node.name
    elif isinstance(node, ast.alias):
        yield (node.asname or node.name).partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id


def _names_changed(node: ast.AST) -> set[str]:
    match node:
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return names_read(node.value)
        case ast.AugAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), method))) if method not in _SHOWING:
            return {name}
    return set()


def needed_for(names: Iterable[str], earlier: Sequence[Statement]) -> list[Statement]:
    """Those of the statements that give the names their values, in order."""
    modules = set_by(s for s in earlier if s.is_import)
    wanted = set(names)
    called = set[str]()  # A function looks its globals up when it is called, and not before.
    while True:
        kept, now = [], wanted | called
        for statement in reversed(earlier):
            if now & (statement.sets | statement.changes - modules) or "*" in statement.sets:
                kept.append(statement)
                if isinstance(statement.node, ast.Assign | Definition):
                    now -= statement.sets
                now |= statement.uses | statement.changes
        used = used_in(s for s in kept if has_function(s.node))
        if used <= called:
            return kept[::-1]
        called |= used


def has_function(tree: ast.AST) -> bool:
    return any(isinstance(node, Definition | ast.Lambda) for node in ast.walk(tree))


def reached_from(
    names: set[str], gives: Mapping[Statement, set[str]], uses: Callable[[ast.AST], set[str]]
) -> set[Statement]:
    """The statements that give one of the names, or a name that those use, in whatever order."""
    while True:
        found = {statement for statement, given in gives.items() if given & names}
        more = names.union(*(uses(statement.node) for statement in found))
        if more == names:
            return found
        names = more


def script(kept: Iterable[Statement], expression: str) -> list[tuple[int, str]]:
    """Plain data for `run_script`: each piece of code, after the number of lines above it."""
    return [*((statement.lines.start, statement.code) for statement in kept), (0, expression)]


def run_script(pieces: Iterable[tuple[int, str]]) -> Any:
    """The value of the last piece, in a namespace of their own."""
    from IPython.core.getipython import get_ipython

    scope, value = {"__name__": "__main__", "get_ipython": get_ipython}, None
    for above, code in pieces:
        with redirect_stdout(io.StringIO()):
            value = run_code("\n" * above + code, f"<as written {hash((above, code)):x}>", scope)
    return value


def run_code(code: str, file: str, scope: dict[str, Any]) -> Any:
    """Run code as a cell is run, and give the value of an expression at its end."""
    # An experiment's key comes from its source.
    linecache.cache[file] = (0, None, f"{code}\n".splitlines(keepends=True), file)
    body = ast.parse(code, file).body
    last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
    exec(compile(ast.Module(body, []), file, "exec"), scope)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), file, "eval"), scope)
    return None
