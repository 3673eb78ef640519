"""Games of random CuPy and PyTorch programs, which have pools, graphs and strided views."""

import pytest

import lablib
from streamsan.play.data import game_data
from streamsan.validation.outcomes import WRITERS
from streamsan.validation.stand_in import trace_source
from tests.play.board import Board


@pytest.mark.parametrize("first_seed", range(0, 40, 8))
@pytest.mark.parametrize("library", WRITERS)
@pytest.mark.sweep(every=5)
def test_only_a_program_with_a_finding_can_be_won(library, first_seed):
    if library == "torch":
        pytest.importorskip("torch")
    wins = 0
    for seed in range(first_seed, first_seed + 8):
        report = lablib.check(trace_source(f"{WRITERS[library](seed).source}return program()"))
        for game in [finding.game for finding in report.findings] or [report.game]:
            data = game_data(game)
            can_end_badly = any(step["wrong"] or step["failure"] for step in data["steps"])
            assert report.findings or not can_end_badly, seed
            assert can_end_badly == bool(Board(data).play(data["losingOrder"]).win), seed
            wins += can_end_badly
    assert wins
