"""A game as the plain data through which the page moves. The page knows no rule of CUDA."""

from typing import Any

from streamsan.check.game.game import Game
from streamsan.check.game.memory import Cell, Version
from streamsan.check.game.steps import Step
from streamsan.check.model import Verdict
from streamsan.check.traced import file_name
from streamsan.units import counted
from streamsan.wording import shortened

LONGEST_LINE = 200
_ALLOWED = "This shows what CUDA allows, and is no measurement. Each step is whole and has no time."
_UNPROMISED = "Our GPUs were not seen to do this: they wait here, though CUDA does not promise it."
_COMPUTED = "The values were computed on the CPU."


def game_data(game: Game) -> dict[str, Any]:
    """Steps and cells refer to each other by their places in the lists."""
    cells = {cell: place for place, cell in enumerate(game.contents.cells)}
    moves, _ = game.losing_order or ([], "")
    return {
        "lanes": [{"id": lane, "name": lane_name(game, lane)} for lane in lanes_of(game.steps)],
        "steps": [_step(game, step, cells) for step in game.steps],
        "cells": [_cell(game, cell) for cell in cells],
        "goal": _goal(game),
        "losingOrder": [step.number for step in moves],
        "noWin": no_win(game),
        "notes": notes(game),
    }


def lanes_of(steps: list[Step]) -> list[int]:
    """The CPU's threads, and then the streams."""
    return sorted({-1, *(step.lane for step in steps)}, key=lambda n: (n >= 0, abs(n)))


def lane_name(game: Game, lane: int) -> str:
    if lane >= 0:
        return game.program.streams[lane].name
    return "CPU" if lane == -1 else f"CPU thread {-lane}"


def no_win(game: Game) -> str:
    """What "Show me" says where no order wins."""
    if game.item is not None:
        return f"No order of these steps reads a wrong value. {game.example}"
    if game.program.gaps:
        return "No order of these steps wins. But a part of the code could not be followed."
    return "No order wins: this program is safe. Try a move that is barred, to see what bars it."


def notes(game: Game) -> list[str]:
    window, sentences = game.window, [_ALLOWED]
    if game.item is not None and game.item.verdict is Verdict.UNPROMISED:
        sentences.append(_UNPROMISED)
    if game.values.are_known:
        sentences.append(_COMPUTED)
    if before := window.folded_between(-1, window.first):
        sentences.append(f"It starts after {counted(before, 'call')}, which ran in program order.")
    if after := window.folded_between(window.last, len(game.program)):
        sentences.append(f"It leaves out the last {counted(after, 'call')}.")
    return sentences


def _goal(game: Game) -> str:
    wins = (risk for wins in game.wins.values() for risk, _ in wins)
    if game.failures or any(risk.found.too_late for risk in wins):
        return "Make this program go wrong."
    return "Make this program read a wrong value."


def _step(game: Game, step: Step, cells: dict[Cell, int]) -> dict[str, Any]:
    calls = game.window.calls
    earlier = [other.call for other in game.steps[: step.number]][-1:]
    is_played = step.call in calls
    return {
        "lane": step.lane,
        "where": step.where,
        "file": file_name(step.site.file),
        "line": step.site.line,
        "source": shortened(step.site.text, LONGEST_LINE),
        "does": shortened(step.does, LONGEST_LINE),
        "who": step.who,
        "kind": step.kind,
        "isAutomatic": step.is_automatic,
        "foldedBefore": (
            game.window.folded_between(earlier[0], step.call)
            if earlier and is_played and earlier[0] < step.call
            else 0
        ),
        "queuedBy": step.queued_by and step.queued_by.number,
        "after": [[other.number, why] for other, why in step.after.items()],
        "failure": game.failures.get(step),
        "wrong": [
            [cells[risk.read.cell], risk.read.cell.versions.index(risk.found), win.did]
            for risk, win in game.wins.get(step, ())
        ],
        "sets": [[cells[cell], cell.versions.index(new)] for cell, new in game.changes[step]],
    }


def _cell(game: Game, cell: Cell) -> dict[str, Any]:
    is_life = cell.part is None and not cell.label
    return {
        "memory": game.program.allocations[cell.block].memory if is_life else None,
        "label": cell.label,
        "versions": [_version(game, cell, version) for version in cell.versions],
    }


def _version(game: Game, cell: Cell, version: Version) -> list[str]:
    """Its values or its state, and who has made it so."""
    if cell.part is None:
        return [version.state, ""]
    elements = game.shown(cell, version)
    if writer := version.step.who if version.step else version.state:
        return [str(elements or ""), f"written by {writer}"]
    return [str(elements), "there from the start"] if elements else ["", "not written yet"]
