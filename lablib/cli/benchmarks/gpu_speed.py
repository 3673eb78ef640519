"""The labs' instruments and `load_file`, each beside a yardstick from the same run."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from lablib.cli.benchmarks.loaders import race_loaders
from lablib.cli.benchmarks.turns import take_turns
from lablib.cli.validation.native import built, execute
from lablib.course.clocks import experiments as clocks
from lablib.course.resize import experiments as resize
from lablib.course.zero_copy import experiments as zero_copy
from lablib.errors import ExperimentFailed, NoRoom, Unavailable
from lablib.live.client import WORKER
from lablib.loading.reader_pool import pool_library
from lablib.recordings import measuring
from lablib.samples import spread
from streamsan.units import GiB, MiB, format_size, gb_per_s

COPY_SIZE, FILE_SIZE = 256 * MiB, 2 * GiB
Row = dict[str, Any]
Timed = tuple[str, Callable[[], list[float]]]
"""A name, and a function that takes samples of a time."""


class Side(NamedTuple):
    """Samples of a time. With a size, they are reported as a rate."""

    name: str
    samples_ms: list[float]
    size: int | None = None

    def summary(self) -> dict[str, Any]:
        values = [gb_per_s(self.size, ms) if self.size else ms for ms in self.samples_ms]
        return {
            "name": self.name,
            "unit": "GB/s" if self.size else "ms",
            **spread(values)._asdict(),
        }


def compare(ours: Side, beside: Side, least: float | None = None, most: float = math.inf) -> Row:
    """`ratio` is how many times as fast ours is."""
    a, b = ours.summary(), beside.summary()
    ratio = a["median"] / b["median"] if ours.size else b["median"] / a["median"]
    target = met = None
    if least is not None:
        target = f"{least:g} to {most:g}" if most < math.inf else f"{least:g}"
        met = least <= ratio <= most
    return {"measure": a, "beside": b, "ratio": ratio, "target": target, "met": met}


def gpu_speed() -> list[Row]:
    """What this machine cannot measure is a row with `waived` and the reason."""
    groups: dict[str, Callable[[], Iterator[Row]]] = {
        "pinned copies beside C++": _beside_cpp,
        "kernel read of mapped memory": _mapped_read,
        "load_file": _loading,
        "adding 16 MiB to 8 GiB": _growing,
    }
    rows: list[Row] = []
    for name, group in groups.items():
        try:
            rows += group()
        except (Unavailable, NoRoom) as lack:
            rows.append({"waived": name, "why": lack.cause})
    return rows


def _time_in_lab(way: str) -> list[float]:
    return list(measuring.measure(clocks.link_speed.request(way, COPY_SIZE))["copy_ms"])


def _time_in_cpp(executable: Path, way: str) -> list[float]:
    *samples, last = execute(executable, COPY_SIZE, way).split() or [""]
    if last != "verified":
        raise ExperimentFailed(
            "The C++ timing of the copies failed.", "Check that nvcc suits the driver."
        )
    return list(map(float, samples))


def _race(ours: Timed, beside: Timed, least: float, most: float = math.inf) -> Row:
    times = take_turns(dict([ours, beside]))
    a, b = (Side(name, samples, COPY_SIZE) for name, samples in times.items())
    return compare(a, b, least, most)


def _pinned(way: str) -> Timed:
    return f"pinned {way}", partial(_time_in_lab, way)


def _beside_cpp() -> Iterator[Row]:
    with built([files(__package__).joinpath("copies.cu").read_text()]) as (executable,):
        for way in ("upload", "download"):
            in_cpp = "plain CUDA C++", partial(_time_in_cpp, executable, way)
            yield _race(_pinned(way), in_cpp, 0.98, 1.02)


def _mapped_read() -> Iterator[Row]:
    def timed() -> list[float]:
        return list(measuring.measure(zero_copy.mapped_speed.request(COPY_SIZE))["read_ms"])

    yield _race(("kernel read of mapped memory", timed), _pinned("upload"), 0.9)


def _loading() -> Iterator[Row]:
    try:
        pool_library()  # It is built once for a machine, so that is left out of the first call.
    except Unavailable as lack:
        yield {"waived": "load_file's readers in C, so Python threads were timed", "why": str(lack)}
    WORKER.stop()  # So that the first call really is one.
    times = measuring.measure(race_loaders.request(FILE_SIZE, COPY_SIZE))
    warm = Side("load_file, 2 GiB", times["warm_ms"], FILE_SIZE)
    if best := times["kvikio"]:
        name = f"KvikIO, {best['threads']} threads, {format_size(best['task_size'])} tasks"
        yield compare(warm, Side(name, best["load_ms"], FILE_SIZE), 1.05)
    else:
        yield {
            "waived": "load_file beside KvikIO",
            "why": "KvikIO is not installed: pip install kvikio-cu12, or -cu13.",
        }
    yield compare(warm, Side("pinned upload", times["upload_ms"], COPY_SIZE), 0.9)
    yield compare(warm, Side("cp.asarray(np.fromfile())", times["fromfile_ms"], FILE_SIZE), 12)
    yield compare(Side("load_file, first call", [times["first_ms"]], FILE_SIZE), warm)


def _growing() -> Iterator[Row]:
    times = measuring.measure(resize.add_to.request(8 * GiB))
    yield compare(
        Side("adding 16 MiB to 8 GiB in place", times["in_place_ms"]),
        Side("by copy", times["by_copy_ms"]),
        25,
    )
