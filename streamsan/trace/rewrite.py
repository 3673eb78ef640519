"""Rewrites source code so that each operation first shows its operands to a hook.

The hooks hand their operands back, and the operation itself still runs in the user's own frame.
So `super()`, `locals()`, warnings and the moment at which an object is dropped stay as they were.
"""

import ast
from types import CodeType, ModuleType
from typing import Any

from streamsan.trace import self_tests

GPU_LIBRARIES = (
    *(
        "numba.cuda",
        "numba_cuda",
        "pycuda",
        "jax",
        "jaxlib",
        "tensorflow",
        "triton",
        "warp",
        "taichi",
        "paddle",
    ),
    *("cudf", "cuml", "rmm", "kvikio", "nvmath", "cuda.core"),
)
_HOOKS = "\0the hooks\0"
"""A constant that is replaced by the hooks' module, so that no namespace gains a name."""
_OPERATORS = {"Mult": "mul", "MatMult": "matmul", "Div": "truediv", "BitXor": "xor"}
_OPERATORS |= {"BitOr": "or_", "BitAnd": "and_", "NotEq": "ne", "LtE": "le", "GtE": "ge"}
_OPERATORS |= {"In": "contains", "NotIn": "contains"}
"""The functions in `operator` that are not named as their syntax nodes are."""
_IN_PLACE: dict[type[ast.operator], str] = {
    ast.Add: "iadd",
    ast.Sub: "isub",
    ast.Mult: "imul",
    ast.MatMult: "imatmul",
    ast.Div: "itruediv",
    ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod",
    ast.Pow: "ipow",
    ast.LShift: "ilshift",
    ast.RShift: "irshift",
    ast.BitAnd: "iand",
    ast.BitOr: "ior",
    ast.BitXor: "ixor",
}
_DATA_ATTRIBUTES = ("value", "raw", "ctypes", "__array_interface__")
_USE_VARIABLES = (
    *(ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Delete, ast.Assert),
    *(ast.If, ast.While, ast.For, ast.With, ast.Match),
)
_MODES = {ast.Module: "exec", ast.Interactive: "single", ast.Expression: "eval"}
_LEFT_ALONE = ("annotation", "returns", "pattern", "type_params")


def rewritten(tree: ast.mod, file: str, hooks: ModuleType, flags: int = 0) -> CodeType:
    def bind(code: CodeType) -> CodeType:
        constants = [
            bind(c) if isinstance(c, CodeType) else hooks if type(c) is str and c == _HOOKS else c
            for c in code.co_consts
        ]
        return code.replace(co_consts=(*constants, hooks))

    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    return bind(compile(tree, file, _MODES[type(tree)], flags, dont_inherit=True))


def is_gpu_library(module: str) -> bool:
    return any(f"{module}.".startswith(f"{library}.") for library in GPU_LIBRARIES)


def _call(function: ast.expr, at: Any, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(function, list(arguments), []), at)


def _hook(path: str, at: Any, *arguments: ast.expr) -> ast.Call:
    start: Any = {"lineno": at.lineno, "end_lineno": at.lineno}
    start |= {"col_offset": at.col_offset, "end_col_offset": at.col_offset}
    function: ast.expr = ast.Constant(_HOOKS, **start)
    for name in path.split("."):
        function = ast.Attribute(function, name, ast.Load(), **start)
    return _call(function, at, *arguments)


def _before_statement(node: ast.stmt) -> ast.stmt:
    """`if host_functions.pending: before_statement()`, which costs little if none are."""
    note = ast.copy_location(ast.Expr(_hook("before_statement", node)), node)
    return ast.copy_location(
        ast.If(_hook("effects.host_functions.pending", node).func, [note], []), node
    )


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or (
        isinstance(node, ast.UnaryOp) and _is_literal(node.operand)
    )


def _shown_to(hook: str, node: ast.expr, *more: ast.expr) -> ast.expr:
    return node if _is_literal(node) else _hook(hook, node, node, *more)


def _tested(node: ast.expr) -> ast.expr:
    """The hook goes inside `and`, `or` and `not`, or Python would test a value twice."""
    if isinstance(node, ast.BoolOp):
        node.values[-1] = _tested(node.values[-1])
    elif isinstance(node, ast.IfExp):
        node.body, node.orelse = _tested(node.body), _tested(node.orelse)
    elif not isinstance(node, ast.Compare | ast.UnaryOp) and not hasattr(node, "is_new_value"):
        return _shown_to("tested", node)
    return node


def _nesting(target: ast.expr) -> Any:
    """None for one name, and for an unpacking a tuple of its parts' nestings."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(... if isinstance(t, ast.Starred) else _nesting(t) for t in target.elts)
    return None


def _name_in_operator(op: ast.AST) -> str:
    name = type(op).__name__
    return _OPERATORS.get(name, name.lower())


def _branches(node: ast.expr) -> bool:
    """Whether a hook around this condition would have one of its parts tested twice."""
    is_chain = isinstance(node, ast.Compare) and len(node.ops) > 1
    return is_chain or isinstance(node, ast.BoolOp | ast.IfExp)


def _is_range(node: ast.Compare) -> bool:
    """Whether it is like `0 < x <= n`, whose last operand may as well be evaluated first."""
    are_orders = all(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
    last = node.comparators[-1]
    return len(node.ops) == 2 and are_orders and (_is_literal(last) or isinstance(last, ast.Name))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._harmless: dict[ast.AST, tuple[str, Any]] = {}
        """The conditions that unknown values may decide, each with its hook and an argument."""

    def _find_harmless_conditions(self, node: ast.AST) -> None:
        for condition, answer in self_tests.conditions(node):
            self._harmless[condition] = "self_test", answer
        if isinstance(node, ast.If) and not _branches(node.test):
            names = self_tests.printed_names(node)
            if names is not None:
                self._harmless[node.test] = "reported", names

    def visit(self, node: Any) -> Any:
        """Rewrite a node's children, and then the node."""
        self._find_harmless_conditions(node)
        for name, child in ast.iter_fields(node):
            if isinstance(child, ast.AST) and name not in _LEFT_ALONE:
                setattr(node, name, self.visit(child))
            elif isinstance(child, list) and name not in _LEFT_ALONE:
                parts = [self.visit(c) if isinstance(c, ast.AST) else c for c in child]
                child[:] = [p for part in parts for p in (part if type(part) is list else [part])]
        for name in ("test", "guard"):
            if getattr(node, name, None):
                setattr(node, name, _tested(getattr(node, name)))
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            node.body.insert(0, ast.copy_location(ast.Expr(_hook("tick", node)), node))
        rewrite = getattr(self, f"_{type(node).__name__}", None)
        rewritten = (rewrite and rewrite(node)) or node
        if node in self._harmless:
            hook, argument = self._harmless[node]
            return _hook(hook, node, rewritten, ast.Constant(argument))
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, _USE_VARIABLES) and not is_docstring:
            return [_before_statement(node), rewritten]
        return rewritten

    def _Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        is_spread = any(isinstance(a, ast.Starred) for a in node.args) or any(
            keyword.arg is None for keyword in node.keywords
        )
        if isinstance(function, ast.Attribute) and not is_spread:
            assert function.end_lineno and function.end_col_offset
            if function.end_lineno != node.lineno:  # Python puts a method call on its name's line.
                node.lineno = function.end_lineno
                node.col_offset = max(0, function.end_col_offset - len(function.attr))
        node.func = _hook("callee", node, function)
        return _call(_hook("finish", node, node), node)

    def _BinOp(self, node: ast.BinOp) -> ast.expr:
        if _is_literal(node.right) or (_is_literal(node.left) and not isinstance(node.op, ast.Mod)):
            node.left = _shown_to("operand", node.left)
            node.right = _shown_to("operand", node.right)
            return node
        hook = "formatted" if isinstance(node.op, ast.Mod) else "operands"
        return self._operation(node, node.op, hook, node.left, node.right)

    def _Compare(self, node: ast.Compare) -> ast.expr:
        first, operands = node.ops[0], [node.left, *node.comparators]
        if len(node.ops) == 1 and isinstance(first, ast.In | ast.NotIn):
            found = self._operation(node, first, "searched", *operands)
            if isinstance(first, ast.In):
                return found
            return ast.copy_location(ast.UnaryOp(ast.Not(), found), node)
        by_value = [not isinstance(op, ast.Is | ast.IsNot) for op in node.ops]
        if by_value == [True] and not any(map(_is_literal, operands)):
            return self._operation(node, first, "compared", *operands)
        if self._harmless.get(node) == ("self_test", True) and _is_range(node):
            names: Any = tuple(map(_name_in_operator, node.ops))
            return _hook("within", node, ast.Constant(names), *operands)
        if by_value == [False] and type(getattr(operands[1], "value", None)) is bool:
            test = _hook("operator.is_" if isinstance(first, ast.Is) else "operator.is_not", node)
            return _hook("carried", node, test.func, *operands)
        node.left, *node.comparators = (
            _shown_to("ranked", operand) if any(by_value[max(n - 1, 0) : n + 1]) else operand
            for n, operand in enumerate(operands)
        )
        return node

    def _operation(self, node: ast.expr, op: ast.AST, hook: str, *operands: ast.expr) -> ast.expr:
        """Memory is read after both operands were evaluated, since the second one may wait."""
        both = ast.Starred(_hook(hook, node, *operands), ast.Load())
        operation = _hook(f"operator.{_name_in_operator(op)}", node, both)
        vars(operation)["is_new_value"] = True
        return operation

    def _UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if not isinstance(node.op, ast.Not):
            node.operand = _shown_to("operand", node.operand)
        elif _branches(node.operand):
            node.operand = _tested(node.operand)
        else:
            return _hook("chosen", node, node.operand, ast.Constant(False), ast.Constant(True))
        return node

    def _IfExp(self, node: ast.IfExp) -> ast.expr:
        """A choice between two texts is a text, and no branch."""
        texts = node.body, node.orelse
        are_texts = all(type(getattr(text, "value", None)) is str for text in texts)
        if are_texts and not _branches(node.test):
            return _hook("chosen", node, node.test, *texts)
        return node

    def _BoolOp(self, node: ast.BoolOp) -> None:
        node.values[:-1] = map(_tested, node.values[:-1])

    def _Subscript(self, node: ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Del):
            node.value = _shown_to("subscripted", node.value)
        if not isinstance(node.slice, ast.Slice | ast.Tuple):
            node.slice = _shown_to("position", node.slice)

    def _Slice(self, node: ast.Slice) -> None:
        bounds = node.lower, node.upper, node.step
        node.lower, node.upper, node.step = (b and _shown_to("position", b) for b in bounds)

    def _Attribute(self, node: ast.Attribute) -> None:
        is_data = isinstance(node.ctx, ast.Load) and node.attr in _DATA_ATTRIBUTES
        if is_data or isinstance(node.ctx, ast.Store):
            node.value = _shown_to("indexed", node.value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
            node.value = _hook(
                "updating", node, old, node.value, ast.Constant(_IN_PLACE[type(node.op)])
            )
        else:
            node.target.value = _hook("Holder", node.target, node.target.value)
            node.value = _shown_to("read", node.value)

    def _Assign(self, node: ast.Assign) -> None:
        for nesting in filter(None, map(_nesting, node.targets)):
            if any(nesting) or not isinstance(node.value, ast.Tuple):
                node.value = _shown_to("unpacked", node.value, ast.Constant(nesting))

    def _Starred(self, node: ast.Starred) -> None:
        if isinstance(node.ctx, ast.Load):
            node.value = _shown_to("unpacked", node.value)

    def _For(self, node: ast.For | ast.comprehension) -> None:
        node.iter = _shown_to("iterated", node.iter, ast.Constant(_nesting(node.target)))

    def _comprehension(self, node: ast.comprehension) -> None:
        node.ifs = [_hook("tick", node.target), *map(_tested, node.ifs)]
        if not node.is_async:
            self._For(node)

    def _Return(self, node: ast.Return | ast.Yield) -> None:
        node.value = node.value and _shown_to("returned", node.value)

    _Yield = _Return

    def _Lambda(self, node: ast.Lambda) -> None:
        node.body = _shown_to("returned", node.body)

    def _GeneratorExp(self, node: ast.GeneratorExp) -> None:
        node.elt = _shown_to("returned", node.elt)

    def _YieldFrom(self, node: ast.YieldFrom) -> None:
        node.value = _shown_to("delegated", node.value)

    def _FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = node.format_spec or ast.Constant("")
        return _hook("field", node, node.value, ast.Constant(node.conversion), spec)

    def _JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return _hook("joined", node, *node.values)

    def _Match(self, node: Any) -> None:
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        if any(isinstance(pattern, ast.MatchValue | ast.MatchSequence) for pattern in patterns):
            node.subject = _shown_to("read", node.subject)
        node.subject = _shown_to("unknowns.plain", node.subject)

    def _Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            if node.level or node.module == "__future__":
                return [node]
            names = [str(node.module), *(f"{node.module}.{name}" for name in names)]
        note = ast.Expr(_hook("imported", node, *map(ast.Constant, names)))
        return [node, ast.copy_location(note, node)]

    _ImportFrom = _Import
