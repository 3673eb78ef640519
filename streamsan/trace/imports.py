"""What an import gives during a run: a stand-in for CuPy, and the user's modules rewritten."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any

from streamsan import extensions
from streamsan.program.packages import OUR_MODULES, TRACER, names_in
from streamsan.trace import cupy as stand_ins
from streamsan.trace import hooks
from streamsan.trace.hooks import is_replaced, module_of
from streamsan.trace.log import Log
from streamsan.trace.undo import Undo
from streamsan.trace.user_code import UserCode

_STAND_INS = ("streamsan.trace.cupy.", "streamsan.trace.torch.", "lablib.tracing.gpu")


class Imports:
    """The finder and the loader of those modules. It makes no change until it is installed."""

    def __init__(self, log: Log, user: UserCode, undo: Undo) -> None:
        self._log, self._user, self._undo = log, user, undo
        self._before = dict(sys.modules)
        self.real = {name: module for name, module in self._before.items() if is_replaced(name)}
        """The real modules that the stand-ins take the place of."""
        self.patched: dict[int, tuple[object, object]] = {}
        """PyTorch's patched functions and classes, old and new, by the id of the old."""
        self.is_suspended = False

    def install(self) -> None:
        self._undo.callback(self._restore)
        for name in self.real:
            del sys.modules[name]
        for name, module in stand_ins.modules(self._log).items():
            sys.modules[name] = module
            vars(module).update(__spec__=ModuleSpec(name, None, is_package=True), __path__=[])
        for name in extensions.STAND_INS:
            parent, _, child = name.rpartition(".")
            self._undo.set(sys.modules[parent], child, sys.modules[name])
        self._undo.set(sys, "path", list(sys.path))
        finder: Any = self
        sys.meta_path.insert(0, finder)
        self._undo.callback(sys.meta_path.remove, finder)
        for loader in (SourceFileLoader, SourcelessFileLoader):
            self._undo.set(loader, "get_code", self._rewriting(loader.get_code))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """In here, imports give what they would give outside a run."""
        ours = _take_out_replaced()
        was_suspended, self.is_suspended = self.is_suspended, True
        sys.modules.update(self.real)
        try:
            yield
        finally:
            self.is_suspended = was_suspended
            self.real = _take_out_replaced()
            sys.modules.update(ours)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Finds a submodule of a replaced package that has no stand-in of its own."""
        loader: Any = self
        if self.is_suspended or not is_replaced(name):
            return None
        return ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return stand_ins.missing(self._log, spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def _rewriting(self, plain: Any) -> Any:
        def get_code(loader: Any, name: str) -> Any:
            if not self.is_suspended and self._user.has_file(loader.path):
                if isinstance(loader, SourceFileLoader):
                    return self._user.compiled(loader.get_data(loader.path), loader.path)
                hooks.unseen(f"the module {name}")
            return plain(loader, name)

        return get_code

    def libraries_that_use_cuda(self) -> list[str]:
        """The installed modules that this run imported, and that hold on to a stand-in."""
        for_torch = {id(new) for _, new in self.patched.values()}
        return [
            name
            for name, module in self._new_modules().items()
            if not is_replaced(name) and not self._user.has_module(module)
            if not f"{name}.".startswith((*TRACER, "torch."))
            if any(_is_cuda(v) and id(v) not in for_torch for v in list(names_in(module).values()))
        ]

    def _new_modules(self) -> dict[str, ModuleType]:
        new = ((n, m) for n, m in list(sys.modules.items()) if self._before.get(n) is not m)
        return {name: module for name, module in new if isinstance(module, ModuleType)}

    def _restore(self) -> None:
        """Takes out the stand-ins and the modules that hold them, and puts the real ones back.

        Other libraries stay imported, because an extension module cannot be loaded twice.
        """
        tainted = self.libraries_that_use_cuda()
        # Where torch.accelerator has the same stand-in as torch.cuda, the latter was likely meant.
        pairs = sorted(self.patched.values(), key=lambda pair: "cuda" in module_of(pair[0]))
        originals = {id(new): old for old, new in pairs}
        for name, module in self._new_modules().items():
            if originals and not name.startswith(OUR_MODULES):
                names = names_in(module)
                names.update({n: originals[id(v)] for n, v in names.items() if id(v) in originals})
            if is_replaced(name) or name in tainted or self._user.has_module(module):
                del sys.modules[name]
                parent, _, child = name.rpartition(".")
                if names_in(self._before.get(parent)).get(child) is module:
                    delattr(self._before[parent], child)
        sys.modules.update(self.real)


def _is_cuda(value: object) -> bool:
    """Whether a value stands in for a part of a CUDA library. The rest of the tracer does not."""
    module = module_of(value)
    return is_replaced(module) or module.startswith(_STAND_INS)


def _take_out_replaced() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_replaced(name)}
