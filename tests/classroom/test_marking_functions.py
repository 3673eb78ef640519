"""Function and choice exercises: near formulas, answers that never return, and loose spelling."""

import itertools
import math
import os
import subprocess
import sys
import threading
import time
from fractions import Fraction

import psutil
import pytest

from lablib import MiB, trace
from lablib.classroom import Exercise, choices
from lablib.classroom.marking import guard
from lablib.course.clocks import lesson as clocks
from lablib.course.resize import lesson as resize
from lablib.course.zero_copy import lesson as zero_copy


def formula(arguments, body):
    """A function as a notebook holds it: with no file and no module."""
    return eval(f"lambda {arguments}: {body}", {**vars(math), "Fraction": Fraction})


@pytest.fixture
def in_thread(monkeypatch):
    def refuse(*_, **__):
        raise OSError("No process can be started.")

    monkeypatch.setattr(subprocess, "Popen", refuse)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(guard, "CPU_SECONDS", 0.2)
    monkeypatch.setattr(guard, "WAIT_SECONDS", 0.5)


COUNTS = {
    "ceil(pin / (slow - fast))": True,
    "-(-pin // (slow - fast))": True,
    "max(1, ceil(Fraction(pin) / Fraction(slow - fast)))": True,
    "next(n for n in range(10**4) if n * slow >= pin + n * fast)": True,
    "ceil(pin / slow)": False,
    "ceil(pin / (slow - 2)) if slow != 2 else 0": False,
    "ceil(pin / (slow + fast))": False,
    "pin // (slow - fast) + 1": False,
    "max(1, pin // (slow - fast))": False,
    "max(1, round(pin / (slow - fast)))": False,
    "max(1, int(pin / (slow - fast) + 0.5))": False,
    "int(pin / (slow - fast) + 0.999)": False,
    "(pin + slow - fast - 1) // (slow - fast)": False,
    "ceil(int(pin) / (slow - fast))": False,
    "ceil(pin / ceil(slow - fast))": False,
    "pin / (slow - fast)": False,
    "next((n for n in range(1000) if n * (slow - fast) >= pin), None)": False,
}
GUARDS = {
    "slow > fast": True,
    "slow - fast > 0": True,
    "slow >= fast": False,
    "slow != fast": False,
    "slow - fast >= 1": False,
    "fast < slow <= pin": False,
}
MAPPED = {
    "size * part * n": True,
    "n * part * size / 3 * 3": True,
    "int(size * part) * n": True,
    "ceil(n * size * part)": True,
    "4096 * part * n": False,
    "size * n": False,
    "size * part": False,
    "size * part * min(n, 8)": False,
    "size // round(1 / part) * n": False,
    "size * round(part, 2) * n": False,
    "ceil(size * part / 32) * 32 * n": False,
    "min(size * part * n, 8 * size)": False,
}
COPIED = {"size": True, "4096": False, "size * n": False, "size * part": False}


def test_only_the_right_formulas_for_paying_off_are_solved(in_thread):
    for count, condition in itertools.product(COUNTS, GUARDS):
        function = formula("pin, slow, fast", f"({count}) if {condition} else None")
        assert clocks.pay_off.mark(function).passed == (COUNTS[count] and GUARDS[condition]), count


def test_only_the_right_formulas_for_the_traffic_are_solved(in_thread):
    for mapped, copied in itertools.product(MAPPED, COPIED):
        function = formula("size, n, part, mapped", f"({mapped}) if mapped else {copied}")
        assert zero_copy.traffic.mark(function).passed == (MAPPED[mapped] and COPIED[copied]), (
            mapped
        )


@pytest.mark.parametrize("percent", range(100, 201, 10))
def test_a_growth_factor_is_solved_between_its_limits(in_thread, percent):
    """The copies add up to factor / (factor - 1) times the size, which is 4 at a factor of 4/3."""
    mark = resize.policy.mark(lambda held, needed: max(needed, held * percent // 100))
    assert mark.passed == (4 / 3 < percent / 100 <= 1.6), mark


def never_grows(capacity, needed):
    while capacity < needed:
        capacity = capacity * 3 // 2
    return capacity


def swallows_everything(*_):
    while True:
        try:
            while True:
                pass
        except BaseException:
            pass


def recurses(*_):
    return recurses()


def interrupts(*_):
    raise KeyboardInterrupt


STOPPED_ANYWHERE = [
    (never_grows, "does not return"),
    (swallows_everything, "does not return"),
    (lambda *_: time.sleep(60), "does not return"),
    (lambda *_: sys.exit(3), "exits"),
    (recurses, "calls itself"),
    (interrupts, "raises KeyboardInterrupt"),
    (lambda *_: bytearray(1 << 60), "too much memory"),
    (lambda *_: 10**5000, "a huge number"),
    (lambda needed: needed, "raises TypeError"),
]
STOPPED_IN_A_PROCESS = [
    (lambda *_: 10**10**10, "does not return"),
    (lambda *_: sum(itertools.count()), "does not return"),
    (lambda *_: os._exit(0), "ends Python"),
    (lambda *_: input("How many?"), "asks for input"),
    (lambda *_: (n for n in "ab"), "gives <generator"),
    (lambda *_: print("here") or 0.5, "It printed:\nhere"),
]


@pytest.mark.parametrize(("function", "hint"), STOPPED_ANYWHERE + STOPPED_IN_A_PROCESS)
def test_an_answer_that_returns_no_size_gets_a_hint_with_its_input(impatient, function, hint):
    before = set(psutil.Process().children())
    got = resize.policy.mark(function).hint
    assert got.startswith("With 0 B held and 2 MiB needed") and hint in got
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(("function", "hint"), STOPPED_ANYWHERE)
def test_so_it_does_where_no_process_can_be_started(impatient, in_thread, function, hint):
    got = resize.policy.mark(function).hint
    assert got.startswith("With 0 B held and 2 MiB needed") and hint in got


def test_an_answer_that_was_stopped_in_a_thread_spoils_no_later_trace(impatient, in_thread):
    torch = pytest.importorskip("torch")
    assert "does not return" in resize.policy.mark(never_grows).hint
    assert trace(lambda: torch.ones(2, device="cuda").sum().item()).gaps == ()


def test_an_answer_that_fills_the_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(guard, "MEMORY", 32 * MiB)
    got = zero_copy.traffic.mark(lambda size, *_: list(range(size * 10**4))).hint
    assert "size=4096" in got and "too much memory" in got


def test_a_loop_that_only_one_input_keeps_going_is_named(impatient):
    def count_up(pin_ms, pageable_ms, pinned_ms):
        uploads = 0
        while uploads * (pageable_ms - pinned_ms) < pin_ms:
            uploads += 1
        return uploads

    got = clocks.pay_off.mark(count_up).hint
    assert got.startswith("For pin_ms=30, pageable_ms=2, pinned_ms=2 your function does not return")


def test_an_answer_may_use_helpers_numpy_and_things_that_cannot_be_pickled():
    import numpy as np

    lock = threading.Lock()

    def with_numpy(size, launches, fraction, mapped):
        return np.where(mapped, np.prod([size, launches, fraction]), size)

    def with_a_lock(*arguments):
        with lock:
            return with_numpy(*arguments)

    assert zero_copy.traffic.mark(with_numpy).passed
    assert zero_copy.traffic.mark(with_a_lock).passed


MEMORY = {"weights": "device", "batches": "pinned", "status": "mapped", "archive": "pageable"}
ROUTES = {
    "checkpoints": "ring",
    "lookup table": "register",
    "doorbell": "GDRCopy",
    "scan": "GPUDirect Storage",
}


@pytest.mark.parametrize("spell", [str, str.upper, str.lower, " {} ".format])
@pytest.mark.parametrize("right", [MEMORY, ROUTES])
def test_of_all_choices_one_is_solved_however_it_is_spelt(right, spell):
    hinted = {situation: (choice, "Think again.") for situation, choice in right.items()}
    exercise = Exercise("choose", choices(list(right.values()), hinted))
    solved = [
        picks
        for picks in itertools.product(right.values(), repeat=len(right))
        if exercise.mark(dict(zip(map(spell, right), map(spell, picks), strict=True))).passed
    ]
    assert solved == [tuple(right.values())]
