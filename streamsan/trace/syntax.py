"""The expression that a frame of the user's is evaluating, and where its value goes from there."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import FrameType

from streamsan.program.parts import cell_of

_PRINTERS = {"print", "pprint", "debug", "info", "warning", "error", "warn"}
_PURE = """abs array asarray decode dict enumerate float fmean format int isfinite items join len
    list max mean median min percentile round sort sorted std stdev str sum tuple values zip"""
_COLLECTS = ("append", "extend", "add")


class Tree:
    """A file's syntax, with each node's parent. A cell's globals may be used by other cells."""

    def __init__(self, text: str, is_cell: bool = False) -> None:
        self._is_cell = is_cell
        try:
            self.root = ast.parse(text)
        except (SyntaxError, ValueError):
            self.root = ast.Module([], [])
        self.nodes = list(ast.walk(self.root))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.statements: dict[tuple[int | None, int | None], ast.AST] = {
            (node.lineno, node.col_offset): node
            for node in self.nodes
            if isinstance(node, ast.stmt)
        }

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """What encloses a node, from the inside out to its function or module."""
        while node in self.parents and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node = self.parents[node]
            yield node

    def looks_under_lock(self, line: int) -> bool:
        """Whether the code that holds the lock taken on a line tests a value, or takes one out."""
        parts = [part for statement in self._under_lock(line) for part in ast.walk(statement)]
        for part in parts:
            if hasattr(part, "test") or isinstance(part, ast.Return | ast.For | ast.Yield):
                return True
            is_bound = isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
            if is_bound and not isinstance(self.parents[part], ast.AugAssign):
                return True
        return False

    def _under_lock(self, line: int) -> list[ast.AST]:
        """A `with` block's body, or the statements from an `acquire` to the next `release`."""
        starts = [node for (first, _), node in self.statements.items() if first == line]
        for statement in starts:
            if isinstance(statement, ast.With):
                return list(statement.body)
        held: list[ast.AST] = []
        for statement in ast.iter_child_nodes(self.parents[starts[0]]) if starts else ():
            if getattr(statement, "lineno", 0) >= line:
                held.append(statement)
                if any(last_name(part) == "release" for part in ast.walk(statement)):
                    break
        return held

    def is_only_printed(self, node: ast.AST, may_be_tested: bool = False) -> bool:
        """Whether a value, and all that is computed from it, goes nowhere but into messages."""
        pending, met = [node], {node}
        while pending:
            followers = self._followers(pending.pop(), may_be_tested)
            if followers is None:
                return False
            pending += set(followers) - met
            met.update(followers)
        return True

    def _followers(self, node: ast.AST, may_be_tested: bool) -> list[ast.AST] | None:
        """The expressions that get a node's value next. None if it goes where it is not seen."""
        parent = self.parents[node]
        if node is getattr(parent, "test", None) or isinstance(parent, ast.BoolOp):
            if not may_be_tested:
                return None
            return [parent] if isinstance(parent, ast.expr) else []
        match parent:
            case ast.comprehension(ifs=conditions) if node in conditions:
                return [self.parents[parent]] if may_be_tested else None
            case ast.Expr() | ast.Assert() | ast.Raise():
                return []
            case ast.Call(ast.Attribute(owner, name)) if name in _COLLECTS:
                return [] if node is parent.func else self._readers(owner)
            case ast.Call(function, _, keywords) if last_name(function) in _PRINTERS:
                files = [last_name(keyword.value) for keyword in keywords if keyword.arg == "file"]
                return [] if set(files) <= {"stdout", "stderr"} else None
            case ast.Call(function):
                return [parent] if last_name(function) in _PURE.split() else None
            case ast.Assign([target]) | ast.AugAssign(target) | ast.AnnAssign(target):
                return self._readers(target)
            case ast.For(target) | ast.comprehension(target):
                return self._readers(target)
            case ast.Return() if not self._is_cell:
                *_, scope = self.around(parent)
                name = getattr(scope, "name", "")
                calls = [n for n in self.nodes if isinstance(n, ast.Call)]
                return [call for call in calls if last_name(call) == name] or None
            case ast.Subscript(ctx=ast.Store()):
                return [] if node is parent.value else None
            case ast.Yield() | ast.Lambda() | ast.NamedExpr():
                return None
        return [parent] if isinstance(parent, ast.expr | ast.keyword) else None

    def _readers(self, target: ast.AST) -> list[ast.AST] | None:
        """Every use of the variables that are assigned to. An attribute can be read unseen."""
        if any(isinstance(part, ast.Attribute) for part in ast.walk(target)):
            return None
        *_, scope = self.around(target)
        if self._is_cell and scope is self.root:
            return None
        while isinstance(target, ast.Subscript):
            target = target.value
        names = {part.id for part in ast.walk(target) if isinstance(part, ast.Name)}
        uses = (node for node in self.nodes if isinstance(node, ast.Name) and node.id in names)
        return [use for use in uses if isinstance(use.ctx, ast.Load)]


def last_name(node: ast.AST | None) -> str:
    """`query` for `events[0].query()`, for `event.query` and for `query`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def tree_of(frame: FrameType) -> Tree:
    file = frame.f_code.co_filename
    return _tree("".join(linecache.getlines(file)), cell_of(file) is not None)


_tree = lru_cache(maxsize=16)(Tree)


def expression_at(frame: FrameType) -> tuple[Tree, ast.AST | None]:
    """The call or the attribute is found by its end, which rewriting leaves where it was."""
    tree, (_, line, _, column) = tree_of(frame), _position(frame)
    nodes = (node for node in tree.nodes if isinstance(node, ast.Call | ast.Attribute))
    found = (node for node in nodes if (node.end_lineno, node.end_col_offset) == (line, column))
    return tree, next(found, None)


def may_catch(frame: FrameType) -> bool:
    """Whether a frame might go on after an error on its current line."""
    tree = tree_of(frame)
    if not tree.statements:
        return bool(frame.f_code.co_exceptiontable)
    return _tree_catches(tree, frame.f_lineno)


@lru_cache(maxsize=256)
def _tree_catches(tree: Tree, line: int) -> bool:
    swallowing = {"suppress", "raises", "assertRaises", "ExitStack"}
    for node in tree.nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and any(map(_swallows, ast.walk(node))):
            swallowing.add(node.name)
    for node in tree.nodes:
        if not isinstance(node, ast.Try | ast.TryStar | ast.With):
            continue
        if node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0):
            managers = {last_name(item.context_expr) for item in getattr(node, "items", ())}
            if managers & swallowing or any(map(_swallows, getattr(node, "handlers", ()))):
                return True
    return False


def _swallows(node: ast.AST) -> bool:
    """Whether this is a handler or an `__exit__` after which a failed self-test may be over."""
    if isinstance(node, ast.ExceptHandler):
        is_unrelated = last_name(node.type) in ("ImportError", "KeyboardInterrupt")
        return not is_unrelated and not isinstance(node.body[-1], ast.Raise)
    if isinstance(node, ast.FunctionDef) and node.name == "__exit__":
        results = [part.value for part in ast.walk(node) if isinstance(part, ast.Return)]
        return any(result and getattr(result, "value", True) for result in results)
    return False


def statement_at(frame: FrameType) -> ast.AST | None:
    """For a hook that stands before a statement."""
    line, _, column, _ = _position(frame)
    return tree_of(frame).statements.get((line, column))


def _position(frame: FrameType) -> tuple[int | None, ...]:
    return next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
