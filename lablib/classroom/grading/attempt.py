"""One answer against the instructor's exercise. This runs in a process of its own."""

import ast
import inspect
import os
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from IPython.display import display

from lablib.classroom import traced
from lablib.classroom.course import SHIPPED
from lablib.classroom.exercises import Exercise
from lablib.classroom.grading.code import Statement, Value
from lablib.classroom.marking.child import attempt
from lablib.classroom.marking.rubric import VALUES, Rubric
from lablib.classroom.statements import Definition, run_code
from lablib.errors import LabError
from lablib.programs.model import Program
from lablib.recordings.keys import program_key
from lablib.tracing.hooks import is_replaced

_LONGEST_HINT = 5000


class Finding(NamedTuple):
    """`criteria` is empty if the answer could not be run, and then `hint` says why.

    `calls` is the same for answers that make the same CUDA calls.
    """

    criteria: dict[str, bool]
    hint: str | None
    calls: str = ""


def try_answer(exercise: Value, answer: Value, folder: str, seconds: float) -> Finding | LabError:
    """Gives an error where the fault is the instructor's, or this machine's."""
    os.chdir(folder)
    sys.path.append(folder)
    os.environ.update(LABLIB_MODE="recorded", CUDA_VISIBLE_DEVICES="", MPLBACKEND="agg")
    traced.LIMITS["seconds"] = max(traced.LIMITS["seconds"], round(seconds / 2))
    with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
        own, failure = _evaluate(exercise, "the instructor's ")
        if not isinstance(own, Exercise):
            problem = failure or f"{exercise.expression} is not an exercise."
            return LabError(problem, "Install what it lacks, or mend the lab and assign it again.")
        marker = _marker(own)
        value, failure = _evaluate(answer, "")
        if _is_ours(value):
            failure = "This is the course's own function. Write the answer in your notebook."
        finding = Finding({}, failure) if failure else _judge(own, value)
    if any(vars(owner).get(name) is not part for owner, name, part in marker):
        return Finding({}, "Your code changes the marker, so it cannot be marked.")
    return finding._replace(hint=finding.hint and str(finding.hint)[:_LONGEST_HINT])


def _is_ours(answer: Any) -> bool:
    origin = answer.origin if isinstance(answer, Program) else None
    function = origin.function if origin else answer
    if not inspect.isfunction(function):
        return False
    file = Path(inspect.unwrap(function).__code__.co_filename)
    return file.is_relative_to(SHIPPED.path) or str(function.__module__).startswith("lablib.")


def _judge(exercise: Exercise, answer: Any) -> Finding:
    mark = exercise.judge(answer)
    if isinstance(mark, traced.TracedMark):
        criteria = mark.criteria
    elif isinstance(exercise.hint_for, Rubric):
        criteria = exercise.hint_for.criteria(mark.program) if mark.program else {}
    else:
        return Finding({VALUES: mark.passed}, mark.hint)
    if mark.program is None:
        return Finding({}, mark.hint)
    return Finding(criteria, mark.hint, program_key(mark.program))


def _evaluate(value: Value, whose: str) -> tuple[Any, str | None]:
    """As in a notebook, a statement that fails does not stop the next."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    scope, failures = vars(main), []
    scope["display"] = display
    for statement in value.statements:
        if not isinstance(statement.node, Definition):
            for module in filter(is_replaced, imported(statement.node)):
                _stand_for(module)
        place = f"{whose}{statement.place}, line {statement.lines.start + 1}"
        code = "\n" * statement.lines.start + statement.code
        if did := attempt(run_code, (code, f"<{place}>", scope))[1]:
            failures.append(f"In {whose}{statement.place}, `{_first_line(statement)}` {did}.")
    result, did = attempt(eval, (value.expression, scope))
    return result, did and " ".join([*failures, f"`{value.expression[:60]}` {did}."])


def _first_line(statement: Statement) -> str:
    return next(line for line in statement.code.split("\n") if not line.startswith("@"))[:60]


def imported(node: ast.AST) -> list[str]:
    """The modules that a statement imports, with `lablib.gpu` however it is written."""
    modules = []
    for part in ast.walk(node):
        if isinstance(part, ast.Import):
            modules += [alias.name for alias in part.names]
        elif isinstance(part, ast.ImportFrom) and part.module == "lablib":
            modules += ["lablib.gpu" for alias in part.names if alias.name == "gpu"]
        elif isinstance(part, ast.ImportFrom) and part.module:
            modules.append(part.module)
    return modules


def is_installed(module: str) -> bool:
    return is_replaced(module) or find_spec(module.partition(".")[0]) is not None


def _stand_for(name: str) -> ModuleType:
    """A learner with a GPU may import CuPy above the answer. The tracer swaps these names."""
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)

        def part(attribute: str) -> type:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            setattr(module, attribute, made := type(attribute, (), {"__module__": name}))
            return made

        vars(module).update(__getattr__=part, __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(_stand_for(parent), child, module)
    return sys.modules[name]


def _marker(exercise: Exercise) -> list[tuple[Any, str, Any]]:
    """Each function that a mark depends on, with its owner and its name there."""
    packages = "lablib.classroom.", "lablib.checker."
    modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
    classes = [
        part
        for module in modules
        for part in vars(module).values()
        if isinstance(part, type) and part.__module__ == module.__name__
    ]
    return [
        (owner, name, part)
        for owner in (exercise, *modules, *classes)
        for name, part in vars(owner).items()
        if callable(part) or isinstance(part, property)
    ]
