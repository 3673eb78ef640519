"""One answer against the instructor's exercise. This runs in a process of its own."""

import ast
import inspect
import os
import sys
from contextlib import redirect_stdout
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, SupportsIndex

from IPython.display import display

from lablib.classroom import traced
from lablib.classroom.course import SHIPPED
from lablib.classroom.exercises import Exercise
from lablib.classroom.grading.code import Value
from lablib.classroom.marking.child import attempt
from lablib.classroom.marking.rubric import VALUES, Rubric
from lablib.classroom.statements import Definition, Statement, run_code
from lablib.errors import LabError
from lablib.recordings.keys import program_key
from streamsan.program.model import Program
from streamsan.program.packages import names_in
from streamsan.trace.hooks import is_replaced
from streamsan.wording import brief, shortened

_LONGEST_HINT = 5000
_NO_VALUE = object()
_SHELL = SimpleNamespace(run_line_magic=lambda *_: None, system=lambda *_: None)
"""Inside an answer, `%pip` and `!ls` do nothing."""


class Judgement(NamedTuple):
    """How an answer did. `hint` is None if it is right, and `criteria` empty if it cannot run.

    `calls` is the same for answers that make the same CUDA calls.
    """

    criteria: dict[str, bool]
    hint: str | None
    calls: str = ""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Is pickled as a plain call, which is all that a reply from a sandbox may hold."""
        return Judgement, tuple(self)


class Examiner:
    """Call it with an answer. It gives an error if this machine cannot mark the exercise.

    It is made while `folder` holds the instructor's files, and called once it holds the learner's.
    """

    def __init__(self, exercise: Value, starter: Value, folder: str, seconds: float) -> None:
        os.chdir(folder)
        sys.path.append(folder)
        os.environ.update(LABLIB_MODE="recorded", CUDA_VISIBLE_DEVICES="", MPLBACKEND="agg")
        traced.LIMITS["seconds"] = max(traced.LIMITS["seconds"], round(seconds / 2))
        self._exercise, failures = _evaluate(exercise, "the instructor's ")
        modules = [name for statement in starter.statements for name in _imported(statement)]
        modules += ["torch"] if getattr(self._exercise, "tensors", False) else []
        self._error = next(filter(None, map(_not_installed, modules)), None)
        if not self._error and not isinstance(self._exercise, Exercise):
            problem = " ".join(failures) or f"{exercise.expression} is not an exercise."
            self._error = LabError(problem, "Install what it lacks, or mend it and assign again.")
        self._own_modules = _modules_in(folder)
        self._folder = folder

    def __call__(self, answer: Value) -> Judgement | LabError:
        if self._error:
            return self._error
        self._forget_withheld_modules()
        marker = _marker(self._exercise)
        with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
            value, failures = _evaluate(answer, "")
            if _is_ours(value):
                return Judgement({}, "This is the course's own function. Write your own.")
            judged = Judgement({}, "") if value is _NO_VALUE else _judge(self._exercise, value)
        if any(vars(owner).get(name) is not part for owner, name, part in marker):
            return Judgement({}, "Your code changes the marker, so it cannot be marked.")
        if judged.hint is None:
            return judged
        hint = "\n".join([*failures, str(judged.hint)]).strip()
        return judged._replace(hint=hint[:_LONGEST_HINT])

    def _forget_withheld_modules(self) -> None:
        """An answer imports a module as learners got it, and not with the solutions in it."""
        for name, _ in self._own_modules.items() - _modules_in(self._folder).items():
            del sys.modules[name]
        invalidate_caches()


def _modules_in(folder: str) -> dict[str, bytes]:
    """The modules that were imported from the folder, with what their files hold now."""
    modules = {}
    for name, module in sys.modules.items():
        file = str(names_in(module).get("__file__"))
        if file.startswith(folder) and Path(file).is_file():
            modules[name] = Path(file).read_bytes()
    return modules


def _not_installed(module: str) -> LabError | None:
    """Imports a library that the starter uses. CuPy has a stand-in, and is never needed."""
    package = module.partition(".")[0]
    if is_replaced(module) or Path(package).is_dir() or Path(f"{package}.py").is_file():
        return None
    try:
        import_module(package)
    except Exception as error:  # A broken installation can raise anything.
        return LabError(
            f"It needs {'PyTorch' if package == 'torch' else package} ({brief(error)}).",
            f"Install {package}, and grade again. No GPU is needed.",
        )
    return None


def _is_ours(answer: Any) -> bool:
    origin = answer.origin if isinstance(answer, Program) else None
    function = origin.function if origin else answer
    if not inspect.isfunction(function):
        return False
    file = Path(inspect.unwrap(function).__code__.co_filename)
    return file.is_relative_to(SHIPPED.path) or str(function.__module__).startswith("lablib.")


def _judge(exercise: Exercise, answer: Any) -> Judgement:
    mark = exercise.judge(answer)
    if isinstance(mark, traced.TracedMark):
        criteria = mark.criteria
    elif isinstance(exercise.hint_for, Rubric):
        criteria = exercise.hint_for.criteria(mark.program) if mark.program else {}
    else:
        return Judgement({VALUES: mark.passed}, mark.hint)
    if mark.program is None:
        return Judgement({}, mark.hint)
    return Judgement(criteria, mark.hint, program_key(mark.program))


def _evaluate(value: Value, whose: str) -> tuple[Any, list[str]]:
    """The value, and what failed on the way. A statement that fails does not stop the next."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    scope, failures = vars(main), []
    scope.update(display=display, get_ipython=lambda: _SHELL)
    for statement in value.statements:
        if not isinstance(statement.node, Definition):
            for module in filter(is_replaced, _imported(statement)):
                _stand_for(module)
        place = f"{whose}{statement.place}, line {statement.lines.start + 1}"
        code = "\n" * statement.lines.start + statement.code
        if failure := attempt(run_code, (code, f"<{place}>", scope))[1]:
            failures.append(f"In {whose}{statement.place}, `{_first_line(statement)}` {failure}.")
    result, failure = attempt(eval, (value.expression, scope))
    if failure:
        return _NO_VALUE, [*failures, f"`{shortened(value.expression, 60)}` {failure}."]
    return result, failures


def _first_line(statement: Statement) -> str:
    lines = (line for line in statement.code.split("\n") if not line.startswith("@"))
    return shortened(next(lines), 60)


def _imported(statement: Statement) -> list[str]:
    """The modules that a statement imports, with `lablib.gpu` however it is written."""
    modules = []
    for part in ast.walk(statement.node):
        if isinstance(part, ast.Import):
            modules += [alias.name for alias in part.names]
        elif isinstance(part, ast.ImportFrom) and part.module == "lablib":
            modules += ["lablib.gpu" for alias in part.names if alias.name == "gpu"]
        elif isinstance(part, ast.ImportFrom) and part.module:
            modules.append(part.module)
    return modules


def _stand_for(name: str) -> ModuleType:
    """Makes an empty module, so that CuPy can be imported above an answer. The tracer swaps it."""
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
    packages = "lablib.classroom.", "streamsan.check."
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
