"""A line of traced code: its statement, the names that it can see, and its streams."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import cached_property

from lablib.checker.fixes.source import NoEdit
from lablib.checker.fixes.syntax import LOOPS, File, end, is_pure

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Module
_MAKE_CURRENT = ("stream", "StreamContext")
_STREAM_PLACES = {"ndarray.set": 1, "ndarray.get": 0, "cupy.asnumpy": 1, "Graph.launch": 0}


@dataclass(frozen=True)
class Spot:
    file: File
    line: int
    caller: Spot | None = field(default=None, compare=False)

    @property
    def way(self) -> list[Spot]:
        """The lines that led here, outermost first, and this one."""
        return [*(self.caller.way if self.caller else ()), self]

    def at(self, statement: ast.stmt) -> Spot:
        return Spot(self.file, statement.lineno, self.caller)

    @cached_property
    def row(self) -> list[ast.stmt]:
        """The innermost statements on the line."""
        around = [s for s in self.file.blocks if s.lineno <= self.line <= end(s)[0]]
        outer = {self.file.parents[statement] for statement in around}
        row = [s for s in around if s not in outer and isinstance(s, ast.stmt)]
        if not row:
            raise NoEdit
        return row

    @cached_property
    def statement(self) -> ast.stmt:
        """What new lines go around: never an `elif`, nor a part of a one-line `with`."""
        statement = self.row[-1]
        while isinstance(outer := self.file.parents[statement], ast.stmt) and (
            self.file.segment(statement).startswith("elif ")
            or (isinstance(outer, ast.With) and outer.lineno == end(outer)[0])
        ):
            statement = outer
        return statement

    @cached_property
    def around(self) -> list[ast.AST]:
        """The statement and all that encloses it, out to the module."""
        nodes: list[ast.AST] = [self.row[-1]]
        while nodes[-1] in self.file.parents:
            nodes.append(self.file.parents[nodes[-1]])
        return nodes

    @cached_property
    def scopes(self) -> list[ast.AST]:
        return [node for node in self.around[1:] if isinstance(node, _SCOPES)]

    def is_beside(self, other: Spot) -> bool:
        return self.scopes[0] is other.scopes[0]

    @cached_property
    def owner(self) -> ast.ClassDef | None:
        """The class that `self` stands for here."""
        return next((node for node in self.around if isinstance(node, ast.ClassDef)), None)

    def outermost(self, scope: ast.AST) -> ast.stmt:
        """The statement of `scope`'s own body that holds this line."""
        statement = self.around[self.around.index(scope) - 1]
        assert isinstance(statement, ast.stmt)
        return statement

    @cached_property
    def targets(self) -> list[ast.expr]:
        """What the line assigns to, with tuples taken apart."""
        whole = [t for s in self.row if isinstance(s, ast.Assign) for t in s.targets[:1]]
        whole += [s.target for s in self.row if isinstance(s, ast.AnnAssign)]
        return [part for target in whole for part in getattr(target, "elts", [target])]

    def mentions(self, expression: str) -> bool:
        """Whether the line, and not only a block below it, reads this expression."""
        blocks = [s for s in self.row if hasattr(s, "body")]
        nodes = (n for s in self.row for n in ast.walk(s) if isinstance(n, ast.expr))
        return any(
            ast.unparse(node) == expression and isinstance(getattr(node, "ctx", 0), ast.Load)
            for node in nodes
            if not blocks or node.lineno == self.line
        )

    @cached_property
    def calls(self) -> list[ast.Call]:
        nodes = (node for statement in self.row for node in ast.walk(statement))
        calls = (node for node in nodes if isinstance(node, ast.Call))
        return [call for call in calls if call.lineno <= self.line <= end(call)[0]]

    def call_of(self, api: str) -> ast.Call | None:
        name = api.rpartition(".")[2]
        return next((c for c in self.calls if ast.unparse(c.func).split(".")[-1] == name), None)

    def operand(self, api: str) -> ast.expr:
        """The variable that a method of a tensor reads."""
        match self.call_of(api):
            case ast.Call(ast.Attribute(_, "copy_"), [node, *_]) | ast.Call(ast.Attribute(node)):
                if isinstance(node, ast.Name | ast.Attribute) and ".Tensor." in api:
                    return node
        raise NoEdit

    def stream_given(self, api: str, name: str = "") -> ast.expr | None:
        """The stream that the line's call is given, or else that of an enclosing `with`.

        A `with` may hold other things too, so one that says `name` is preferred.
        """
        given = [k.value for call in self.calls for k in call.keywords if k.arg == "stream"]
        if (call := self.call_of(api)) and (place := _STREAM_PLACES.get(api, -1)) < len(call.args):
            given += call.args[place:][:1] * (api in _STREAM_PLACES or api.endswith("Async"))
        given += (stream for _, stream in self._streams_around)
        given = [node for node in given if is_pure(node) and not isinstance(node, ast.Constant)]
        return min(given, key=lambda node: ast.unparse(node) != name, default=None)

    @cached_property
    def _streams_around(self) -> list[tuple[ast.With, ast.expr]]:
        """What may be a stream in each `with` around the line, innermost first."""
        found = []
        for block in self.around[: self.around.index(self.scopes[0])]:
            for item in reversed(block.items) if isinstance(block, ast.With) else ():
                assert isinstance(block, ast.With)
                match item.context_expr:
                    case ast.Call(func, [stream]) if ast.unparse(func).endswith(_MAKE_CURRENT):
                        found.append((block, stream))
                    case held if is_pure(held) or "stream" in ast.unparse(item).lower():
                        found.append((block, item.optional_vars or held))
        return found

    @cached_property
    def stream_block(self) -> ast.With | None:
        """The `with` that chooses the line's stream, if both run equally often."""
        for block, _ in self._streams_around[:1]:
            inside = self.around[1 : self.around.index(block)]
            return None if any(isinstance(node, LOOPS) for node in inside) else block
        return None

    @property
    def is_in_default_stream(self) -> bool:
        """Whether nothing has chosen a stream for a line that is added here."""
        chosen = (block for spot in self.way for block, _ in spot._streams_around)
        return "set_stream" not in self.file.text and all(b is self.statement for b in chosen)

    def sees(self, expression: str) -> bool:
        """Whether this is an expression whose variables exist here."""
        try:
            nodes = ast.walk(ast.parse(expression, mode="eval"))
        except SyntaxError:
            return False
        return all(node.id in self._bound for node in nodes if isinstance(node, ast.Name))

    def imported(self, module: str) -> str | None:
        """What this line can call a module."""
        for name, origin in self._bound.items():
            if origin and f"{module}.".startswith(f"{origin}."):
                return name + module.removeprefix(origin)
        package = module.partition(".")[0]
        is_from_another_cell = package in self.file.names and package not in self._bound
        return module if is_from_another_cell else None

    @cached_property
    def _bound(self) -> dict[str, str]:
        """Each visible name, with the module that it stands for, if any."""
        bound: dict[str, str] = {}
        for scope in reversed(self.scopes):
            pending = list(ast.iter_child_nodes(scope))
            for node in pending:
                if not isinstance(node, _SCOPES | ast.ClassDef):
                    pending += ast.iter_child_nodes(node)
                if isinstance(node, ast.arg):
                    bound[node.arg] = ""
                elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    bound.setdefault(node.id, "")
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    for alias in node.names:
                        name = alias.name if alias.asname else alias.name.split(".")[0]
                        bound[alias.asname or name] = package + name
        return dict(sorted(bound.items(), key=lambda item: -len(item[1])))
