"""A finding's losing order as a still picture: a few numbered steps, each in its lane."""

import textwrap
from itertools import accumulate
from typing import Any

from matplotlib.patches import Rectangle

from lablib.views.picture import Drawing, view, wrapped
from lablib.views.style import ALARM, FAINT, INK, PAGE, blank, heading
from streamsan.check.game.game import Game
from streamsan.check.game.steps import Kind, Step
from streamsan.check.model import Verdict
from streamsan.check.report import Report
from streamsan.play.data import lane_name, lanes_of
from streamsan.wording import shortened

# The axes' units are inches, and y grows downwards.
_MARGIN, _GUTTER, _LINE, _PADDING, _TOP = 0.5, 0.12, 0.165, 0.12, 0.88
_CPU_WIDTH = 1.5
"""The CPU's lane holds source lines, so it is this many times as wide as a stream's."""
_MOST_STEPS = 10


@view
def still(report: Report, title: str = "", note: str = "") -> Drawing:
    """Draw the order that "Show me" plays."""
    game, page = report.game, PAGE.get()
    moves, ending = game.story
    skipped = max(0, len(moves) - _MOST_STEPS)
    shown = list(enumerate(moves, 1))[skipped:]
    lanes = lanes_of(moves[skipped:])
    shares = {lane: _CPU_WIDTH if lane < 0 else 1 for lane in lanes}
    unit = (page.width - _MARGIN) / sum(shares.values())
    widths = {lane: unit * share - _GUTTER for lane, share in shares.items()}
    edges = accumulate((width + _GUTTER for width in widths.values()), initial=_MARGIN)
    lefts = dict(zip(lanes, edges, strict=False))
    size = max(9, page.smallest)
    line = _LINE * size / 9

    def fitted(text: str, inches: float, most: int) -> list[str]:
        room = max(8, int(page.characters(inches - 0.16, size)))
        return textwrap.wrap(text, room, max_lines=most, placeholder=" …")

    labels = [fitted(_label(step), widths[step.lane], 3) for _, step in shown]
    closing = fitted(ending, (page.width - _MARGIN) * 0.88, 4)
    height = sum(len(lines) * line + _PADDING + 0.06 for lines in [*labels, closing]) + 0.12
    note = wrapped(f"{_note(game, skipped)} {note}".strip(), 130)
    top = _TOP + _LINE * note.count("\n")
    figure = blank(top + height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, page.width), ylim=(height, -top))
    axes.set_axis_off()

    def write(x: float, y: float, text: str, **look: Any) -> None:
        look = {"size": size, "va": "center"} | look
        axes.text(x, y, text, parse_math=False, **look)

    title = f"{title or f'How {report.program.name} goes wrong'}: {report.verdict}"
    heading(figure, shortened(title, 80))
    write(0.1, 0.39 - top, note, size=8.5, color="0.25", va="top", gid="note")
    y = 0.0
    for (number, step), lines in zip(shown, labels, strict=True):
        tall, is_last = len(lines) * line + _PADDING, step is moves[-1]
        edge = {"edgecolor": ALARM, "linewidth": 2} if is_last else {"edgecolor": INK}
        fill = "white" if step.lane < 0 else "#e8e8e8"
        axes.add_artist(Rectangle((lefts[step.lane], y), widths[step.lane], tall, fc=fill, **edge))
        write(_MARGIN - 0.12, y + tall / 2, f"{number}.", ha="right", weight="bold")
        write(lefts[step.lane] + 0.08, y + tall / 2, "\n".join(lines))
        y += tall + 0.06
    for lane in lanes:
        x, name = lefts[lane] + widths[lane] / 2, fitted(lane_name(game, lane), widths[lane], 1)
        write(x, -0.14, name[0], ha="center", weight="bold", gid="column")
        axes.plot([x, x], [-0.04, y], color=FAINT, linewidth=2, zorder=0)
    write(_MARGIN, (y + height) / 2, "\n".join(closing), color=ALARM, weight="bold")

    told = (f"{n}. {lane_name(game, step.lane)}, {_label(step)}." for n, step in shown)
    return figure, " ".join([f"{title}.", *note.splitlines(), *told, ending])


def _label(step: Step) -> str:
    if step.kind is Kind.END:
        return "the program ends"
    return f"{step.where}: {step.does}"


def _note(game: Game, skipped: int) -> str:
    note = "An order that CUDA allows, not a measurement."
    if game.item and game.item.verdict is Verdict.UNPROMISED:
        note += " Our drivers were not seen to do this."
    return f"{note} The first {skipped} steps are left out." if skipped else note
