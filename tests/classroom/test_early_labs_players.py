"""Labs 00 to 04: the moves that the text and the notes give win, and the repair bars them."""

import pytest

import lablib
from lablib.classroom.course import SHIPPED
from lablib.classroom.originals import value_after
from streamsan.play.data import game_data
from tests.play.board import Board

WINS = [
    ("00", "tenfold", "CPU, writer, CPU, CPU, reader", "read [3 3 3 ...] from x"),
    ("02", "next_batch", "CPU, CPU, CPU, stream", "read [7 7 7 ...] from source"),
    ("03", "shortcut", "CPU, CPU, CPU, CPU", "read [1 1 1 ...] from mapped"),
    ("03", "shortcut", "CPU, CPU, default stream, CPU, CPU", "read [1 1 1 ...] from mapped"),
    ("04", "double_registered", "CPU, CPU, CPU, default stream", "has unregistered it"),
]
REPAIRS = [
    ("00", "tenfold", "CPU, writer, CPU", "CPU", "waits for the kernel"),
    ("02", "next_batch", "CPU, CPU", "CPU", "waits for the upload"),
    ("03", "shortcut", "CPU, CPU, CPU, default stream", "CPU", "waits for the download"),
    ("04", "double_registered", "CPU, CPU", "CPU", "waits for the kernel"),
]


def board_of(number, name, wait):
    code = [statement for cell in SHIPPED.lab(number).cells for statement in cell.statements]
    program = lablib.trace(value_after(code, name), wait=wait)
    return Board(game_data(lablib.check(program).game))


def head(board, position, name):
    (lane,) = [lane["id"] for lane in board.data["lanes"] if lane["name"] == name]
    return next(
        number
        for number, step in enumerate(board.steps)
        if step["lane"] == lane and number not in position.done and not step["isAutomatic"]
    )


def after(board, lanes):
    position = board.start
    for lane in lanes.split(", "):
        position = board.move(position, head(board, position, lane))
    return position


@pytest.mark.parametrize(("number", "name", "lanes", "message"), WINS)
def test_the_moves_break_the_program(number, name, lanes, message):
    assert message in after(board_of(number, name, wait=False), lanes).win


@pytest.mark.parametrize(("number", "name", "lanes", "barred", "reason"), REPAIRS)
def test_the_repair_bars_a_move_and_no_order_wins(number, name, lanes, barred, reason):
    board = board_of(number, name, wait=True)
    position = after(board, lanes)
    waits = board.steps[head(board, position, barred)]["after"]
    assert any(reason in why for step, why in waits if step not in position.done)
    assert board.fewest_moves_to_win() is None
