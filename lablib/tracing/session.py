"""Puts the stand-ins and the rewritten code in place for one run, and everything back after it."""

import builtins
import dis
import gc
import sys
import threading
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import cached_property, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import (
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, cast

from lablib.errors import BadType
from lablib.programs.model import Gap, Program, Site
from lablib.programs.origin import nested_codes
from lablib.programs.packages import is_own, names_in
from lablib.tracing import cupy as stand_ins
from lablib.tracing import effects, hooks, host, sources, versions
from lablib.tracing.current import Options
from lablib.tracing.hooks import is_replaced, is_stand_in, module_of
from lablib.tracing.limits import paused
from lablib.tracing.log import Log
from lablib.tracing.outside import Outside
from lablib.tracing.undo import ABSENT, Undo

_OBJECTS_PER_CALL = 15
"""About how many objects the log keeps for a call. Each would bring the next collection nearer."""
_TORCH_HOLDERS = ("torch.nn.modules.", "torch.utils.data.")
"""The objects of these may hold the user's own layers, hooks and datasets."""
_WITHOUT_TORCH = {"lablib", "numpy", *sys.stdlib_module_names, *stand_ins.ROOTS} - {"importlib"}
"""Any other package may lead to PyTorch."""
_CONSTANTS = (ModuleType, type, FunctionType, Path, str, int, float)
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}


class Session(Undo):
    """`files` count as the user's own, wherever they lie."""

    def __init__(self, files: set[str], options: Options) -> None:
        super().__init__()
        self._options = options
        self._unseen: dict[Site, str] = {}
        self._files, self._met = files, dict[int, object]()
        self._replaced: dict[int, tuple[object, object]] = {}
        self._patches: list[tuple[Any, str, object]] = []
        self._threads: frozenset[threading.Thread] = frozenset()
        self._thread, self._is_inside = threading.current_thread(), True
        self._awaits_torch = False
        self.globals_to_drop: dict[str, Any] = {}

    def is_user(self, file: str) -> bool:
        return file in self._files or is_own(file)

    def compiled(self, source: str | bytes, file: str) -> CodeType:
        return sources.compiled(source, file, edit=self._options.edited.get(file))

    def install(self, log: Log, outside: Outside) -> None:
        self._log, self._before = log, dict(sys.modules)
        self._real = {name: module for name, module in self._before.items() if is_replaced(name)}
        self.callback(self._restore_imports)
        for name in self._real:
            del sys.modules[name]
        for name, module in stand_ins.modules(log).items():
            sys.modules[name] = module
            vars(module).update(__spec__=ModuleSpec(name, None, is_package=True), __path__=[])
        self.set(sys.modules["lablib"], "gpu", sys.modules["lablib.gpu"])
        self.set(sys, "path", list(sys.path))
        finder: Any = self
        sys.meta_path.insert(0, finder)
        self.callback(sys.meta_path.remove, finder)
        for loader in (SourceFileLoader, SourcelessFileLoader):
            self.set(loader, "get_code", self._rewriting(loader.get_code))
        young, *older = thresholds = gc.get_threshold()
        gc.set_threshold(young * _OBJECTS_PER_CALL, *older)
        self.callback(gc.set_threshold, *thresholds)
        self.set(host, "log", log)
        self.set(stand_ins.session.now, "tamper", self._options.tamper)
        self.set(stand_ins.session.now, "watches_results", self._options.watches_results)
        self.set(effects, "kept", [])
        self.set(effects, "outside", outside)
        outside.guard.on_event = self._on_event
        self.set(hooks, "known", {})
        log.watching = hooks.watching
        self.set(effects, "host_functions", stand_ins.session.now.host_functions)
        self.set(hooks, "adopt", self._adopt_callee)
        self.set(
            hooks,
            "unseen",
            lambda what: self._unseen.setdefault(log.site(), f"There is no source for {what}"),
        )
        if sys.modules.get("torch"):
            self._awaits_torch = True
            self.set(builtins, "__import__", partial(self._import, builtins.__import__))

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        """A loader of its own, such as pytest's, runs a module of the user's as it is."""
        self._log.files.on_event(event, args)
        effects.host_functions.on_event(event, args)
        if event == "exec" and isinstance(code := args[0], CodeType):
            is_file = not code.co_filename.startswith("<")
            if is_file and self._is_inside and not hooks.is_rewritten(code):
                self._note_unseen(code)

    def drop_globals(self) -> None:
        """A script's objects end with its run, so that their `__del__` is guarded too."""
        for name in reversed(list(self.globals_to_drop)):
            if not name.startswith("__") and not isinstance(self.globals_to_drop[name], _CONSTANTS):
                del self.globals_to_drop[name]

    def _import(self, plain: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        is_relative = kwargs.get("level", args[3:] and args[3])
        if threading.current_thread() is self._thread and not is_relative:
            self._meet(name)
        return plain(name, *args, **kwargs)

    def _meet(self, module: str) -> None:
        """Patching PyTorch is slow, so it waits for a module that may use it."""
        if self._awaits_torch and module.partition(".")[0] not in _WITHOUT_TORCH:
            self._follow_torch()

    def _meet_library(self, module: str) -> None:
        if not self._is_user_module(sys.modules.get(module)):
            self._meet(module)

    def _follow_torch(self) -> None:
        self._awaits_torch = False
        # A stop during `import torch` takes it out of sys.modules, and it cannot be loaded twice.
        self.callback(sys.modules.setdefault, "torch", sys.modules["torch"])
        self._patched = self.enter_context(Undo())
        try:
            with self.outside():
                from lablib.tracing import torch

            self._threads = frozenset(threading.enumerate())
            torch.install(stand_ins.session.now, self._replace, self)
            self._patch_libraries()
            if threading.current_thread() is self._thread:
                self.enter_context(torch.following())
        except Exception as error:
            self._patched.close()
            self._patches.clear()
            self._log.stop(versions.broken_hook(error))
        if threading.current_thread() is not self._thread:
            self._log.stop("PyTorch is first imported in a thread. Import it before that starts.")

    def _patch_libraries(self) -> None:
        """One that was imported earlier may have said `from torch.cuda import Stream`."""
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            if (
                package != "torch"
                and package not in _WITHOUT_TORCH
                and not self._is_user_module(module)
            ):
                names = names_in(module)
                for key in [k for k, value in list(names.items()) if id(value) in self._replaced]:
                    self.set(names, key, self._replaced[id(names[key])][1])

    @contextmanager
    def outside(self) -> Iterator[None]:
        """For importing any part of PyTorch, which takes long and would hold on to stand-ins.

        PyTorch itself stays patched if another thread may be using it.
        """
        is_alone = self._threads >= set(threading.enumerate())
        if patches := self._patches * is_alone:
            self._patched.close()
        ours = {name: sys.modules.pop(name) for name in list(sys.modules) if is_replaced(name)}
        was_inside, self._is_inside = self._is_inside, False
        sys.modules.update(self._real)
        try:
            with paused():
                yield
        finally:
            self._is_inside = was_inside
            self._real = {n: sys.modules.pop(n) for n in list(sys.modules) if is_replaced(n)}
            sys.modules.update(ours)
            for patch in patches:
                self._patched.set(*patch)

    def _replace(self, owner: Any, name: str, value: object) -> None:
        """Patches PyTorch. The user's own names for the old value get the new one too."""
        if isinstance(owner, ModuleType) and callable(old := names_in(owner).get(name)):
            self._replaced[id(old)] = old, value
        self._patches.append((owner, name, value))
        self._patched.set(owner, name, value)

    def find_spec(self, name: str, path: Any = None, *_: Any) -> ModuleSpec | None:
        """CuPy's modules are ours. PyTorch's are its own, and are run outside the trace."""
        loader: Any = self
        if self._is_inside and is_replaced(name):
            return ModuleSpec(name, loader, is_package=True)
        if not self._is_inside or name.partition(".")[0] != "torch":
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not loader)
        spec: Any = next(filter(None, specs), None)

        def exec_module(module: ModuleType) -> None:
            del spec.loader.exec_module
            with self.outside():
                spec.loader.exec_module(module)
            if name == "torch" and hasattr(module, "Tensor") and not self._log.finished:
                self._follow_torch()

        if spec and isinstance(spec.loader, SourceFileLoader):
            vars(spec.loader)["exec_module"] = exec_module
        return cast(ModuleSpec | None, spec)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return stand_ins.missing(self._log, spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def _rewriting(self, plain: Any) -> Any:
        def get_code(loader: Any, name: str) -> Any:
            if self._is_inside and self.is_user(loader.path):
                if isinstance(loader, SourceFileLoader):
                    return self.compiled(loader.get_data(loader.path), loader.path)
                hooks.unseen(f"the module {name}")
            return plain(loader, name)

        return get_code

    def gaps(self, program: Program, start: Site) -> Iterator[Gap]:
        for library in self._libraries_that_use_cuda()[:1]:
            yield Gap(f"The library {library} uses CUDA, and its own accesses are not seen.", start)
        if any(allocation.memory != "device" for allocation in program.allocations):
            for site, what in self._unseen.items():
                yield Gap(f"{what}, so its accesses are not seen.", site)

    def _libraries_that_use_cuda(self) -> list[str]:
        """The installed modules that this run imported, and that hold on to a stand-in."""
        for_torch = {id(new) for _, new in self._replaced.values()}
        return [
            name
            for name, module in self._new_modules().items()
            if not is_replaced(name) and not self._is_user_module(module)
            if not f"{name}.".startswith(("lablib.tracing.", "torch."))
            if any(
                is_stand_in(v) and id(v) not in for_torch for v in list(names_in(module).values())
            )
        ]

    def _new_modules(self) -> dict[str, ModuleType]:
        new = ((n, m) for n, m in list(sys.modules.items()) if self._before.get(n) is not m)
        return {name: module for name, module in new if isinstance(module, ModuleType)}

    def _restore_imports(self) -> None:
        """Other libraries stay imported, because an extension module cannot be loaded twice."""
        tainted = self._libraries_that_use_cuda()
        # Where torch.accelerator has the same stand-in as torch.cuda, the latter was likely meant.
        pairs = sorted(self._replaced.values(), key=lambda pair: "cuda" in module_of(pair[0]))
        originals = {id(new): old for old, new in pairs}
        for name, module in self._new_modules().items():
            if originals and not name.startswith("lablib."):
                names = names_in(module)
                names.update({n: originals[id(v)] for n, v in names.items() if id(v) in originals})
            if is_replaced(name) or name in tainted or self._is_user_module(module):
                del sys.modules[name]
                parent, _, child = name.rpartition(".")
                if names_in(self._before.get(parent)).get(child) is module:
                    delattr(self._before[parent], child)
        sys.modules.update(self._real)

    def _is_user_module(self, module: object) -> bool:
        names = names_in(module)
        file = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
        if not isinstance(file, str):
            return names.get("__name__") == "__main__"
        return not file.endswith((".so", ".pyd")) and self.is_user(file)

    def _is_user_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        has_no_module = module is None or (module is types and is_dataclass(kind))  # Python 3.11
        return not is_stand_in(kind) and (has_no_module or self._is_user_module(module))

    def _adopt_callee(self, function: Any) -> bool:
        """Takes in a function that only a call led to. True if its own lines will be seen."""
        if self._awaits_torch:
            self._meet_library(effects.identify(function)[0])
            if id(function) in self._replaced:
                self._log.stop("PyTorch is reached in a way that is not followed. Import it.")
        inner = function.__func__ if type(function) is MethodType else function
        if isinstance(inner, type) and self._is_user_class(inner):
            self.adopt(inner)
            return not host.is_buffer(inner)
        if type(inner) is not FunctionType:
            inner = names_in(inner).get("__wrapped__", type(inner).__call__)
        while type(inner) is FunctionType:
            if self.is_user(inner.__code__.co_filename):
                self.adopt(inner)
                return True
            is_torch = f"{inner.__module__}.".startswith("torch.")
            if id(inner.__globals__) not in self._met and self._real and not is_torch:
                self._met[id(inner.__globals__)] = inner.__globals__
                if any(
                    v is m
                    for v in inner.__globals__.values()
                    if type(v) is ModuleType
                    for m in self._real.values()
                ):
                    self._log.stop(f"{inner.__module__} has imported the real CUDA libraries.")
            inner = getattr(inner, "__wrapped__", None)
        return False

    def adopt(self, value: object) -> None:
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
                if self.stand_in(part) is not part and id(part) not in self._replaced:
                    self._refuse(part)
            for owner, name, part in variables:
                if (replacement := self.stand_in(part, name)) is not part:
                    self.set(owner, name, replacement)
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
            self._note_unseen(value.gi_code)
        if issubclass(kind, type):
            if self._is_user_class(value):
                return [(value, *item) for item in vars(value).items()], [*value.__bases__, kind]
            return [], []
        if issubclass(kind, ModuleType):
            names = names_in(value) if self._is_user_module(value) else {}
            return [(names, n, v) for n, v in names.items() if n[:2] != "__"], []
        variables, others = [], []
        if issubclass(kind, dict):
            variables = [(value, *item) for item in dict.items(value)]
        elif issubclass(kind, list | tuple | set | frozenset | deque):
            others = [] if host.ATOMS.issuperset(map(type, value)) else list(value)
        is_holder = kind is SimpleNamespace or str(kind.__module__).startswith(_TORCH_HOLDERS)
        if is_holder or self._is_user_class(kind):
            others += (
                [kind, vars(value)] if kind.__dictoffset__ else [kind, host.attributes_of(value)]
            )
        elif callable(value) and not is_stand_in(value):
            others.append(names_in(value).get("__wrapped__"))
        return variables, others

    def _function_parts(self, function: Any) -> tuple[list[tuple[Any, Any, Any]], list[Any]]:
        code, namespace = function.__code__, function.__globals__
        cells = [cell for cell in function.__closure__ or () if _is_filled(cell)]
        if not self.is_user(code.co_filename):
            contents = [cell.cell_contents for cell in cells]
            return [], [value for value in contents if type(value) is FunctionType]
        edit = self._options.edited.get(code.co_filename)
        if watched := sources.watched_form(code, namespace, edit):
            self.set(function, "__code__", watched)
        elif not (function.__name__.startswith("__") and code.co_filename.startswith("<")):
            self._note_unseen(code)
        code = function.__code__ if edit else code
        steps = [step for inner in nested_codes(code) for step in dis.get_instructions(inner)]
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        for step in steps:
            if step.opname == "STORE_GLOBAL":
                self.callback(
                    _take_back, namespace, step.argval, namespace.get(step.argval, ABSENT)
                )
        if defaults := function.__defaults__:
            self.set(function, "__defaults__", tuple(map(self.stand_in, defaults)))
        variables = [(namespace, name, namespace[name]) for name in names & namespace.keys()]
        variables += [(cell, "cell_contents", cell.cell_contents) for cell in cells]
        imported = [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        return variables, [function.__defaults__, function.__kwdefaults__, *imported]

    def _note_unseen(self, code: CodeType) -> None:
        if self.is_user(code.co_filename):
            what = f"There is no source for {code.co_name}"
            if code.co_name == "<module>":
                what = f"{Path(code.co_filename).name} is run by a loader of its own"
            self._unseen[sources.start_of(code)] = what

    @cached_property
    def _real_names(self) -> dict[int, tuple[str, str]]:
        """For each thing in the real libraries, its shortest public module and name."""
        names = {id(module): (name, "") for name, module in self._real.items()}
        for module in sorted(self._real, key=lambda name: ("._" in name, name.count("."))):
            for name, value in names_in(self._real[module]).items():
                if is_replaced(module_of(value)) and name[:1] != "_":
                    names.setdefault(id(value), (module, name))
        return names

    def stand_in(self, value: Any, name: object = "") -> Any:
        """What takes the place of a real module, function or class. Other values are kept."""
        if self._awaits_torch:
            self._meet_library(module_of(value))
        if id(value) in self._replaced:
            return self._replaced[id(value)][1]
        if not self._real or not is_replaced(module := module_of(value)):
            return value
        if value is sys.modules.get(module):
            return value
        if id(value) in self._real_names:
            module, attribute = self._real_names[id(value)]
            return getattr(import_module(module), attribute) if attribute else import_module(module)
        names = names_in(self._real.get(str(module))).values()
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


def _is_filled(cell: CellType) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is not ABSENT
    return False


def _take_back(namespace: dict[str, Any], name: str, old: object) -> None:
    """A stand-in that was assigned to a global is of no use once its run is over."""
    if is_stand_in(namespace.get(name)):
        del namespace[name]
        namespace.update({} if old is ABSENT else {name: old})
