"""Lists the driver calls that each idiom makes in a real library. Needs a GPU, CUPTI and gcc.

`python -m streamsan.validation.cupti FILE [--library torch]` writes them, one idiom a line.
"""

import ctypes
import json
import re
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from streamsan.errors import Unavailable
from streamsan.validation.idioms import Idiom, idioms
from streamsan.validation.libraries import Library
from streamsan.validation.real import serve

BUSY = ("s", "t", "null")
BUSY_MS = 20
NOT_READY = 600
STREAMS = ("s", "t", "b", "null", "ptds")
_KEPT = re.compile(
    "Memcpy|Memset|Launch|Synchronize|EventRecord|WaitEvent|Query|Free|AllocAsync|(Begin|End)Capture"
)
_KINDS = ("pageable", "pinned", "device")

Calls = list[dict[str, Any]]


def build(folder: Path) -> Path:
    """Compile `cupti.c` against the CUPTI beside nvcc, or that of the wheel nvidia-cuda-cupti."""
    nvcc = shutil.which("nvcc")
    roots = [Path(nvcc).resolve().parents[1]] if nvcc else []
    roots.append(Path(sysconfig.get_path("purelib"), "nvidia"))
    needed = ("cupti.h", "cuda.h", "libcupti.so*")
    found = [next((path for root in roots for path in root.rglob(name)), None) for name in needed]
    cupti, cuda, library = found
    if not (cupti and cuda and library and shutil.which("gcc")):
        raise Unavailable(
            "CUPTI, CUDA's headers or gcc is missing.", "Install the CUDA Toolkit and gcc."
        )
    source, target = Path(__file__).with_suffix(".c"), folder / "cupti.so"
    includes = [f"-I{path}" for path in (cupti.parent, roots[0] / "include", cuda.parent)]
    command = ["gcc", "-shared", "-fPIC", str(source), *includes, str(library), "-o", str(target)]
    done = subprocess.run(
        [*command, f"-Wl,-rpath,{library.parent}"], capture_output=True, text=True
    )
    if done.returncode:
        raise Unavailable(f"gcc cannot build against CUPTI:\n{done.stderr}", "Use CUDA 12 or 13.")
    return target


def subscribe() -> Callable[[], Calls]:
    """Gives a function that returns the driver calls made since it last did."""
    with tempfile.TemporaryDirectory() as folder:
        library = ctypes.CDLL(str(build(Path(folder))))
    library.take.restype = ctypes.c_char_p
    if status := library.start():
        raise Unavailable(f"CUPTI refused with status {status}.", "Stop any other profiler.")
    return lambda: [json.loads(line) for line in library.take().splitlines()]


def record(library: Library) -> Iterator[dict[str, Any]]:
    """A row for each idiom."""
    take = subscribe()
    for idiom in idioms(library.name):
        try:
            _run(library, idiom, "t", 0, take)  # This compiles kernels and loads libraries.
            # An idiom that is merely slow must not seem to have waited.
            busy_ms = BUSY_MS + 3 * _run(library, idiom, "t", 0, take)["ms"]
            runs = {busy: _run(library, idiom, busy, busy_ms, take) for busy in BUSY}
        except Exception as error:
            yield {"idiom": idiom.name, "error": repr(error)[:300]}
        else:
            waited_for = [busy for busy, run in runs.items() if run.pop("waited")]
            ms = {busy: run["ms"] for busy, run in runs.items()}
            yield {"idiom": idiom.name, **runs["s"], "ms": ms, "waited_for": waited_for}


def _run(
    library: Library, idiom: Idiom, busy: str, busy_ms: float, take: Callable[[], Calls]
) -> dict[str, Any]:
    """Run the idiom while a kernel occupies the stream named `busy`."""
    from cuda.bindings import runtime

    scope: dict[str, Any] = {}
    code = compile(idiom.code, "idiom", "exec")
    library.empty_pool()
    exec(idiom.before, scope)
    streams = {name: library.handle(scope[name]) for name in STREAMS if name in scope}
    try:
        starts = {name: library.address(scope[name]) for name in "hprde" if name in scope}
        arrays = {name: [start, start + scope[name].nbytes] for name, start in starts.items()}
        library.synchronize()
        library.occupy(scope[busy], busy_ms)
        spun = runtime.cudaEventCreate()[1]
        runtime.cudaEventRecord(spun, streams[busy])
        take()
        start = time.perf_counter()
        exec(code, scope)
        ms = round((time.perf_counter() - start) * 1000, 1)
        made, waited = take(), runtime.cudaEventQuery(spun)[0] != NOT_READY
        runtime.cudaEventDestroy(spun)
        calls = _without_repeated_polls([call for call in made if _KEPT.search(call["call"])])
        addresses = {call[end] for call in calls for end in ("to", "from") if end in call}
        return {
            "calls": calls,
            "streams": streams,
            "arrays": arrays,
            "memory": {str(address): _kind(address) for address in sorted(addresses)},
            "ms": ms,
            "waited": waited,
        }
    finally:
        for stream in (streams["s"], streams["t"]):
            if runtime.cudaStreamIsCapturing(stream)[1]:
                runtime.cudaStreamEndCapture(stream)
        library.synchronize()
        exec(idiom.after, scope)
        scope.clear()


def _without_repeated_polls(calls: Calls) -> Calls:
    runs = groupby(calls, key=lambda call: call["status"] == NOT_READY)
    return [call for polling, run in runs for call in islice(run, 1 if polling else None)]


def _kind(address: int) -> str:
    from cuda.bindings import runtime

    failed, attributes = runtime.cudaPointerGetAttributes(address)
    return "pageable" if failed else _KINDS[attributes.type]


if __name__ == "__main__":
    serve(record)
