"""The player beside the independent search of every schedule, on small random programs."""

import random
from collections import Counter
from itertools import pairwise

import pytest

import lablib
from streamsan.play.data import game_data
from tests.checker import schedules
from tests.checker.strategies import LIFE, POINTERS, WAITS, WORK, random_program
from tests.play.board import Board

PROGRAMS, ORDERS = 250, 5
MIXES = {
    "ordering": (WORK + WAITS, {}),
    "lifetimes": (WORK + WAITS + 2 * LIFE, {}),
    "loops": (WORK + WAITS + LIFE, {"rounds": 2}),
    "pointers": (["free", "copy", "host_wait", "host_access", *POINTERS], {"careless": True}),
}


def can_read_wrong(machine):
    """Whether any schedule gives a read, or the final memory, another write than program order."""
    buffers = [access.buffer for access in machine.accesses]
    edges = sorted({(b.allocation, edge) for b in buffers for edge in (b.lo, b.hi)})
    cells = [(a, lo) for (a, lo), (b, _) in pairwise(edges) if a == b]

    def cells_of(buffer):
        return [
            n
            for n, (a, lo) in enumerate(cells)
            if a == buffer.allocation and buffer.lo <= lo < buffer.hi
        ]

    uses, right = {}, [None] * len(cells)
    for access in machine.accesses:
        for cell in cells_of(access.buffer):
            if access.writes:
                right[cell] = access.call
            uses.setdefault(access.step, []).append((cell, access.writes, right[cell]))
    kept = [n for n, (allocation, _) in enumerate(cells) if allocation not in machine.freed]
    states = {(frozenset(), (None,) * len(cells))}
    while states:
        following = set()
        for done, memory in states:
            steps = list(machine._next_steps(done))
            if not steps and any(memory[cell] != right[cell] for cell in kept):
                return True
            for step in steps:
                after = list(memory)
                for cell, writes, writer in uses.get(step, ()):
                    if writes:
                        after[cell] = writer
                    elif memory[cell] != writer:
                        return True
                following.add((done | {step}, tuple(after)))
        states = following
    return False


def machine_steps(machine, step):
    """What the toy machine does for a step of the game that touches memory."""
    if step.kind == "end":
        return []
    call, op = step.call, machine.calls[step.call].op
    if op == "malloc_async":
        return [("fetch", call)] if step.lane >= 0 else []
    fetch = [("fetch", call)] if step.reads and call in machine.fetches else []
    if step.kind == "work":
        return [*fetch, ("run", call)]
    is_own = step.kind == "call" and call not in machine.queued
    return fetch + ([("leave", call)] if is_own else [])


def assert_legal(machine, game, order):
    """The machine can make the same accesses in the same order, and all its other steps at once."""
    told = {each for step in game.steps for each in machine_steps(machine, step)}
    done = frozenset()
    for step in order:
        for wanted in machine_steps(machine, step):
            while silent := set(machine._next_steps(done)) - told:
                done |= silent
            assert wanted in set(machine._next_steps(done)), (machine.program, step)
            done |= {wanted}


def random_order(data, rng):
    """Every step, with the automatic ones first, and past any wrong read."""
    steps, order = data["steps"], []
    while len(order) < len(steps):
        free = [
            n
            for n, s in enumerate(steps)
            if n not in order and all(o in order for o, _ in s["after"])
        ]
        order.append(next((n for n in free if steps[n]["isAutomatic"]), rng.choice(free)))
    return order


def compare(mix, seed):
    rng = random.Random(seed)
    kinds, options = MIXES[mix]
    program = random_program(rng, kinds, **options)
    report = lablib.check(program)
    if report.verdict == "error":
        return "error"
    machine, data = schedules.Machine(program, as_seen=False), game_data(report.game)
    board = Board(data)
    for _ in range(ORDERS):
        order = [report.game.steps[number] for number in random_order(data, rng)]
        if not machine.certain:  # The machine has no schedule for a use after a free.
            assert_legal(machine, report.game, order)

    outlives = any(fault.kind == "lifetime" for fault in machine.faults())
    can_win = board.fewest_moves_to_win() is not None
    assert can_win == (outlives or can_read_wrong(machine)), (seed, report)
    assert can_win == bool(data["losingOrder"])
    if can_win:
        assert report.findings
        ending = board.play(data["losingOrder"]).win
        assert len(data["losingOrder"]) == board.fewest_moves_to_win(ending), (seed, report)
    return "won" if can_win else "no value changes" if report.findings else "safe"


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.sweep(every=2)
def test_every_order_is_legal_and_a_game_is_won_just_where_a_schedule_goes_wrong(mix):
    outcomes = Counter(compare(mix, seed) for seed in range(PROGRAMS))
    assert min(outcomes["won"], outcomes["safe"]) >= 10, outcomes


def test_every_finding_of_a_careless_program_has_an_example_and_a_story():
    verdicts = set()
    for seed in range(PROGRAMS):
        moves = WORK + 2 * LIFE + POINTERS + WAITS
        program = random_program(random.Random(seed), moves, careless=True)
        for finding in lablib.check(program).findings:
            order, ending = finding.game.story
            assert order and ending.endswith(".") and finding.example.text.endswith("."), seed
            assert len(game_data(finding.game)["steps"]) >= len(order)
            verdicts.add(finding.verdict)
    assert verdicts == {"error", "lifetime", "race", "unpromised"}
