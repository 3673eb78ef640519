"""The keys under which results are recorded. Any change to one orphans existing recordings."""

import contextlib
import inspect
import pickle
from collections.abc import Iterator
from typing import Any

from lablib.errors import BadType
from lablib.jobs import globals_of
from lablib.plain import plain
from lablib.recordings.format import digest
from lablib.recordings.syntax import tree_of
from streamsan.program.model import Program

METHOD = 1
"""A constant part of every key. Changes to the measuring code are tracked by fingerprints."""

_CONTEXT_MANAGER = contextlib.contextmanager(lambda: (_ for _ in [None])).__code__
"""The code that all functions made by `@contextmanager` share."""


def program_key(program: Program) -> str:
    return digest(["program", METHOD, program.shape()])


def experiment_key(code: Any, arguments: dict[str, Any]) -> str | None:
    """`code` is what `identity` gives. Code without one can run, but cannot be recorded."""
    return digest(["experiment", METHOD, code, arguments]) if code else None


def identity(function: Any, callers: tuple[Any, ...] = ()) -> Any:
    """Plain data that changes with the meaning of a function, or of anything that it uses.

    It is None if some of that has no source or no name. A value that an experiment may not use
    from outside itself raises `BadType`.
    """

    def of(name: str, value: Any) -> Any:
        return _identity_of_value(name, value, (*callers, function))

    outside = globals_of(function)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            outside[name] = cell.cell_contents
    defaults = [of("a default argument", value) for value in function.__defaults__ or ()]
    keywords = {name: of(name, value) for name, value in (function.__kwdefaults__ or {}).items()}
    uses = {name: of(name, value) for name, value in outside.items()}
    tree = tree_of(function.__code__)
    named = set(_variables(tree))  # The bytecode also reads annotations, and `__name__`.
    uses = {name: value for name, value in uses.items() if name in named}
    if None in (tree, *uses.values(), *defaults, *keywords.values()):
        return None
    return [tree, defaults, keywords, uses]


def _identity_of_value(name: str, value: Any, callers: tuple[Any, ...]) -> Any:
    """The identity of a value that the last of `callers` uses from outside itself."""
    user = callers[-1]

    def is_own(function: Any) -> bool:
        return inspect.isfunction(function) and function.__globals__ is user.__globals__

    if inspect.ismodule(value):
        return [[value.__name__]]
    function = value if is_own(value) else getattr(value, "__wrapped__", None)
    if function is user:
        return ["callable", "_Itself"]
    if function in callers:
        raise BadType(
            f"{user.__name__} and {name} call each other, and cannot be sent to the GPU's worker.",
            "Define both inside the experiment.",
        )
    if is_own(function):
        helper = identity(function, callers)
        if function is value or hasattr(value, "request"):  # An experiment inside another.
            return helper
        if hasattr(value, "cache_info"):
            return helper and ["cache", helper]
        if getattr(value, "__code__", None) is _CONTEXT_MANAGER:
            return helper and ["contextmanager", helper]
    else:
        with contextlib.suppress(TypeError, AttributeError, pickle.PicklingError):
            if not callable(value):
                return [plain(value)]
            if getattr(value, "__module__", None) != user.__module__ and pickle.dumps(value):
                # An object with no name, such as a partial, holds state that a key would miss.
                return ["callable", value.__name__] if hasattr(value, "__name__") else None
    raise BadType(
        f"{user.__name__} uses {name} from outside itself, and a {type(value).__name__} "
        "cannot be sent to the GPU's worker process.",
        f"Make {name} inside the function.",
    )


def _variables(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict) and "id" in tree:
        yield tree["id"]
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _variables(branch)
