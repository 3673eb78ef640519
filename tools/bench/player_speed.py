"""What the examples cost, and how large a report's page is. Needs no GPU."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import lablib
from streamsan.play.page import report_page
from tools.bench.tracing_speed import pipeline


def late_race(operations: int) -> None:
    """A long, safe pipeline, and then a read that is too early."""
    import cupy as cp
    import cupyx

    pipeline(operations)
    result = cupyx.zeros_pinned(64, "f")
    cp.ones(64, "f").get(out=result, blocking=False)
    result.sum()


def distant_race(operations: int) -> None:
    """The two accesses have all the other calls between them."""
    import cupy as cp
    import cupyx

    staging, x = cupyx.zeros_pinned(64, "f"), cp.ones(64, "f")
    cp.empty(64, "f").set(staging)
    for _ in range(operations):
        x += 1
    staging[:] = 7


def player_speed(calls: int = 100_000, repeats: int = 3) -> list[dict[str, Any]]:
    """One row for each program, with medians of CPU time."""
    rows = []
    for function in (pipeline, late_race, distant_race):
        runs = [_measure(function, calls) for _ in range(repeats)]
        times = {key: median(run[key] for run in runs) for key in ("verdict_ms", "examples_ms")}
        rows.append({"program": function.__name__} | runs[0] | times)
    return rows


def _measure(function: Callable[[int], None], operations: int) -> dict[str, Any]:
    start = time.process_time()
    report = lablib.check(lablib.trace(function, operations))
    checked = time.process_time()
    examples = [finding.example for finding in report.findings]
    ended = time.process_time()
    return {
        "calls": len(report.program),
        "verdict": str(report.verdict),
        "with_values": sum(example.got is not None for example in examples),
        "verdict_ms": (checked - start) * 1000,
        "examples_ms": (ended - checked) * 1000,
        "page_bytes": len(report_page(report).encode()),
    }
