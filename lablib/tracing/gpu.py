"""`lablib.gpu` for a trace: its own source, run on the stand-ins, with a few parts replaced.

Its kernels are known, so they are run. No clock is read: every time is not a number.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from lablib.errors import ExperimentFailed
from streamsan.program.calls import Memory
from streamsan.trace.cupy.state import CupyState, named
from streamsan.trace.cupy.streams import number_of
from streamsan.trace.device import values
from streamsan.trace.memory import CAPACITY, Use, span
from streamsan.units import MiB, whole_number

FOLDER = Path(__file__).parents[1] / "gpu"
_PIECE = 16
_COSTLY = 16 * MiB


@cache
def _compiled(path: Path) -> CodeType:
    return compile(path.read_text(encoding="utf-8"), path, "exec")


class _Loaded(ModuleType):
    """A module whose source is run at the first use of any of its names."""

    def __getattr__(self, name: str) -> Any:
        if (name.startswith("__") and name != "__all__") or "_load" not in vars(self):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        vars(self).pop("_load")(self)
        return getattr(self, name)


def modules(session: CupyState, stand_ins: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Copies of the modules of `lablib.gpu` that import the stand-ins, and one another."""
    session.log.sites.libraries[FOLDER] = "gpu"
    session.log.sites.libraries[Path(__file__).parent] = "gpu"
    paths = {f"lablib.gpu.{p.stem}".removesuffix(".__init__"): p for p in FOLDER.glob("*.py")}
    made: dict[str, ModuleType] = {name: _Loaded(name) for name in paths}
    known = stand_ins | made
    replacements = _Replacements(session, made)

    def find(name: str, *scopes: Any) -> ModuleType:
        return known[name] if name in known else builtins.__import__(name, *scopes)

    def load(module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": find}
        exec(_compiled(paths[module.__name__]), vars(module))
        for name in vars(module).keys() & vars(_Replacements):
            if getattr(vars(module)[name], "__module__", "") == module.__name__:
                vars(module)[name] = getattr(replacements, name)
        if "ctypes" in vars(module):
            vars(module)["ctypes"] = SimpleNamespace(memset=replacements.memset)

    for module in made.values():
        vars(module)["_load"] = load
    return made


class _Replacements:
    """Each method takes the place of the function of the same name."""

    def __init__(self, session: CupyState, made: dict[str, Any]) -> None:
        self._gpu, self._log = session, session.log
        self._memory, self._kernels = made["lablib.gpu.memory"], made["lablib.gpu.kernels"]

    def _spare_host_memory(self) -> int:
        return CAPACITY

    def _from_the_os(self, kind: str, size: int) -> Any:
        block = self._log.allocate(Memory.PAGEABLE, size, raw=True)
        address = self._log.address(block)
        if kind == "registered":
            self._gpu.register(address, size)

        def release() -> None:
            if kind == "registered" and not self._log.finished:
                self._gpu.unregister(address)
            self._gpu.free("release", span(block))

        return self._memory.Buffer(kind, address, size, release)

    def memset(self, address: int, value: int, size: int) -> None:
        use = self._log.pointer(address, size)
        use.block.fill(use.region.lo, use.region.hi, value & 0xFF)
        self._log.library_write(use)

    def host_array(self, ptr: int, size: int, owner: object = None) -> Any:
        view = self._log.pointer(int(ptr), size)
        holder = SimpleNamespace(__array_interface__=values(view).__array_interface__)
        holder.keeps = owner, view.block.data
        return np.asarray(holder)

    def launch(self, name: str, threads: int, *arguments: Any, stream: Any = None) -> None:
        number, pointer = number_of(self._kernels.as_stream(stream)), self._log.pointer
        match name, arguments:
            case "busy", [nanoseconds]:
                self._gpu.queue("busy", number, ms=nanoseconds / 1e6)
            case "fill", [address, size, value]:
                self._gpu.fill(pointer(address, size), int(value), number, "launch")
            case "add_one", [address, size]:
                use = pointer(address, size)
                self._gpu.queue("launch", number, [use], [use], lambda: values(use).__iadd__(1))
            case "sum_pieces", [address, count, step, passes, _, total]:
                source, sums = pointer(address, count * step * _PIECE), total._values

                def add() -> None:
                    sums.flat[0] += passes * _sum(source, count)

                self._gpu.queue("launch", number, [source, total._use], [total._use], add)
            case _:
                self._log.stop(f"The kernel {name} is not followed.")

    def verify(self, buffer: Any, value: int) -> None:
        use = self._log.pointer(self._kernels._reach(buffer), buffer.size)
        self._gpu.synchronize()
        self._log.values_reach_cpu(use.block)
        if buffer.kind != "device":
            self._log.add("host_read", reads=[use])
        if (
            use.block.only_value(0, buffer.size) != value
            and not values(use).min() == value == values(use).max()
        ):
            raise ExperimentFailed(
                f"The {buffer.kind} buffer does not hold {value} throughout.",
                "Check the copy's pointers and size.",
            )

    def clock(self) -> float:
        return self._gpu.clock()

    @contextmanager
    def gate(self, stream: Any = None, ms: float = 20) -> Iterator[Callable[[], bool]]:
        self.launch("busy", 1, ms * 1e6, stream=stream)
        yield lambda: False
        self._gpu.synchronize()

    def time_call(self, call: Callable[[], object], repeats: int = 9) -> dict[str, list[float]]:
        """Every round has the same order, so two are enough of those that are costly to compute."""
        for done in range(1 + whole_number(repeats, "The number of repeats", "9")):
            self._gpu.synchronize()
            self.clock()
            first = len(self._log.calls)
            call()
            self._gpu.synchronize()
            self.clock()
            if done and any(len(r) >= _COSTLY for c in self._log.calls[first:] for r in c.writes):
                break
        return {name: [np.nan] * repeats for name in ("returned_ms", "finished_ms")}


def _sum(source: Use, count: int) -> int:
    value = source.block.only_value(source.region.lo, source.region.hi)
    if value is not None:
        return value * count * _PIECE
    return int(values(source).reshape(count, -1)[:, :_PIECE].sum(dtype=np.uint64))


for _name, _method in vars(_Replacements).items():
    if not _name.startswith("__"):
        named(f"gpu.{_name}", getattr(_method, "__wrapped__", _method))
