"""A hash of our code that a measurement runs, which the result's key does not cover.

Definitions are found by name alone, so moving one to another file keeps the hash. If two have the
same name, both count.
"""

import ast
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from lablib.recordings.format import digest
from lablib.recordings.syntax import syntax
from streamsan.program.packages import OUR_MODULES

ROOT = Path(__file__).parents[2]
MEASURING_CODE = (
    "lablib/gpu/*",
    "lablib/live/executor.py",
    "lablib/live/runner.py",
    "lablib/loading/*",
    "streamsan/program/calls.py",
    "streamsan/program/flow.py",
    "streamsan/program/kernels.cu",
    "streamsan/program/stamps.py",
)
_C_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|\S)', re.DOTALL)


def fingerprint(code: Any) -> str:
    """A hash of the definitions that `code` uses, directly or through other definitions."""
    definitions = _definitions(ROOT)
    reached: set[str] = set()
    names = names_in(code)
    while new := names.intersection(definitions) - reached:
        reached |= new
        names = {name for found in new for _, uses in definitions[found] for name in uses}
    return digest(sorted(hashed for name in reached for hashed, _ in definitions[name]))


def names_in(tree: Any) -> set[str]:
    if isinstance(tree, dict | list):
        return set().union(*map(names_in, tree.values() if isinstance(tree, dict) else tree))
    return {tree} if isinstance(tree, str) else set()


@cache
def _definitions(root: Path) -> dict[str, list[tuple[str, set[str]]]]:
    """By name, each definition's hash and the names in it. A C file goes by its quoted name."""
    found = defaultdict(list)
    for file in (file for pattern in MEASURING_CODE for file in root.glob(pattern)):
        if file.suffix in (".c", ".cu"):
            tokens = filter(None, _C_TOKEN.findall(file.read_text(encoding="utf-8")))
            found[ascii(file.name)].append((digest(list(tokens)), set[str]()))
        elif file.suffix == ".py":
            for node in _Essentials().visit(ast.parse(file.read_bytes())).body:
                tree = syntax(node)
                for name in _names_defined(node):
                    found[name].append((digest(tree), names_in(tree)))
    return dict(found)


def _names_defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


class _Essentials(ast.NodeTransformer):
    """Leaves out where code is imported from, and the wording of errors."""

    def visit_Import(self, node: ast.AST) -> None:
        return None

    def visit_ImportFrom(self, node: ast.AST) -> None:
        return None

    def visit_Raise(self, node: ast.AST) -> ast.AST:
        return ast.Raise()

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_module = isinstance(node.value, str) and node.value.startswith(OUR_MODULES)
        return ast.Constant("lablib") if is_module else node
