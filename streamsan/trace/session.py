"""Sets the process up for one run, and puts everything back after it."""

import dis
import gc
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from streamsan.program.model import Gap, Program, Site
from streamsan.program.origin import nested_codes
from streamsan.trace import cupy as stand_ins
from streamsan.trace import effects, hooks, host, segments, threads
from streamsan.trace.current import Options
from streamsan.trace.imports import Imports
from streamsan.trace.instrumenting import Instrumenter
from streamsan.trace.limits import Limits
from streamsan.trace.log import Log
from streamsan.trace.outside import Outside
from streamsan.trace.sites import locals_of
from streamsan.trace.snapshots import Snapshots, unwritten
from streamsan.trace.torch_patches import TorchPatches
from streamsan.trace.undo import Undo
from streamsan.trace.user_code import UserCode

_OBJECTS_PER_CALL = 15
"""About how many objects the log keeps for a call. Each would bring the next collection nearer."""
_INERT = (ModuleType, type, Path, str, int, float)
_CONSTANTS = (*_INERT, FunctionType)


class Session(Undo):
    """Each change that it makes lasts until it is closed."""

    def __init__(self, log: Log, user: UserCode) -> None:
        super().__init__()
        self._log, self.user = log, user
        self._imports = Imports(log, user, self)
        self._torch = TorchPatches(log, user, self._imports, self)
        self.instrumenter = Instrumenter(log, user, self._imports, self._torch, self)
        self.globals_to_drop: dict[str, Any] = {}
        self.tests: list[tuple[int, str]] = []

    def install(self, outside: Outside, options: Options, snapshots: Snapshots | None) -> None:
        self.apply(options.limits)
        self._imports.install()
        young, *older = thresholds = gc.get_threshold()
        gc.set_threshold(young * _OBJECTS_PER_CALL, *older)
        self.callback(gc.set_threshold, *thresholds)
        gpu = stand_ins.state.now
        self.set(gpu, "tamper", options.tamper)
        self.set(gpu, "watches_results", options.watches_results)
        self.set(host, "log", self._log)
        self.set(effects, "kept", [])
        self.set(effects, "outside", outside)
        self.set(effects, "host_functions", gpu.host_functions)
        self.set(hooks, "known", {})
        self.set(hooks, "instrument", self.instrumenter.instrument_callee)
        self.set(hooks, "unseen", self._note_no_source)
        outside.guard.on_event = self._on_event
        self._log.watching = hooks.watching
        segments.install(self._log, self)
        threads.install(gpu, self.set)
        self._torch.install()
        if snapshots:
            self._log.snapshots = snapshots
            for make in (np.empty, np.empty_like):
                hooks.known[id(make)] = unwritten(make)

    def apply(self, limits: Limits) -> None:
        log = self._log
        log.max_calls, log.max_bytes = limits.calls, limits.memory
        log.too_many, log.too_large = limits.passed("calls"), limits.passed("memory")

    def _note_no_source(self, what: str) -> None:
        self.user.unseen.setdefault(self._log.site(), f"There is no source for {what}")

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        """Passes an audit event on, and notes the user's code that a library runs as it is."""
        self._log.files.on_event(event, args)
        effects.host_functions.on_event(event, args)
        if event == "exec" and isinstance(code := args[0], CodeType):
            if self._imports.is_suspended or hooks.is_rewritten(code):
                return
            if not code.co_filename.startswith("<"):
                self.user.note_unseen(code)
            elif self._uses_variables(code):
                self._note_no_source("the text that a library runs here")

    def _uses_variables(self, code: CodeType) -> bool:
        """Whether code names a variable of the user's that may lead to memory."""
        frames = self._log.sites.frames()[:1]
        if not frames or code.co_filename.startswith("<frozen"):
            return False
        variables = frames[0].f_globals | locals_of(frames[0])
        steps = (step for inner in nested_codes(code) for step in dis.get_instructions(inner))
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        return any(not isinstance(variables[name], _INERT) for name in names & variables.keys())

    def drop_globals(self) -> None:
        """Drops a script's objects within its run, so that their `__del__` is guarded too."""
        for name in reversed(list(self.globals_to_drop)):
            if not name.startswith("__") and not isinstance(self.globals_to_drop[name], _CONSTANTS):
                del self.globals_to_drop[name]

    def gaps(self, program: Program, start: Site) -> Iterator[Gap]:
        """The gaps for code that ran without being rewritten."""
        for library in self._imports.libraries_that_use_cuda()[:1]:
            yield Gap(f"The library {library} uses CUDA, and its own accesses are not seen.", start)
        if any(allocation.memory != "device" for allocation in program.allocations):
            for site, what in self.user.unseen.items():
                yield Gap(f"{what}, so its accesses are not seen.", site)
