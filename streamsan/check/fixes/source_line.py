"""A line of the user's code: its statement, the names that it can see, and its streams."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from streamsan.check.fixes.change import NoEdit
from streamsan.check.fixes.syntax import LOOPS, REPEATING, File, end, has_node, is_pure
from streamsan.program.calls import CALLS
from streamsan.program.model import Call, Site

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Module
_MAKE_CURRENT = ("stream", "StreamContext")
_STREAM_POSITIONS = {
    "ndarray.set": 1,
    "ndarray.get": 0,
    "cupy.asnumpy": 1,
    "Graph.launch": 0,
    "busy": 1,
    "free_async": 1,
    "host_func": 2,
    "launch": 2,
    "malloc_async": 1,
    "memcpy_async": 3,
    "memset_async": 1,
}
"""Which positional argument is the stream, in CuPy's calls and in those on `cuda`."""


def function_name(call: Call) -> str:
    """What the user called: a library's function, or else a method of `cuda`."""
    return call.api or call.op


@dataclass(frozen=True)
class SourceLine:
    file: File
    number: int
    caller: SourceLine | None = field(default=None, compare=False)

    @property
    def stack(self) -> list[SourceLine]:
        """The lines that led here, outermost first, and then this one."""
        return [*self.caller.stack, self] if self.caller else [self]

    def at(self, statement: ast.stmt) -> SourceLine:
        """The first line of another statement in the same function."""
        return SourceLine(self.file, statement.lineno, self.caller)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """The innermost statements on the line. There are several where semicolons join them."""
        spanning = [s for s in self.file.blocks if s.lineno <= self.number <= end(s)[0]]
        outer = {self.file.parents[statement] for statement in spanning}
        innermost = [s for s in spanning if s not in outer and isinstance(s, ast.stmt)]
        if not innermost:
            raise NoEdit
        return innermost

    @cached_property
    def statement(self) -> ast.stmt:
        """The statement that new lines go around: never an `elif`, nor in a one-line `with`."""
        statement = self.statements[-1]
        while isinstance(outer := self.file.parents[statement], ast.stmt):
            is_elif = self.file.segment(statement).startswith("elif ")
            is_in_short_with = isinstance(outer, ast.With) and outer.lineno == end(outer)[0]
            if not (is_elif or is_in_short_with):
                break
            statement = outer
        return statement

    @cached_property
    def ancestors(self) -> list[ast.AST]:
        """The line's last statement and all that encloses it, out to the module."""
        nodes: list[ast.AST] = [self.statements[-1]]
        while nodes[-1] in self.file.parents:
            nodes.append(self.file.parents[nodes[-1]])
        return nodes

    @cached_property
    def scopes(self) -> list[ast.AST]:
        """The functions around the line, innermost first, and then the module."""
        return [node for node in self.ancestors[1:] if isinstance(node, _SCOPES)]

    @cached_property
    def loops(self) -> list[ast.For | ast.While]:
        """The loops around the line in its own function, innermost first."""
        return [node for node in self._blocks if isinstance(node, LOOPS)]

    @property
    def _blocks(self) -> list[ast.AST]:
        return self.ancestors[: self.ancestors.index(self.scopes[0])]

    def shares_function(self, other: SourceLine) -> bool:
        return self.scopes[0] is other.scopes[0]

    def shares_names(self, other: SourceLine) -> bool:
        """Whether both are in one function, or at the top of cells of one notebook."""
        in_cells = all(line.file.cells and len(line.scopes) == 1 for line in (self, other))
        return in_cells or self.shares_function(other)

    def function_binding(self, name: str) -> ast.AST | None:
        """The function whose variable a name is here, or None for a global."""
        return next((scope for scope in self.scopes[:-1] if name in _bound_in(scope)), None)

    def leads_to(self, site: Site) -> bool:
        """Whether a call with this site is made while the line's statement runs."""
        lines = range(self.statement.lineno, end(self.statement)[0] + 1)
        return any(s.file == self.file.name and s.line in lines for s in (site, *site.callers))

    @property
    def is_alone(self) -> bool:
        """Whether it shares its line with no other statement, nor with the header of its block."""
        is_only_one = len(self.statements) == 1
        return is_only_one and not self.file.lead(self.statement).strip()

    @property
    def may_repeat(self) -> bool:
        """Whether a loop or a comprehension lies on the way to the line."""
        return any(line.loops or has_node(line.statement, REPEATING) for line in self.stack)

    @cached_property
    def owner(self) -> ast.ClassDef | None:
        """The class that `self` stands for here."""
        return next((node for node in self.ancestors if isinstance(node, ast.ClassDef)), None)

    def outermost(self, scope: ast.AST) -> ast.stmt:
        """The statement of `scope`'s own body that holds this line."""
        statement = self.ancestors[self.ancestors.index(scope) - 1]
        assert isinstance(statement, ast.stmt)
        return statement

    @cached_property
    def targets(self) -> list[str]:
        """What the line assigns to, with tuples taken apart."""
        return [ast.unparse(part) for target, _ in self._assignments for part in _parts(target)]

    @cached_property
    def values(self) -> dict[str, ast.expr]:
        """The expression that the line assigns to each target, where it has one of its own."""
        values: dict[str, ast.expr] = {}
        for target, value in self._assignments:
            targets = _parts(target)
            parts = [value] if targets == [target] else _parts(value)
            if len(parts) == len(targets):
                values.update(zip(map(ast.unparse, targets), parts, strict=True))
        return values

    @property
    def _assignments(self) -> list[tuple[ast.expr, ast.expr]]:
        found = []
        for statement in self.statements:
            if isinstance(statement, ast.Assign):
                found.append((statement.targets[0], statement.value))
            elif isinstance(statement, ast.AnnAssign) and statement.value:
                found.append((statement.target, statement.value))
        return found

    def reads(self, expression: str) -> bool:
        """Whether the line, and not only a block below it, reads this expression."""
        nodes = [n for s in self.statements for n in ast.walk(s) if isinstance(n, ast.expr)]
        if any(hasattr(statement, "body") for statement in self.statements):
            nodes = [node for node in nodes if node.lineno == self.number]
        loads = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load))
        return any(ast.unparse(node) == expression for node in loads)

    @cached_property
    def calls(self) -> list[ast.Call]:
        nodes = (node for statement in self.statements for node in ast.walk(statement))
        calls = (node for node in nodes if isinstance(node, ast.Call))
        return [call for call in calls if call.lineno <= self.number <= end(call)[0]]

    def calls_of(self, function: str) -> list[ast.Call]:
        """The line's calls of a function or method, such as `ndarray.get`, by its last name."""
        name = function.split(".")[-1]
        return [call for call in self.calls if ast.unparse(call.func).split(".")[-1] == name]

    def call_of(self, function: str) -> ast.Call | None:
        return next(iter(self.calls_of(function)), None)

    def operand(self, method: str) -> ast.expr:
        """The variable that a method of a tensor reads."""
        match self.call_of(method):
            case ast.Call(ast.Attribute(_, "copy_"), [node, *_]) | ast.Call(ast.Attribute(node)):
                if isinstance(node, ast.Name | ast.Attribute) and ".Tensor." in method:
                    return node
        raise NoEdit

    @cached_property
    def cuda_object(self) -> str:
        """The user's name for `cuda` here, such as `self.gpu`."""
        for node in (*self.calls, *ast.walk(self.scopes[0])):
            match node:
                case ast.Call(ast.Attribute(receiver, method)) if method in CALLS:
                    return ast.unparse(receiver)
        raise NoEdit

    def stream_given(self, function: str = "", name: str = "") -> ast.expr | None:
        """The stream that the line's call is given, or else that of an enclosing `with`.

        A `with` may hold other things too, so an expression that says `name` is preferred.
        """
        given = [k.value for call in self.calls for k in call.keywords if k.arg == "stream"]
        if (call := self.call_of(function)) and call.args:
            if function.endswith("Async"):
                given.append(call.args[-1])
            elif _STREAM_POSITIONS.get(function, len(call.args)) < len(call.args):
                given.append(call.args[_STREAM_POSITIONS[function]])
        given += (stream for _, stream in self._stream_contexts)
        given = [node for node in given if is_pure(node) and not isinstance(node, ast.Constant)]
        named = [node for node in given if ast.unparse(node) == name]
        return next(iter(named or given), None)

    @property
    def stream_given_by_block(self) -> ast.expr | None:
        return next((stream for _, stream in self._stream_contexts if is_pure(stream)), None)

    @cached_property
    def _stream_contexts(self) -> list[tuple[ast.With, ast.expr]]:
        """What may be a stream in each `with` around the line, innermost first."""
        found = []
        for block in self._blocks:
            if not isinstance(block, ast.With):
                continue
            for item in reversed(block.items):
                match item.context_expr:
                    case ast.Call(func, [stream]) if ast.unparse(func).endswith(_MAKE_CURRENT):
                        found.append((block, stream))
                    case held if is_pure(held) or "stream" in ast.unparse(item).lower():
                        found.append((block, item.optional_vars or held))
        return found

    @cached_property
    def stream_block(self) -> ast.With | None:
        """The `with` that chooses the line's stream, if no loop lies between the two."""
        if not self._stream_contexts:
            return None
        block, _ = self._stream_contexts[0]
        between = self.ancestors[1 : self.ancestors.index(block)]
        return None if any(isinstance(node, LOOPS) for node in between) else block

    @property
    def stream_blocks(self) -> list[ast.With]:
        """Each `with` on the way here that may choose the stream of a line that is added here."""
        blocks = (block for line in self.stack for block, _ in line._stream_contexts)
        return [block for block in blocks if block is not self.statement]

    @property
    def is_in_default_stream(self) -> bool:
        """Whether nothing has chosen a stream for a line that is added here."""
        is_set = any("set_stream" in file.text for file in (self.file, *self.file.cells))
        return not is_set and not self.stream_blocks

    def sees(self, expression: str) -> bool:
        """Whether this is an expression whose variables exist here."""
        try:
            nodes = ast.walk(ast.parse(expression, mode="eval"))
        except SyntaxError:
            return False
        return all(node.id in self._visible for node in nodes if isinstance(node, ast.Name))

    def name_of(self, path: str) -> str | None:
        """What this line can call a module or a member of one, or None if it must be imported."""
        for name, imported in self._visible.items():
            if imported and f"{path}.".startswith(f"{imported}."):
                return name + path.removeprefix(imported)
        package = path.partition(".")[0]
        is_from_unseen_cell = package in self.file.names and package not in self._visible
        is_imported_later = package in _bound_in(self.scopes[0])
        return path if is_from_unseen_cell and not is_imported_later else None

    @cached_property
    def _visible(self) -> dict[str, str]:
        """Each visible name, with what it imports, if anything. The deepest imports come first."""
        visible: dict[str, str] = {}
        for scope in (*(cell.tree for cell in self.file.earlier_cells), *reversed(self.scopes)):
            visible |= _bound_in(scope, self.number if scope is self.scopes[0] else inf)
        return dict(sorted(visible.items(), key=lambda item: -len(item[1])))


def _bound_in(scope: ast.AST, imports_before: float = inf) -> dict[str, str]:
    """The names that a function or a module binds, each with what it imports, if anything."""
    bound: dict[str, str] = {}
    outer: list[str] = []
    for node in _nodes_of(scope):
        if isinstance(node, ast.arg):
            bound[node.arg] = ""
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.setdefault(node.id, "")
        elif isinstance(node, ast.Global | ast.Nonlocal):
            outer += node.names
        elif isinstance(node, ast.Import | ast.ImportFrom) and node.lineno <= imports_before:
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = alias.name if alias.asname else alias.name.split(".")[0]
                bound[alias.asname or name] = package + name
    return {name: imported for name, imported in bound.items() if name not in outer}


def _parts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]


def _nodes_of(scope: ast.AST) -> list[ast.AST]:
    """The nodes of a function or a module, less those inside its functions and classes."""
    nodes = list(ast.iter_child_nodes(scope))
    for node in nodes:
        if not isinstance(node, _SCOPES | ast.ClassDef):
            nodes += ast.iter_child_nodes(node)
    return nodes
