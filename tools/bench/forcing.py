"""Runs the plans of `forced_orders` on real CuPy or PyTorch, and prints a line of JSON for each.

A thread runs the program line by line. A gate kernel holds each line's work until its move comes.
"""

import ctypes
import gc
import json
import os
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from streamsan.validation.libraries import LIBRARIES, Library

_KERNELS = """
extern "C" __global__ void gate(volatile int *open, int *ran_out) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (!*open && now - start < 1000000000ull);
    if (!*open) *ran_out = 1;
}
extern "C" __global__ void mark(int *flag) { *flag = 1; }
extern "C" __global__ void probe(int *log, const volatile int *value) { *log = *value; }
"""
_LINES, _PATIENCE_S, _PAUSE_S = 256, 0.3, 0.01
_OPEN, _FINISHED, _RAN_OUT, _LOG = range(4)


class Rig:
    """The kernels, and the pinned flags through which they talk to the CPU."""

    def __init__(self) -> None:
        import cupy
        import cupyx

        self._cupy, self._module = cupy, cupy.RawModule(code=_KERNELS)
        self.flags = cupyx.zeros_pinned((4, _LINES), "int32")
        self.flags[_OPEN] = 1
        for kernel, count in (("gate", 2), ("mark", 1), ("probe", 2)):  # Loading one would wait.
            self.launch(kernel, 0, *[self.flag(_OPEN, 0)] * count)
        cupy.cuda.Device().synchronize()

    def flag(self, row: int, column: int) -> int:
        return int(self.flags[row, column:].ctypes.data)

    def launch(self, kernel: str, stream: int, *addresses: int) -> None:
        pointers = tuple(map(self._cupy.uint64, addresses))
        self._module.get_function(kernel)(
            (1,), (1,), pointers, stream=self._cupy.cuda.ExternalStream(stream)
        )


class Run:
    def __init__(self, rig: Rig, library: Library, plan: dict[str, Any]) -> None:
        self._rig, self._library, self._plan = rig, library, plan
        self._lines = dict(enumerate(plan["source"].splitlines(), 1))
        self._scope: dict[str, Any] = {"delay": self._note_stream}
        self._stream: int | None = None
        self._addresses: dict[tuple[int, str], int] = {}
        self._started: dict[int, Future[None]] = {}
        self.notes: list[str] = []

    def force(self, cpu: ThreadPoolExecutor) -> None:
        flags = self._rig.flags
        flags[:] = 0
        for move, line in self._plan["moves"]:
            if move == "release":
                self._release(line)
                continue
            self._start_up_to(cpu, line)
            patience = _PAUSE_S if move == "begin" else _PATIENCE_S
            if wait([self._started[line]], patience).not_done and move == "run":
                self.notes.append(f"line {line} waited for held work")
        for line in self._plan["held"]:
            if line in self._started:
                self._release(line)
        flags[_OPEN] = 1
        for started in self._started.values():
            started.result()
        self._library.synchronize()
        self.notes += [f"the gate of line {line} ran out" for line in flags[_RAN_OUT].nonzero()[0]]
        shared = [self._addresses.get(tuple(each or ())) for each in self._plan["shared"]]
        if len(set(shared)) > 1:
            self.notes.append("the pool gave the new array another address")

    def _start_up_to(self, cpu: ThreadPoolExecutor, last: int) -> None:
        for line in range(len(self._started) + 1, last + 1):
            self._started[line] = cpu.submit(self._run_line, line)

    def _release(self, line: int) -> None:
        self._rig.flags[_OPEN, line] = 1
        deadline = time.monotonic() + _PATIENCE_S
        while not self._rig.flags[_FINISHED, line]:
            if time.monotonic() > deadline:
                self.notes.append(f"the work of line {line} did not end when it was released")
                return
            time.sleep(0.0002)

    def _note_stream(self, place: int, stream: Any) -> None:
        self._stream = self._library.handle(stream)

    def _run_line(self, line: int) -> None:
        """A line's stream is known from the call of `delay` above it. Others run freely."""
        text = self._lines[line].strip()
        if text.startswith(("def ", "del ", "delay(")):
            exec("" if text.startswith("def ") else text, self._scope)
            return
        rig, probe, (stream, self._stream) = self._rig, self._plan["probe"], (self._stream, None)
        if stream is not None and line in self._plan["held"]:
            rig.launch("gate", stream, rig.flag(_OPEN, line), rig.flag(_RAN_OUT, line))
        if line == probe["line"] and not probe["is_after"]:
            self._probe(stream or 0)
        exec(text.removeprefix("return "), self._scope)
        for name in ("d0", "d1", "d2", "p0", "p1", "h0"):
            if f"{name} = " in text:
                address = self._library.address(self._scope[name])
                self._addresses[0 if name == "h0" else line, name] = address
        if line == probe["line"] and probe["is_after"]:
            self._probe(stream or 0)
        if stream is None:
            rig.flags[_FINISHED, line] = 1
        else:
            rig.launch("mark", stream, rig.flag(_FINISHED, line))

    def _probe(self, stream: int) -> None:
        probe = self._plan["probe"]
        line, name = probe["variable"]
        for place, offset in enumerate(probe["offsets"]):
            address = self._addresses[line, name] + offset
            if probe["is_on_cpu"] or name == "h0":
                self._rig.flags[_LOG, place] = ctypes.c_int32.from_address(address).value
            else:
                self._rig.launch("probe", stream, self._rig.flag(_LOG, place), address)


def main(name: str, path: str) -> None:
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # So that a gate holds only its own stream.
    library, rig = LIBRARIES[name](), Rig()
    with ThreadPoolExecutor(1) as cpu:
        for plan in json.loads(Path(path).read_text(encoding="utf-8")):
            scope: dict[str, Any] = {}
            exec(plan["source"], scope)
            cpu.submit(scope["program"]).result()  # It loads the kernels, which would wait.
            gc.collect()
            library.synchronize()
            library.empty_pool()
            run = Run(rig, library, plan)
            try:
                run.force(cpu)
            except Exception as error:
                run.notes.append(repr(error)[:200])
            read = rig.flags[_LOG, : len(plan["got"])].tolist()
            print(json.dumps({"read": read, "notes": run.notes}), flush=True)
            rig.flags[_OPEN] = 1
            del run


if __name__ == "__main__":
    main(*sys.argv[1:])
