"""Each program exercise, held against generated right and wrong forms of its solution."""

import random
from itertools import islice

import pytest

from lablib.classroom import Rubric
from streamsan.program.calls import HOST_WAITS
from tests.classroom import variants
from tests.courses import solved_marks

MIXTURES = 40

MARKS = [mark for mark in solved_marks() if isinstance(mark.exercise.hint_for, Rubric)]

each = pytest.mark.parametrize("mark", MARKS, ids=lambda mark: mark.exercise.title)


def right_forms(mark):
    """Every single harmless change, and seeded mixtures of three."""
    for change in variants.RIGHT:
        yield from ((change.__name__, program) for program in change(mark.program))
    rng = random.Random(mark.exercise.title)
    for _ in range(MIXTURES):
        program, changes = mark.program, sorted(rng.sample(range(len(variants.RIGHT)), 3))
        for number in changes:
            program = rng.choice(list(variants.RIGHT[number](program)) or [program])
        yield [variants.RIGHT[number].__name__ for number in changes], program


def wrong_forms(mark):
    """Every single harmful change, alone and then disguised by a harmless one."""
    rng = random.Random(mark.exercise.title)
    disguises = [variants.an_event_that_nobody_awaits, variants.a_copy_in_parts]
    for change in variants.WRONG + variants.MISDIRECTED * bool(mark.exercise.hint_for.flows):
        for program in change(mark.program):
            yield change.__name__, program
            for disguised in islice(rng.choice(disguises)(program), 1):
                yield change.__name__, disguised


@each
@pytest.mark.sweep(every=3, rest="thorough")
def test_right_forms_are_solved(mark):
    forms = list(right_forms(mark))
    assert len(forms) > MIXTURES
    for change, program in forms:
        assert mark.exercise.hint_for(program) is None, change


@each
@pytest.mark.sweep(every=3, rest="thorough")
def test_wrong_forms_get_a_hint(mark):
    forms = list(wrong_forms(mark))
    assert len(forms) > 20
    for change, program in forms:
        assert mark.exercise.hint_for(program), change


@each
@pytest.mark.sweep(every=3, rest="thorough")
def test_a_scrambled_program_never_breaks_the_marker(mark):
    rng = random.Random(mark.exercise.title)
    for _ in range(60):
        program = mark.program
        for _ in range(rng.randint(1, 3)):
            movable = variants.having(program, variants.QUEUED | variants.HOST_WORK | HOST_WAITS)
            (index, call), (place, _) = rng.sample(movable, 2)
            program = variants.spliced(variants.spliced(program, index), place, call, drop=0)
        assert isinstance(mark.exercise.hint_for(program), str | None)
