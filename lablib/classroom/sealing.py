"""Puts data in the place of the code that holds an exercise's answers.

`examples` is left with its computed cases, and `choices` with digests, or in a graded release with
no answers at all. Whatever only that code needed is dropped.
"""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from lablib.classroom import naming, rehearsal
from lablib.classroom.cells import BrokenLab
from lablib.classroom.giveaways import refuse_giveaways
from lablib.classroom.released_code import Code, notebooks_in, read_release
from lablib.classroom.statements import Statement, names_read, reached_from, statements

_MAKERS = ("examples", "choices")
_LESSON = r"lessons/\w+-[0-9a-f]{8}\.py"


@lru_cache(maxsize=1)  # The hub tries a release before it replaces what it serves.
def sealed(
    contents: tuple[tuple[Path, bytes], ...], labs: tuple[Path, ...], graded: bool
) -> Mapping[Path, bytes]:
    """The files as learners get them. `labs` are the notebooks whose exercises are secret."""
    files = dict(contents)
    release, notebooks = read_release(files, labs), notebooks_in(files).values()
    with rehearsal.rehearsal(files) as run:
        computed = _computed(release, graded, run)
        edits = computed | dict.fromkeys(_orphans(release, computed, notebooks), "")
        edited = {**files, **_rewritten(release, edits)}
        unused = naming.used_by(notebooks, files) - naming.used_by(notebooks, edited)
        unused |= _stale_lessons(release)
        release = [code for code in release if code.path not in unused]
        _refuse_unsealed(release, edits)
        refuse_giveaways(release, {node for node in edits if not edits[node]}, run)
    return {name: content for name, content in edited.items() if name not in unused}


def _computed(release: Sequence[Code], graded: bool, run: rehearsal.Runner) -> dict[ast.stmt, str]:
    """The new code for each statement that makes exercises of `examples` or `choices`."""
    computed: dict[ast.stmt, str] = {}
    for code in release:
        for index, statement in enumerate(code.statements):
            if not (value := _made(statement)) or not _may_hold_answers(code, statement):
                continue
            outcome = run(rehearsal.as_data, code.script(value, index), graded)
            if outcome.failure and _calls_of_makers(code, statement):
                raise BrokenLab(
                    f"{statement.place}: working out its answers {outcome.failure}.",
                    "Nothing was handed out. It may use only the cells above it, outside their "
                    "solutions, and the files that they name.",
                )
            if outcome.value:
                new = ast.unparse(statement.node).replace(ast.unparse(value), outcome.value, 1)
                if computed.setdefault(statement.node, new) != new:
                    raise BrokenLab(
                        f"{statement.place}: another exercise has the same text and other answers.",
                        "Nothing was handed out. Give one of them another title.",
                    )
    return computed


def _made(statement: Statement) -> ast.expr | None:
    """The value that it names, or the exercise that it makes and marks at once."""
    match statement.node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Call() as value, "mark"))):
            return value
        case ast.Assign(value=ast.Call() | ast.List() | ast.Tuple() | ast.Dict() as value):
            return value
        case ast.Assign(value=ast.ListComp() | ast.DictComp() as value):
            return value
        case ast.AnnAssign(value=value):
            return value
    return None


def _may_hold_answers(code: Code, statement: Statement) -> bool:
    """Whether it is in a lesson, or in a module that uses `examples` or `choices`."""
    if code.path.suffix == ".ipynb":
        return statement.file is not None
    return any(_calls_of_makers(code, each) for each in code.statements)


def _calls_of_makers(code: Code, statement: Statement) -> list[tuple[str, ast.Call]]:
    """Each call of `examples` or `choices`, under whatever name it was imported."""
    makers: dict[str, str] = {}
    for each in code.statements:
        if isinstance(each.node, ast.Import | ast.ImportFrom) and "lablib" in each.packages:
            for alias in each.node.names:
                name = alias.asname or alias.name
                prefix = "" if name == "*" else f"{name}."
                makers |= {prefix + maker: maker for maker in _MAKERS}
                if alias.name in _MAKERS:
                    makers[name] = alias.name
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    return [(makers[name], call) for call in calls if (name := ast.unparse(call.func)) in makers]


def _orphans(
    release: Sequence[Code], computed: Mapping[ast.stmt, str], notebooks: Collection[Any]
) -> set[ast.stmt]:
    """The statements that the computed ones needed, and that nothing else needs."""
    every = [(code, statement) for code in release for statement in code.statements]
    spare = {s for code, s in every if _may_hold_answers(code, s) and s.node not in computed}
    modules = {part for code in release for part in code.path.with_suffix("").parts}
    spare -= {s for s in spare if s.packages - modules}  # An answer may count on such an import.
    gives = {statement: statement.sets | statement.changes for statement in spare}
    helpers = reached_from(set().union(*map(_mentioned, computed)), gives, _mentioned)
    quoted = re.findall(r"`([^`]+)`", "\n".join(map(naming.prose_of, notebooks)))
    wanted = set(re.findall(r"\w+", " ".join(quoted)))
    for _, statement in every:
        if statement.node in computed:
            wanted |= _mentioned(ast.parse(computed[statement.node])) - {*_MAKERS}
        elif statement not in helpers:
            wanted |= _mentioned(statement.node)
    kept = reached_from(wanted, gives, _mentioned)
    return {s.node for s in helpers} - {s.node for s in kept}


def _mentioned(tree: ast.AST) -> set[str]:
    """The names that it reads, here or in another module."""
    names = names_read(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            names.update(alias.name for alias in node.names)
    return names


def _rewritten(release: Sequence[Code], edits: Mapping[ast.stmt, str]) -> dict[Path, bytes]:
    """The files that change. They lose the comments between their statements."""
    every = {s.node: s for code in release for s in code.statements}.values()
    changed = {s.file: list[str]() for s in every if s.file and s.node in edits}
    for statement in every:
        if statement.file not in changed:
            continue
        if statement.node not in edits:
            shares_a_line = len(statements(statement.code)) > 1
            code = ast.unparse(statement.node) if shares_a_line else statement.code
            changed[statement.file].append(code)
        elif edits[statement.node]:
            changed[statement.file].append(f"{rehearsal.IMPORT}\n{edits[statement.node]}")
    return {file: ("\n\n".join(parts) + "\n").encode() for file, parts in changed.items()}


def _stale_lessons(release: Sequence[Code]) -> set[Path]:
    """Those that no notebook loads, which an earlier version of a lab has left."""
    return {code.path for code in release if re.fullmatch(_LESSON, code.path.as_posix())}


def _refuse_unsealed(release: Sequence[Code], edits: Collection[ast.stmt]) -> None:
    for code in release:
        for statement in (s for s in code.statements if s.file and s.node not in edits):
            for maker, call in _calls_of_makers(code, statement):
                if maker == "choices" or not _has_plain_results(call):
                    raise BrokenLab(
                        f"{statement.place}: the answers of `{maker}` cannot be taken out.",
                        f"Nothing was handed out. Write `name = Exercise(title, {maker}(...))` as "
                        "a statement of its own. Where a case holds a function or an object of "
                        "your own class, write out the cases with their results.",
                    )


def _has_plain_results(call: ast.Call) -> bool:
    """Whether the cases of `examples` are written out, with no formula for a result."""
    match call.args:
        case [ast.List(cases)]:
            return all(
                isinstance(case, ast.Tuple) and not any(map(names_read, case.elts[1:]))
                for case in cases
            )
    return False
