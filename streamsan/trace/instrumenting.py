"""Brings what existed before a run into it: the user's functions, and their names for CuPy."""

import dis
import sys
from collections import deque
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from streamsan.errors import BadType
from streamsan.program.origin import nested_codes
from streamsan.program.packages import names_in
from streamsan.trace import effects, hooks, host, sources
from streamsan.trace.hooks import is_replaced, is_stand_in, module_of
from streamsan.trace.imports import Imports
from streamsan.trace.log import Log
from streamsan.trace.sites import cell_value
from streamsan.trace.torch_patches import TorchPatches
from streamsan.trace.undo import ABSENT, Undo
from streamsan.trace.user_code import UserCode

_TORCH_HOLDERS = ("torch.nn.modules.", "torch.utils.data.")
"""The objects of these may hold the user's own layers, hooks and datasets."""
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}


class Instrumenter:
    """Rewrites the user's functions in place, and gives their variables the stand-ins."""

    def __init__(
        self, log: Log, user: UserCode, imports: Imports, torch: TorchPatches, undo: Undo
    ) -> None:
        self._log, self._user, self._undo = log, user, undo
        self._imports, self._torch = imports, torch
        self._met: dict[int, object] = {}
        """The code that is instrumented, and the libraries' globals that have been searched."""

    def instrument_callee(self, function: Any) -> bool:
        """Takes in a function that only a call led to. True if its own lines will be seen."""
        if self._torch.is_deferred:
            self._torch.note_library(effects.identify(function)[0])
            if id(function) in self._imports.patched:
                self._log.stop("PyTorch is reached in a way that is not followed. Import it.")
        inner = function.__func__ if type(function) is MethodType else function
        if isinstance(inner, type) and self._user.has_class(inner):
            self.instrument(inner)
            return not host.is_buffer(inner)
        if type(inner) is not FunctionType:
            inner = names_in(inner).get("__wrapped__", type(inner).__call__)
        while type(inner) is FunctionType:
            if self._user.has_file(inner.__code__.co_filename):
                self._met.pop(id(inner), None)  # Its code may be new, as after %autoreload.
                self.instrument(inner)
                return True
            self._refuse_real_imports(inner)
            inner = getattr(inner, "__wrapped__", None)
        return False

    def _refuse_real_imports(self, function: FunctionType) -> None:
        """Stops the run at a library's function whose module holds the real CuPy."""
        real, namespace = self._imports.real, function.__globals__
        if not real or id(namespace) in self._met or f"{function.__module__}.".startswith("torch."):
            return
        self._met[id(namespace)] = namespace
        if any(
            type(value) is ModuleType and value in real.values() for value in namespace.values()
        ):
            self._log.stop(f"{function.__module__} has imported the real CUDA libraries.")

    def instrument(self, value: object) -> None:
        """Rewrites the user's functions that a value leads to, and gives them the stand-ins."""
        pending, met = [value], dict[int, object]()
        while pending:
            value = pending.pop()
            if id(value) in self._met or id(value) in met or type(value) in host.ATOMS:
                continue
            if type(value) is FunctionType and hooks.is_rewritten(value.__code__):
                continue
            # Data is not kept for the whole run, since the pools see when an array is dropped.
            is_code = issubclass(type(value), type | FunctionType | ModuleType)
            (self._met if is_code else met)[id(value)] = value
            variables, others = self._parts(value)
            for part in others:
                if self.stand_in(part) is not part and id(part) not in self._imports.patched:
                    self._refuse(part)
            for owner, name, part in variables:
                if (replacement := self.stand_in(part, name)) is not part:
                    self._undo.set(owner, name, replacement)
                else:
                    others.append(part)
            pending += others

    def _parts(self, value: Any) -> tuple[list[tuple[Any, Any, Any]], list[Any]]:
        """The variables that a value holds, each with its owner and name, and its other parts."""
        kind = type(value)
        if kind is FunctionType:
            return self._function_parts(value)
        if kind in _WRAPPERS:
            return [], [getattr(value, name) for name in _WRAPPERS[kind]]
        if kind is GeneratorType and value.gi_frame and not hooks.is_rewritten(value.gi_code):
            self._user.note_unseen(value.gi_code)
        if issubclass(kind, type):
            if self._user.has_class(value):
                return [(value, *item) for item in vars(value).items()], [*value.__bases__, kind]
            return [], []
        if issubclass(kind, ModuleType):
            names = names_in(value) if self._user.has_module(value) else {}
            return [(names, n, v) for n, v in names.items() if n[:2] != "__"], []
        variables, others = [], []
        if issubclass(kind, dict):
            variables = [(value, *item) for item in dict.items(value)]
        elif issubclass(kind, list | tuple | set | frozenset | deque):
            others = [] if host.ATOMS.issuperset(map(type, value)) else list(value)
        is_holder = kind is SimpleNamespace or str(kind.__module__).startswith(_TORCH_HOLDERS)
        if is_holder or self._user.has_class(kind):
            others += [kind, vars(value) if kind.__dictoffset__ else host.attributes_of(value)]
        elif callable(value) and not is_stand_in(value):
            others.append(names_in(value).get("__wrapped__"))
        return variables, others

    def _function_parts(self, function: Any) -> tuple[list[tuple[Any, Any, Any]], list[Any]]:
        code, namespace = function.__code__, function.__globals__
        cells = [(cell, "cell_contents", cell_value(cell)) for cell in function.__closure__ or ()]
        if not self._user.has_file(code.co_filename):
            return [], [value for _, _, value in cells if type(value) is FunctionType]
        edit = self._user.edited.get(code.co_filename)
        if watched := sources.watched_form(code, namespace, edit):
            self._undo.set(function, "__code__", watched)
        elif not (function.__name__.startswith("__") and code.co_filename.startswith("<")):
            self._user.note_unseen(code)
        code = function.__code__ if edit else code
        steps = [step for inner in nested_codes(code) for step in dis.get_instructions(inner)]
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        for step in steps:
            if step.opname == "STORE_GLOBAL":
                self._undo.callback(
                    _take_back, namespace, step.argval, namespace.get(step.argval, ABSENT)
                )
        if defaults := function.__defaults__:
            self._undo.set(function, "__defaults__", tuple(map(self.stand_in, defaults)))
        variables = [(namespace, name, namespace[name]) for name in names & namespace.keys()]
        imported = [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        return variables + cells, [function.__defaults__, function.__kwdefaults__, *imported]

    @cached_property
    def _real_names(self) -> dict[int, tuple[str, str]]:
        """For each thing in the real libraries, its shortest public module and name."""
        names = {id(module): (name, "") for name, module in self._imports.real.items()}
        for module in sorted(self._imports.real, key=lambda name: ("._" in name, name.count("."))):
            for name, value in names_in(self._imports.real[module]).items():
                if is_replaced(module_of(value)) and name[:1] != "_":
                    names.setdefault(id(value), (module, name))
        return names

    def stand_in(self, value: Any, name: object = "") -> Any:
        """What takes the place of a real module, function or class. Other values are kept."""
        if self._torch.is_deferred:
            self._torch.note_library(module_of(value))
        if id(value) in self._imports.patched:
            return self._imports.patched[id(value)][1]
        if not self._imports.real or not is_replaced(module := module_of(value)):
            return value
        if value is sys.modules.get(module):
            return value
        if id(value) in self._real_names:
            module, attribute = self._real_names[id(value)]
            return getattr(import_module(module), attribute) if attribute else import_module(module)
        names = names_in(self._imports.real.get(str(module))).values()
        if any(real is value or real is type(value) for real in names):
            self._refuse(value, name)
        return value

    def _refuse(self, value: object, name: object = "") -> None:
        kind: Any = value if isinstance(value, type | FunctionType) else type(value)
        what = f"{module_of(value).partition('.')[0]}.{kind.__name__}"
        called = f", `{name}`," if name and name != "cell_contents" else ""
        raise BadType(
            f"The traced code uses a real {what}{called} that was made outside it.",
            "Make arrays, streams and kernels inside the function, and pass NumPy arrays in.",
        )


def _take_back(namespace: dict[str, Any], name: str, old: object) -> None:
    """Restores a global that the run has assigned a stand-in to, which is of no use afterwards."""
    if is_stand_in(namespace.get(name)):
        del namespace[name]
        if old is not ABSENT:
            namespace[name] = old
