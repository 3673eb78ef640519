"""Patches PyTorch once the run's code may reach it, and keeps its imports out of the run."""

import builtins
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, cast

from streamsan.program.packages import OURS, names_in
from streamsan.trace import cupy as stand_ins
from streamsan.trace import versions
from streamsan.trace.gaps import WrongTorch
from streamsan.trace.imports import Imports
from streamsan.trace.limits import paused
from streamsan.trace.log import Log
from streamsan.trace.undo import Undo
from streamsan.trace.user_code import UserCode

_WITHOUT_TORCH = {*OURS, "numpy", *sys.stdlib_module_names, *stand_ins.ROOTS} - {"importlib"}
"""Any other package may lead to PyTorch."""


class TorchPatches:
    """Also the finder of PyTorch's modules, which are imported with the patches lifted."""

    def __init__(self, log: Log, user: UserCode, imports: Imports, undo: Undo) -> None:
        self._log, self._user, self._imports, self._undo = log, user, imports, undo
        self._patches: list[tuple[Any, str, object]] = []
        self._patched = Undo()
        self._thread = threading.current_thread()
        self._threads: frozenset[threading.Thread] = frozenset()
        """The threads that there were when PyTorch was patched."""
        self.is_deferred = False
        """Whether PyTorch was imported before the run, and has not been patched yet."""

    def install(self) -> None:
        finder: Any = self
        sys.meta_path.insert(0, finder)
        self._undo.callback(sys.meta_path.remove, finder)
        if sys.modules.get("torch"):
            self.is_deferred = True
            self._undo.set(builtins, "__import__", partial(self._import, builtins.__import__))

    def _import(self, plain: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        is_relative = kwargs.get("level", args[3:] and args[3])
        if threading.current_thread() is self._thread and not is_relative:
            self._note_module(name)
        return plain(name, *args, **kwargs)

    def _note_module(self, module: str) -> None:
        """Patches PyTorch if this module may use it. That is slow, so it is not done sooner."""
        if self.is_deferred and module.partition(".")[0] not in _WITHOUT_TORCH:
            self._follow_torch()

    def note_library(self, module: str) -> None:
        """The code has reached a value from this module."""
        if not self._user.has_module(sys.modules.get(module)):
            self._note_module(module)

    def _follow_torch(self) -> None:
        self.is_deferred = False
        # A stop during `import torch` takes it out of sys.modules, and it cannot be loaded twice.
        self._undo.callback(sys.modules.setdefault, "torch", sys.modules["torch"])
        self._undo.enter_context(self._patched)
        try:
            with self._lifted():
                from streamsan.trace import torch

            self._threads = frozenset(threading.enumerate())
            torch.install(stand_ins.state.now, self._replace, self._undo)
            self._patch_libraries()
            if threading.current_thread() is self._thread:
                self._undo.enter_context(torch.following())
        except Exception as error:
            self._patched.close()
            self._patches.clear()
            self._log.stop(versions.broken_hook(error), WrongTorch)
        if threading.current_thread() is not self._thread:
            self._log.stop("PyTorch is first imported in a thread. Import it before that starts.")

    def _patch_libraries(self) -> None:
        """Patches the names that libraries took earlier, as by `from torch.cuda import Stream`."""
        patched = self._imports.patched
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            if package == "torch" or package in _WITHOUT_TORCH or self._user.has_module(module):
                continue
            names = names_in(module)
            for key, value in list(names.items()):
                if id(value) in patched:
                    self._undo.set(names, key, patched[id(value)][1])

    @contextmanager
    def _lifted(self) -> Iterator[None]:
        """For importing any part of PyTorch, which takes long and would hold on to stand-ins.

        PyTorch itself stays patched if another thread may be using it.
        """
        is_alone = self._threads >= set(threading.enumerate())
        patches = list(self._patches) if is_alone else []
        if patches:
            self._patched.close()
        try:
            with self._imports.suspended(), paused():
                yield
        finally:
            for patch in patches:
                self._patched.set(*patch)

    def _replace(self, owner: Any, name: str, value: object) -> None:
        """Patches PyTorch. The user's own names for the old value get the new one too."""
        if isinstance(owner, ModuleType) and callable(old := names_in(owner).get(name)):
            self._imports.patched[id(old)] = old, value
        self._patches.append((owner, name, value))
        self._patched.set(owner, name, value)

    def find_spec(self, name: str, path: Any = None, *_: Any) -> ModuleSpec | None:
        """Finds a module of PyTorch's as usual, and has it run outside the trace."""
        if self._imports.is_suspended or name.partition(".")[0] != "torch":
            return None
        others = [finder for finder in sys.meta_path if finder is not cast(Any, self)]
        specs = (finder.find_spec(name, path) for finder in others)
        spec: Any = next(filter(None, specs), None)

        def exec_module(module: ModuleType) -> None:
            del spec.loader.exec_module
            with self._lifted():
                spec.loader.exec_module(module)
            if name == "torch" and hasattr(module, "Tensor") and not self._log.finished:
                self._follow_torch()

        if spec and isinstance(spec.loader, SourceFileLoader):
            vars(spec.loader)["exec_module"] = exec_module
        return cast(ModuleSpec | None, spec)
