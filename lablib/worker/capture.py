"""Packs a function, with what it uses from outside itself, for the worker and for its key."""

from __future__ import annotations

import ast
import builtins
import dis
import importlib
import inspect
import marshal
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lablib.errors import BadType
from lablib.plain import plain

_IGNORED = {"decorator_list", "returns", "annotation", "type_comment", "type_params", "kind", "ctx"}


class Module(NamedTuple):
    name: str


class Packed(NamedTuple):
    """`tree` is None where Python kept no source, so the function can run but has no key."""

    code: bytes
    defaults: tuple[Any, ...] | None
    keyword_defaults: dict[str, Any] | None
    uses: dict[str, Any]
    tree: Any

    def identity(self) -> Any:
        """Plain data that changes when the function's meaning does, or None without source."""
        uses = {name: _identity(value) for name, value in self.uses.items()}
        if self.tree is None or None in uses.values():
            return None
        return [self.tree, plain(self.defaults), plain(self.keyword_defaults), uses]

    def unpack(self) -> Callable[..., Any]:
        code = marshal.loads(self.code)
        scope = {name: _revive(value) for name, value in self.uses.items()}
        cells = tuple(types.CellType(scope.get(name)) for name in code.co_freevars)
        function = types.FunctionType(code, scope, None, self.defaults, cells)
        function.__kwdefaults__ = self.keyword_defaults
        scope.setdefault(code.co_name, function)
        for name, cell in zip(code.co_freevars, cells, strict=True):
            cell.cell_contents = scope[name]
        scope["__builtins__"] = builtins
        return function


def pack(function: Any, callers: tuple[Any, ...] = ()) -> Packed:
    code = function.__code__
    outside = {
        name: function.__globals__[name]
        for name in _globals_read(code)
        if name in function.__globals__
    }
    outside |= {
        name: cell.cell_contents
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    }
    uses = {
        name: _pack_value(name, value, (*callers, function))
        for name, value in outside.items()
        if getattr(value, "__wrapped__", value) is not function
    }
    return Packed(
        marshal.dumps(code), function.__defaults__, function.__kwdefaults__, uses, _tree(function)
    )


def _pack_value(name: str, value: Any, callers: tuple[Any, ...]) -> Any:
    user = callers[-1]
    if isinstance(value, types.ModuleType):
        return Module(value.__name__)
    function = getattr(value, "__wrapped__", value)
    if inspect.isfunction(function) and function.__globals__ is user.__globals__:
        if function not in callers:
            return pack(function, callers)
    elif callable(value) and getattr(value, "__module__", None) != user.__module__:
        return value
    try:
        plain(value)
    except BadType:
        raise BadType(
            f"{user.__name__} uses {name} from outside itself, and a {type(value).__name__} "
            "cannot be sent to the GPU's worker process.",
            f"Make {name} inside the function.",
        ) from None
    return value


def _revive(value: Any) -> Any:
    if isinstance(value, Module):
        return importlib.import_module(value.name)
    return value.unpack() if isinstance(value, Packed) else value


def _identity(value: Any) -> Any:
    if isinstance(value, Packed):
        return value.identity()
    return ["callable", getattr(value, "__name__", "")] if callable(value) else [plain(value)]


def _globals_read(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_read(constant)


def _tree(function: Any) -> Any:
    try:
        source = inspect.getsource(function)
        module = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):
        return None
    definition = next(
        (n for n in ast.walk(module) if isinstance(n, ast.FunctionDef | ast.Lambda)), None
    )
    if isinstance(definition, ast.FunctionDef):
        definition.name = ""
    return definition and _syntax(definition)


def _syntax(node: Any) -> Any:
    """A syntax tree as plain data, without what differs between Pythons or has no effect."""
    if isinstance(node, list):
        return [_syntax(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", _syntax([v for v in node.values if getattr(v, "value", None) != ""])]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _syntax(value) for name, value in ast.iter_fields(node) if name not in _IGNORED}
    return [type(node).__name__, {name: v for name, v in fields.items() if v not in (None, [])}]


def _says_nothing(node: Any) -> bool:
    """A docstring, or another constant that stands alone."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
