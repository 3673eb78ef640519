"""Labs 05 to 10: each program that the learner breaks, and its repair, play as the prose says."""

import pytest

from lablib.api import Player
from lablib.classroom.course import SHIPPED
from lablib.installation import has_torch
from streamsan.play.data import game_data
from tests import shell
from tests.play.board import Board


def boards(number, name):
    """The lab's players for this function, in the order in which it shows them."""
    if number == "10" and not has_torch():
        pytest.skip("needs PyTorch")
    cells = [
        cell
        for cell in SHIPPED.lab(number).cells
        if "set-up" in cell.tags or ("lablib.play(" in cell.source and name in cell.source)
    ]
    players = [value for value in shell.values(cells) if isinstance(value, Player)]
    return [Board(game_data(player.report.game)) for player in players]


def play_lanes(board, lanes):
    """Let each lane in turn move for as long as it can."""
    position, ids = board.start, {lane["name"]: lane["id"] for lane in board.data["lanes"]}
    for name in lanes:
        while not position.win:
            free = [n for n in board.moves(position) if board.steps[n]["lane"] == ids[name]]
            if not free:
                break
            position = board.move(position, free[0])
    return position


DEFAULT = "default stream"


@pytest.mark.parametrize(
    ("number", "name", "lanes", "win"),
    [
        ("05", "two_inputs", ["CPU", DEFAULT], "read [7 7 7"),
        ("06", "double_and_grow", ["CPU", "main", "CPU", "side"], "read [3. 3. 3."),
        ("06", "resize_in_use", ["CPU", "main", "CPU", "main", "side"], "has freed it"),
        ("07", "one_slot", ["CPU", DEFAULT], "read [7 7 7"),
        ("08", "two_rounds", ["CPU", "writer", "reader"], "read [7 7 7"),
        ("09", "one_trial", ["CPU", DEFAULT, "side"], "read [-1 -1 -1"),
        ("09", "one_launch", ["CPU", "stream"], "read [-1 -1 -1"),
        ("10", "two_batches", ["CPU", "side", DEFAULT], "read [7 7 7"),
    ],
)
def test_the_order_that_the_prose_gives_wins_and_nothing_beats_the_repair(number, name, lanes, win):
    faulty, repaired = boards(number, name)
    assert win in play_lanes(faulty, lanes).win
    assert repaired.fewest_moves_to_win() is None


@pytest.mark.parametrize(
    ("number", "name", "old", "new"),
    [("09", "one_trial", "x", "other"), ("10", "two_batches", "batch", "upcoming")],
)
def test_the_drop_and_the_shared_block_show_in_the_fault_and_in_its_repair(number, name, old, new):
    faulty, repaired = boards(number, name)
    for board in (faulty, repaired):
        assert f"del {old}" in [step["source"] for step in board.steps]
        rows = ([state for state, _ in cell["versions"]] for cell in board.data["cells"])
        _, dropped, taken = next(row for row in rows if row[0] == old)
        assert "dropped" in dropped and taken.startswith(f"{new}:")


def test_no_order_gets_the_graph_right():
    faulty, _ = boards("09", "one_launch")
    positions = [position for level in faulty.levels() for position in level]
    assert all(position.win or faulty.moves(position) for position in positions)
