"""Holds the player's examples against a GPU: forces each shown order, and compares what is read."""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from streamsan.check.game.game import Game
from streamsan.check.game.steps import Kind, Step
from streamsan.check.report import Report
from streamsan.program.calls import COPIES, Memory
from streamsan.program.model import Program
from streamsan.trace.run import trace_script
from streamsan.validation.outcomes import WRITERS

PROGRAMS = 100
_ITEM_SIZE = 4
_SECONDS = 280


def forced_orders(library: str, programs: int = PROGRAMS) -> dict[str, Any]:
    passed_over = Counter[str]()
    plans = []
    for seed in count():
        plan = plan_of(library, seed)
        if isinstance(plan, str):
            passed_over[plan] += 1
        else:
            plans.append(plan)
        if len(plans) == programs:
            break
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plans.json")
        path.write_text(json.dumps(plans), encoding="utf-8")
        command = [sys.executable, "-m", "tools.bench.forcing", library, str(path)]
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=_SECONDS, check=True)
    results = map(json.loads, done.stdout.splitlines())
    misses = [
        {"seed": plan["seed"], "verdict": plan["verdict"], "shown": plan["got"]} | result
        for plan, result in zip(plans, results, strict=True)
        if result["read"] != plan["got"]
    ]
    return {
        "library": library,
        "last_seed": seed,
        "passed_over": dict(passed_over),
        "verdicts": dict(Counter(plan["verdict"] for plan in plans)),
        "read_as_shown": len(plans) - len(misses),
        "misses": misses,
    }


def plan_of(library: str, seed: int) -> dict[str, Any] | str:
    """How to force the example of a random program's first finding, or why there is none."""
    source = WRITERS[library](seed).source
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{library}_{seed}.py")
        path.write_text(f"{source}\n\nprogram()\n", encoding="utf-8")
        report = Report(trace_script(path, []).program)
        if not report.findings:
            return "no finding"
        game = report.game
    if game.own_win is None:
        return "no value changes"
    risk, win = game.own_win
    if win.could.got is None:
        return "the write is only named"
    if game.story[0] != risk.moves:
        return "another fault comes first"
    places = game.differences(risk) or []
    assert risk.read.cell.part is not None
    bytes_of_part = np.concatenate([np.asarray(piece) for piece in risk.read.cell.part.pieces])
    shift = game.contents.shifts[risk.read.region.allocation]
    offsets = [int(bytes_of_part[place * _ITEM_SIZE]) - shift for place in places]
    probe = _probe(game.program, risk.read.step, risk.read.region.allocation, offsets)
    if probe is None:
        return "a temporary is read"
    work = [step for step in game.steps if step.kind is Kind.WORK]
    early = {step.site.line for step in game.steps if step.kind is Kind.EARLY}
    return {
        "seed": seed,
        "source": source,
        "verdict": game.item and game.item.verdict,
        "got": win.could.got,
        "expected": win.could.expected,
        "held": sorted({step.site.line for step in work} - early),
        "moves": list(_moves(game, risk.moves)),
        "probe": probe,
        "shared": _sharers(game.program, risk.read.region.allocation, risk.found.allocation),
    }


def _moves(game: Game, moves: list[Step]) -> Iterator[tuple[str, int]]:
    """Each is "run" for a line, "begin" for one that waits for its own work, or "release"."""
    for move in moves:
        own = [step for step in game.steps if step.site.line == move.site.line]
        waits = any(s.lane < 0 and s.follows(work) for s in own for work in own if work.lane >= 0)
        if move.kind is Kind.WORK:
            yield "release", move.site.line
        elif move.lane < 0:
            yield "begin" if waits else "run", move.site.line


def _probe(program: Program, reader: Step, allocation: int, offsets: list[int]) -> Any:
    """Where the read is seen: in a copy's destination after it, or else in memory before it."""
    call, is_after = program.calls[reader.call], False
    if call.op in COPIES:
        (source,), (target,) = call.reads, call.writes
        is_reachable = program.memory_of(target) is not Memory.PAGEABLE
        if is_reachable and _variable(program, target.allocation):
            offsets = [offset - source.lo + target.lo for offset in offsets]
            allocation, is_after = target.allocation, True
    variable = _variable(program, allocation)
    return variable and {
        "line": reader.site.line,
        "variable": variable,
        "offsets": offsets,
        "is_after": is_after,
        "is_on_cpu": reader.lane < 0 and not is_after,
    }


def _sharers(program: Program, one: int, other: int) -> list[tuple[int, str] | None]:
    return [] if one == other else [_variable(program, one), _variable(program, other)]


def _variable(program: Program, allocation: int) -> tuple[int, str] | None:
    """The line that makes an array, and the variable that it is assigned to."""
    made = program.allocations[allocation]
    assert made.site is not None
    if made.name == "h0":
        return 0, made.name
    if re.fullmatch(r"[dp]\d", made.name) and f"{made.name} = " in made.site.text:
        return made.site.line, made.name
    return None
