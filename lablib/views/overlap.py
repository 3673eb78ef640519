"""The overlap that an exercise wants, beside what an answer allows. Nothing here is measured."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from lablib.views.picture import Drawing, wrapped
from lablib.views.style import ALARM, FAINT, INK, PAGE, blank, write
from streamsan.wording import shortened

_FILLS = {"CPU": "white", "copies": "#dedede", "kernels": "#606060"}
_TOP, _LEFT, _LANE, _LINE = 0.62, 0.8, 0.46, 0.2
_NOTE = "What the code allows on our GPUs, not a measurement. In each half, time runs to the right."
_UNKNOWN = "Yours is drawn once its values are right. See the message above."


class Box(NamedTuple):
    """A step. Steps with the same `turn` can run at the same time, and a missing one has None."""

    lane: str
    name: str
    note: str
    turn: int | None = 0


class Row(NamedTuple):
    """One wanted overlap. `yours` is empty if the answer's steps are not known."""

    sentence: str
    wanted: Sequence[Box]
    yours: Sequence[Box] = ()
    verdict: str = ""
    is_met: bool = False


def side_by_side(rows: Sequence[Row], with_yours: bool) -> Drawing:
    """Each row has two lanes in each panel, and its sentence and verdict under them."""
    page = PAGE.get()
    sentences = [wrapped(row.sentence, int(page.characters(page.width, 10))) for row in rows]
    lines = [len(text.splitlines()) + bool(rows[0].verdict) for text in sentences]
    height = _TOP + sum(2 * _LANE + 0.22 + _LINE * count for count in lines)
    figure = blank(height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, page.width), ylim=(height, 0))
    axes.set_axis_off()
    width = (page.width - _LEFT - 0.4) / 2 if with_yours else page.width - _LEFT - 0.1
    right = _LEFT + width + 0.3
    write(axes, _LEFT, 0.48, "Wanted", 11.5, ha="left", weight="bold")
    if with_yours:
        write(axes, right, 0.48, "Yours", 11.5, ha="left", weight="bold")
    figure.text(0.012, 1 - 0.22 / height, _NOTE, size=9, color="0.25", gid="note")
    y, alt = _TOP, [_NOTE]
    for row, sentence, count in zip(rows, sentences, lines, strict=True):
        order = sorted((0, 1), key=lambda n: list(_FILLS).index(row.wanted[n].lane))
        for place, n in enumerate(order):
            write(axes, _LEFT - 0.1, y + (place + 0.5) * _LANE, row.wanted[n].lane, 10, ha="right")
        _panel(axes, _LEFT, y, width, [row.wanted[n] for n in order])
        alt.append(f"Wanted: {row.sentence}")
        if row.yours:
            _panel(axes, right, y, width, [row.yours[n] for n in order])
            alt.append(f"Yours: {_in_words(row.yours)} {row.verdict}")
        elif with_yours:
            write(axes, right + width / 2, y + _LANE, _UNKNOWN.replace(". ", ".\n"), 10)
            alt.append(_UNKNOWN)
        y += 2 * _LANE + 0.07
        write(axes, 0.1, y, sentence, 10, ha="left", va="top")
        y += _LINE * count
        colour = INK if row.is_met else ALARM
        write(axes, 0.1, y - _LINE, row.verdict, 10, ha="left", va="top", weight="bold", c=colour)
        y += 0.15
    return figure, "\n".join(alt)


def _panel(axes: Axes, left: float, top: float, width: float, boxes: Sequence[Box]) -> None:
    """Two lanes with a box in each: one above the other, or one after the other."""
    turns = {box.turn for box in boxes}
    size = width * (0.48 if 1 in turns else 0.6)
    for place, box in enumerate(boxes):
        x, y = left + 0.01 * width + (box.turn or 0) * size, top + place * _LANE
        axes.plot([left, left + width], [y + _LANE / 2] * 2, color=FAINT, zorder=0)
        fill = "white" if box.turn is None else _FILLS[box.lane]
        line = "--" if box.turn is None else "-"
        axes.add_artist(Rectangle((x, y + 0.03), size, _LANE - 0.06, fc=fill, ec=INK, ls=line))
        ink = "white" if fill == _FILLS["kernels"] else INK
        name = shortened(box.name, int(PAGE.get().characters(size, 8)))
        write(axes, x + size / 2, y + _LANE / 2, f"{name}\n{box.note}".strip(), 9, color=ink)
    if turns == {0}:
        write(axes, left + 0.81 * width, top + _LANE, "at the same time", 9, style="italic")
    elif turns == {0, 1}:
        late = [box.turn for box in boxes].index(1)
        y = top + (late + 0.5) * _LANE
        write(axes, left + size / 2, y, "not started yet", 9, style="italic", backgroundcolor="w")


def _in_words(boxes: Sequence[Box]) -> str:
    if missing := [box.name for box in boxes if box.turn is None]:
        return f"There is no {' and no '.join(missing)}."
    first, second = sorted(boxes, key=lambda box: box.turn or 0)
    relation = "comes before" if second.turn else "can overlap"
    return f"The {first.name} on {first.note} {relation} the {second.name} on {second.note}."
