"""Runs pieces of a release in a copy of it, in a process that is stopped if they overrun."""

import ast
import io
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

from lablib.classroom.exercises import Choices, Examples, Exercise
from lablib.classroom.marking import guard
from lablib.classroom.released_code import Script, written_modules
from lablib.classroom.statements import run_script
from lablib.errors import LabError
from lablib.installation import has_torch
from streamsan.program.packages import OURS
from streamsan.torch_versions import NO_TORCH
from streamsan.units import GiB

_LIMITS = guard.Limits(cpu_seconds=30, wait_seconds=60, memory=2 * GiB)
_PUBLIC = "lablib.classroom"
IMPORT = f"import {_PUBLIC}"
"""What the code that `as_data` gives needs above it."""

Runner = Callable[..., guard.Outcome]
"""Takes a function of this module and its arguments, with a `Script` in place of each value."""


@contextmanager
def rehearsal(files: Mapping[Path, bytes]) -> Iterator[Runner]:
    with (
        tempfile.TemporaryDirectory(prefix="lablib-", ignore_cleanup_errors=True) as folder,
        ExitStack() as process,
    ):
        for name, content in {**files, **written_modules(files)}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        module_folders = sorted({name.parent for name in files if name.suffix == ".py"})
        serve, call = partial(_serve, Path(folder), module_folders), None

        def run(*request: Any) -> guard.Outcome:
            nonlocal call
            call = call or process.enter_context(guard.apart(serve, _LIMITS))
            outcome = call(request)
            if outcome.failure and outcome.failure.kind != "raises":
                process.close()  # It has ended, or is still at work.
                call = None
            return outcome

        yield run


def _serve(root: Path, folders: Sequence[Path], job: Callable[..., Any], *arguments: Any) -> Any:
    os.environ.update(LABLIB_MODE="recorded", CUDA_VISIBLE_DEVICES="", MPLBACKEND="agg")
    if str(root) not in sys.path:  # A notebook may add any folder to the path.
        sys.path[:] = [str(root), *sys.path, *(str(root / folder) for folder in folders)]
    return job(*(_value(root, each) if isinstance(each, Script) else each for each in arguments))


@cache
def _value(root: Path, script: Script) -> Any:
    os.chdir(root / script.folder)
    return run_script(script.pieces)


def is_exercise(value: Any) -> bool:
    if getattr(value, "tensors", False) and not has_torch():
        raise LabError(NO_TORCH, "")
    return isinstance(value, Exercise)


def solves(exercise: Exercise, answer: Any) -> bool:
    if isinstance(exercise.hint_for, Examples):
        return exercise.hint_for.are_met_by(answer)
    if isinstance(exercise.hint_for, Choices) and isinstance(answer, dict):
        # The table that `choices` is given has a hint beside each right choice.
        answer = {key: v[0] if isinstance(v, tuple | list) else v for key, v in answer.items()}
    expected = getattr(exercise, "expected", None)
    if isinstance(expected, FunctionType) and expected.__code__ == getattr(answer, "__code__", 0):
        return False  # It says in NumPy what the answer has to do on the GPU.
    return exercise.judge(answer).passed


def as_data(value: Any, graded: bool) -> str | None:
    """Code that makes the same exercises from plain data. None if it is anything else."""
    with suppress(pickle.PicklingError):
        match value:
            case Exercise(title, Choices(offered, right)) if graded:
                return _call("GradedLater", title, offered, list(right))
            case Exercise(title, hint_for) if type(value) is Exercise:
                code = as_data(hint_for, graded)
                return code and f"{_PUBLIC}.Exercise({_literal(title)}, {code})"
            case Choices(offered, right) if not graded:
                return _call("Choices", offered, right)
            case Examples(cases):
                return _call("examples", cases)
            case list() | tuple() | dict() if value:
                return _collection(value, graded)
    return None


def _collection(values: Any, graded: bool) -> str | None:
    is_dict = isinstance(values, dict)
    items = [as_data(value, graded) for value in (values.values() if is_dict else values)]
    if not all(items):
        return None
    if is_dict:
        pairs = (f"{_literal(key)}: {item}" for key, item in zip(values, items, strict=True))
        return f"{{{', '.join(pairs)}}}"
    return f"[{', '.join(map(str, items))}]"


def _call(name: str, *arguments: Any) -> str:
    return f"{_PUBLIC}.{name}({', '.join(map(_literal, arguments))})"


def _literal(value: Any) -> str:
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    _DataPickler(pickled := io.BytesIO(), protocol=4).dump(value)
    return f"__import__('pickle').loads({pickled.getvalue()!r})"


class _DataPickler(pickle.Pickler):
    """Refuses the course's own functions and classes, which the learner may not get."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            package = value.__module__.partition(".")[0]
            if package not in {"numpy", "torch", *OURS, *sys.stdlib_module_names}:
                raise pickle.PicklingError(value)
        return NotImplemented
