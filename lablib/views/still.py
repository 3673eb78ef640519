"""A finding's losing order as a still picture: a few numbered steps, each in its lane."""

import re
import textwrap
from functools import cache
from itertools import accumulate
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import TextToPath

from lablib.views.picture import Drawing, view
from lablib.views.style import ALARM, FAINT, INK, PAGE, WIDTH, blank, heading
from streamsan.check.game.game import Game
from streamsan.check.game.steps import Kind, Step
from streamsan.check.model import Verdict
from streamsan.check.report import Report
from streamsan.play.data import lane_name, lanes_of

# The axes' units are inches, and y grows downwards.
_MARGIN, _GUTTER, _LINE, _PADDING, _INSET, _GAP = 0.5, 0.12, 0.155, 0.07, 0.08, 0.035
_CPU_WIDTH = 1.5
"""The CPU's lane also says what it queues, so it is this many times as wide as a stream's."""
_MOST_STEPS = 10
_PLAIN, _BOLD = FontProperties(size=9), FontProperties(size=9, weight="bold")
_TITLE = FontProperties(size=11.5, weight="bold")
_SLACK = 1.04
"""Letters that are fitted to pixels can be this much wider than their outlines."""


@view
def still(report: Report, title: str = "", note: str = "") -> Drawing:
    """Draw the order that "Show me" plays. Beside its last move is the work that it overtakes."""
    game, page = report.game, PAGE.get()
    moves, ending = game.story
    skipped = max(0, len(moves) - _MOST_STEPS)
    shown, overtaken = moves[skipped:], _overtaken(game, moves)
    lanes = lanes_of(shown + overtaken)
    shares = {lane: _CPU_WIDTH if lane < 0 else 1 for lane in lanes}
    unit = (page.width - _MARGIN) / sum(shares.values())
    widths = {lane: unit * share - _GUTTER for lane, share in shares.items()}
    edges = accumulate((width + _GUTTER for width in widths.values()), initial=_MARGIN)
    lefts = dict(zip(lanes, edges, strict=False))

    labels = {step: _label(game, step) for step in shown}
    labels |= {step: f"not run yet: {_with_its_queue(game, step, moves)}" for step in overtaken}
    boxed = {s: _fitted(label, widths[s.lane] - 2 * _INSET, 5) for s, label in labels.items()}
    rows = [[step, *overtaken] if step is moves[-1] else [step] for step in shown]
    heights = [max(len(boxed[step]) for step in row) * _LINE + _PADDING for row in rows]
    names = {lane: _fitted(lane_name(game, lane), widths[lane], 3, _BOLD) for lane in lanes}
    closing = _fitted(_with_values_whole(ending), page.width - _MARGIN - _GUTTER, 6, _BOLD)
    note = f"{_note(game, skipped)} {note}".strip()
    notes = _fitted(note, page.width - 0.2)
    top = 0.55 + _LINE * (len(notes) + max(map(len, names.values())))
    height = sum(heights) + _GAP * len(rows) + len(closing) * _LINE + 0.16
    figure = blank(top + height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, page.width), ylim=(height, -top))
    axes.set_axis_off()

    def write(x: float, y: float, lines: list[str], **look: Any) -> None:
        look = {"size": _PLAIN.get_size(), "va": "center"} | look
        axes.text(x, y, "\n".join(lines), None, parse_math=False, **look)

    title, verdict = title or f"How {report.program.name} goes wrong", f": {_verdict(game)}"
    heading(figure, _cut(title, WIDTH - 0.2 - _inches(verdict, _TITLE)) + verdict)
    write(0.1, 0.39 - top, notes, size=8.5, color="0.25", va="top", gid="note")
    y = 0.0
    for number, (row, tall) in enumerate(zip(rows, heights, strict=True), skipped + 1):
        write(_MARGIN - 0.12, y + tall / 2, [f"{number}."], ha="right", weight="bold")
        for step in row:
            look = _look(step, is_last=step is moves[-1], has_run=step not in overtaken)
            axes.add_artist(Rectangle((lefts[step.lane], y), widths[step.lane], tall, **look))
            write(lefts[step.lane] + _INSET, y + tall / 2, boxed[step])
        y += tall + _GAP
    for lane in lanes:
        x = lefts[lane] + widths[lane] / 2
        write(x, -0.07, names[lane], ha="center", va="bottom", weight="bold", gid="column")
        axes.plot([x, x], [-0.04, y], color=FAINT, linewidth=2, zorder=0)
    write(_MARGIN, (y + height) / 2, closing, color=ALARM, weight="bold")

    told = {step: f"{lane_name(game, step.lane)}, {_label(game, step)}." for step in labels}
    alt_text = [f"{title}{verdict}.", note]
    alt_text += [f"{number}. {told[step]}" for number, step in enumerate(shown, skipped + 1)]
    alt_text += [f"Not run yet: {told[step]}" for step in overtaken]
    return figure, " ".join([*alt_text, ending])


def _overtaken(game: Game, moves: list[Step]) -> list[Step]:
    """The finding's work that is still in a queue at the last move, if another lane makes that."""
    calls = {access.call for access in game.item.accesses} if game.item else set()
    calls -= {step.call for step in moves if step.lane >= 0}
    queued = [
        step
        for step in game.steps
        if step.kind is Kind.WORK and step.call in calls and step.queued_by in moves
    ]
    return [step for step in queued if not step.is_automatic and step.lane != moves[-1].lane][:1]


def _with_its_queue(game: Game, step: Step, moves: list[Step]) -> str:
    ahead = (each for each in game.steps[: step.number] if each.lane == step.lane)
    is_behind = any(each.kind is Kind.WORK and each not in moves for each in ahead)
    return _label(game, step) + ", and work ahead of it" * is_behind


def _look(step: Step, is_last: bool, has_run: bool) -> dict[str, Any]:
    if not has_run:
        return {"facecolor": "white", "edgecolor": INK, "linestyle": "--"}
    edge = {"edgecolor": ALARM, "linewidth": 2} if is_last else {"edgecolor": INK}
    return {"facecolor": "white" if step.lane < 0 else "#e8e8e8", **edge}


def _label(game: Game, step: Step) -> str:
    if step.kind is Kind.END:
        return "the program ends"
    return f"{step.where}: {game.all_done_by(step)}"


def _with_values_whole(text: str) -> str:
    """The text, so that no line breaks inside a pair of brackets."""
    return re.sub(r"\[.*?\]", lambda values: values[0].replace(" ", "\N{NO-BREAK SPACE}"), text)


def _verdict(game: Game) -> str:
    """That of the finding that is drawn, which is not the worst if that one changes no value."""
    assert game.item is not None
    return game.item.verdict


def _note(game: Game, skipped: int) -> str:
    note = "An order that CUDA allows, not a measurement."
    if game.item and game.item.verdict is Verdict.UNPROMISED:
        note += " Our GPUs were not seen to do this."
    if skipped == 1:
        return f"{note} The first step is left out."
    return f"{note} The first {skipped} steps are left out." if skipped else note


def _inches(line: str, font: FontProperties) -> float:
    return _SLACK * sum(_advance(letter, font) for letter in line) / 72


@cache
def _advance(letter: str, font: FontProperties) -> float:
    """The points that a letter takes. Measured alone, it would lack the space at its sides."""
    measure = TextToPath().get_text_width_height_descent
    return measure(f"|{letter}|", font, ismath=False)[0] - measure("||", font, ismath=False)[0]


def _fitted(
    text: str, inches: float, most: int | None = None, font: FontProperties = _PLAIN
) -> list[str]:
    """At most so many lines, none of which is wider than `inches`."""
    room = max(2, int(inches / _inches("t", font)))
    while True:
        lines = textwrap.wrap(text, room, max_lines=most, placeholder=" …", break_on_hyphens=False)
        widest = max((_inches(line, font) for line in lines), default=0)
        if widest <= inches or room == 2:
            return lines
        room = max(2, min(room - 1, round(room * inches / widest) + 2))


def _cut(title: str, inches: float) -> str:
    while len(title) > 1 and _inches(title, _TITLE) > inches:
        title = f"{title[:-2][:120]}…"
    return title
