"""Recognises the tests in a source whose answer cannot change what a run goes on to do."""

import ast
from collections.abc import Iterator

from streamsan.trace.syntax import last_name

_PRINTS = ("print", "debug", "info", "warning", "error")
_EXITS = ("exit", "quit", "fail")
_ACTS = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


def conditions(statement: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """The conditions of a self-test, each with the answer by which the program goes on."""
    match statement:
        case ast.Assert(test):
            yield from _needed(test, True)
        case ast.If(test, body, _) if _gives_up(body):
            yield from _needed(test, False)
        case ast.If(test, _, orelse) if _gives_up(orelse):
            yield from _needed(test, True)


def _needed(test: ast.expr, answer: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The parts that must each give their answer, for the whole to give this one."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _needed(operand, not answer)
        case ast.BoolOp(op, values):
            for value in values if isinstance(op, ast.And) == answer else values[-1:]:
                yield from _needed(value, answer)
        case ast.Call(ast.Name("all" | "any" as name), [ast.GeneratorExp(item)]):
            if (name == "all") == answer:
                yield from _needed(item, answer)
        case _:
            yield test, answer


def _gives_up(body: list[ast.stmt]) -> bool:
    """Whether statements do no more than to say something and end the program."""
    if not body or not all(_calls(statement, _PRINTS) for statement in body[:-1]):
        return False
    return isinstance(body[-1], ast.Raise) or _calls(body[-1], _EXITS)


def _calls(statement: ast.stmt, names: tuple[str, ...]) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name() | ast.Attribute(ast.Name()) as function)):
            owner = last_name(getattr(function, "value", None))
            is_known = owner in ("", "sys", "pytest", "logging", "logger", "log")
            return is_known and last_name(function) in names
    return False


def printed_names(statement: ast.If) -> tuple[str, ...] | None:
    """If both branches only print, the variables that their messages are computed from."""
    prints = [*statement.body, *statement.orelse]
    if not all(_calls(inner, _PRINTS) for inner in prints):
        return None
    calls = [vars(inner)["value"] for inner in prints]
    parts = [part for call in calls for a in call.args + call.keywords for part in ast.walk(a)]
    if any(isinstance(part, _ACTS) for part in parts):
        return None
    return tuple(part.id for part in parts if isinstance(part, ast.Name))
