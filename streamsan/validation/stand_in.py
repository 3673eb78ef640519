"""Holds the stand-ins for CuPy and PyTorch against what the real libraries did."""

import linecache
import re
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamsan.check.report import Report
from streamsan.errors import Unavailable
from streamsan.program.model import Program
from streamsan.torch_versions import MEASURED_TORCH
from streamsan.trace.gaps import DependsOnVersion
from streamsan.trace.run import trace_function
from streamsan.validation import cupti, outcomes, real
from streamsan.validation.idioms import Idiom, idioms
from streamsan.validation.libraries import LIBRARIES
from streamsan.validation.steps import driver_steps, traced_steps

_PAGEABLE_UPLOAD = re.compile(r"async copy .* from (h|pageable) ")
"""It waits or not by its size, so the checker never counts on it."""
_ONLY_WAITS = re.compile(
    r"cupy: x = cp.linalg.svd"  # cuSOLVER copies its own workspace to the host and back.
    r"|torch: (print|x = str|x = repr)\("  # Printing fetches many scalars to choose a format.
    r"|torch: (p\[::2]|pm.T).copy_\((d|m,)"  # The wait is implied by a pageable temporary.
    r"|torch: x = (a.unique|torch.linalg.matrix_exp)\("  # These wait several times.
    r"|torch: step\(nn.LSTM"  # cuDNN forks into streams of its own, and joins them again.
)
"""The idioms in which only the streams that the CPU waits for are compared."""
_MEASURED = "{}.{}.".format(*MEASURED_TORCH)
_NO_LIBRARY = re.compile(r"ImportError|(Module|Lib\w*)NotFound")
"""The default installation has neither cuBLAS nor the other maths libraries."""
_DOWNLOADS = {
    "cupy": (
        "flag, flags = cp.empty(1), cupyx.empty_pinned((3, 1))",
        "flag.get(stream={stream}, out=flags[{place}], blocking=False)",
        "cp.cuda.Device().synchronize()",
    ),
    "torch": (
        "h.data_ptr(); d.copy_(e); "  # So that the trace learns their names.
        "flag, flags = torch.empty(1, device='cuda'), torch.empty(3, 1, pin_memory=True)",
        "with torch.cuda.stream({stream}): flags[{place}].copy_(flag, non_blocking=True)",
        "torch.cuda.synchronize()",
    ),
}
"""How each library prepares a download for each busy stream, queues it, and waits for all."""


def verify(
    library: str, count: int, first_seed: int, render: Callable[[Any], str]
) -> tuple[str, bool]:
    """Run the random programs and the idioms on the GPU. Gives a report, and whether all held."""
    title = LIBRARIES[library].title
    seeds = range(first_seed, first_seed + min(count, outcomes.PROGRAMS))
    try:
        machine, *rows = real.run(outcomes.__name__, library, *seeds)
    except Unavailable as lack:
        return f"Waived: the stand-in for {title}. {lack}", True
    report = compare_programs(library, rows)
    lines = [f"Random programs on {title} {machine[library]}:", render(report), ""]
    holds = not (report["safe_seeds_that_went_wrong"] or report["seeds_that_did_not_run"])
    if library == "torch" and not machine[library].startswith(_MEASURED):
        why = f"only the waits of {_MEASURED}x are written down"
        return "\n".join([*lines, f"Waived: {title}'s idioms, since {why}."]), holds
    try:
        traces = real.run(cupti.__name__, library)[1:]
    except Unavailable as lack:
        return "\n".join([*lines, f"Waived: {title}'s idioms. {lack}"]), holds
    waived = {row["idiom"] for row in traces if _NO_LIBRARY.search(row.get("error", ""))}
    mismatches = idiom_mismatches(library, [row for row in traces if row["idiom"] not in waived])
    lines += [f"{name}\n  {how}" for name, how in mismatches.items()]
    if waived:
        lines.append(f"Waived: {len(waived)} idioms need a library that is not installed.")
    total = len(traces) - len(waived)
    lines.append(f"The stand-in and CUPTI agree on {total - len(mismatches)} of {total} idioms.")
    return "\n".join(lines), holds and not mismatches


def trace_source(source: str) -> Program:
    """Trace statements as the body of a function. Their lines are counted from 2."""
    text = f"def traced():\n{textwrap.indent(source, '    ')}\n"
    scope: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traced.py")
        path.write_text(text, encoding="utf-8")
        exec(compile(text, path, "exec"), scope)
        outcome = trace_function(scope["traced"], (), {})
        linecache.checkcache(str(path))
    if outcome.own_error:
        raise outcome.own_error
    return outcome.program


def idiom_mismatches(library: str, rows: list[dict[str, Any]]) -> dict[str, str]:
    """For each idiom on which the stand-in and CUPTI's `rows` differ, how they do."""
    named = {idiom.name: idiom for idiom in idioms(library)}
    found = {row["idiom"]: mismatch(named[row["idiom"]], row) for row in rows}
    return {name: how for name, how in found.items() if how}


def mismatch(idiom: Idiom, row: dict[str, Any]) -> str:
    """How the steps differ, or the streams that the CPU waits for. It is empty if nothing does.

    As on the GPU, three streams have work ahead of the idiom. Each one's work is a download, which
    the CPU reads afterwards: where the checker finds no race, it takes the CPU to have waited.
    """
    if "error" in row:
        return f"It did not run on real {LIBRARIES[idiom.library].title}: {row['error']}."
    prepare, download, synchronize = _DOWNLOADS[idiom.library]
    downloads = [download.format(stream=s, place=place) for place, s in enumerate(cupti.BUSY)]
    head = "\n".join([idiom.before, prepare, *downloads, ""])
    line = head.count("\n") + 2
    reads = [f"float(flags[{place}, 0])" for place in range(len(downloads))]
    tail = [idiom.code, *reads, synchronize, idiom.after]
    try:
        program = trace_source(head + "\n".join(tail))
    except Exception as error:
        return f"The stand-in raised {error!r}."
    if [type(gap) for gap in program.gaps] == [DependsOnVersion]:
        return ""
    if program.gaps:
        return f"The stand-in did not follow it. {program.gaps[0].reason}"
    lines = [call.site.line for call in program.calls]  # The idiom may call a function above it.
    calls = program.calls[lines.index(line - 1) : lines.index(line + 1)]
    seen = driver_steps(idiom, row)
    traced = traced_steps(idiom, program, (call for call in calls if call.site.line != line - 1))
    if seen != traced and not _ONLY_WAITS.match(f"{idiom.library}: {idiom.code}"):
        return f"GPU: {'; '.join(seen) or 'nothing'}. Stand-in: {'; '.join(traced) or 'nothing'}."
    racing = {f.lines[-1] for f in Report(program).findings if f.verdict == "race"}
    waited = {busy for read, busy in enumerate(cupti.BUSY, line + 1) if read not in racing}
    if phantom := sorted(waited - set(row["waited_for"])):
        return f"The checker takes the CPU to wait for {', '.join(phantom)}, and it did not."
    missed = sorted(set(row["waited_for"]) - waited)
    if missed and not any(map(_PAGEABLE_UPLOAD.match, seen)):
        return f"The CPU waited for {', '.join(missed)}, and the checker does not know it."
    return ""


def compare_programs(library: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts by verdict. A program went wrong if any trial's values differ from the stand-in's."""
    programs, wrong = Counter[str](), Counter[str]()
    broken, not_compared, trials = [], [], 0
    for row in rows:
        made = outcomes.WRITERS[library](row["seed"])
        if "error" in row or row["source"] != outcomes.digest(made):
            not_compared.append(row["seed"])
            continue
        program = trace_source(f"{made.source}return program()")
        verdict = str(Report(program).verdict)
        went_wrong = any(list(values) != program.value for values, _ in row["outcomes"])
        trials += sum(count for _, count in row["outcomes"])
        programs[verdict] += 1
        wrong[verdict] += went_wrong
        if verdict == "safe" and went_wrong:
            broken.append(row["seed"])
    return {
        "trials": trials,
        "safe_seeds_that_went_wrong": broken,
        "seeds_that_did_not_run": not_compared,
        "verdicts": [
            {"verdict": verdict, "programs": count, "went_wrong": wrong[verdict]}
            for verdict, count in programs.most_common()
        ],
    }
