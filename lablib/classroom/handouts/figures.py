"""A figure drawn again for print: as wide as a page, and in type that a slide makes 16 pt.

Its title, notes and source are taken out, for the typesetter to wrap. A tall figure is flattened
if its labels allow that, and is otherwise cut into pieces.
"""

import io
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from lablib.views.picture import Picture
from lablib.views.style import PAGE, Page

PRINT = Page(width=6.96, smallest=9, is_terse=True)
_HEIGHT, _LINE = 3.24, 0.19
"""Inches of figure that a slide holds under a title, and that a line of notes takes of them."""
_TITLE_COLUMNS, _NOTE_COLUMNS = 68, 98
_PAD = 0.02
_STYLE: Any = [
    "default",
    {"svg.fonttype": "none", "svg.hashsalt": "lablib", "text.hinting": "none"},
]
"""Text stays text, and is measured as the typesetter will set it."""


class Piece(NamedTuple):
    svg: bytes
    inches: float


class Figure(NamedTuple):
    """`setting` names the values of its controls, which may give `text` in place of a picture.

    `columns` goes above each piece but the first.
    """

    title: str
    notes: tuple[str, ...]
    setting: str = ""
    source: str = ""
    alt: str = ""
    pieces: tuple[Piece, ...] = ()
    columns: Piece | None = None
    text: str = ""


def printed(picture: Picture, setting: str = "") -> Figure:
    page = PAGE.set(PRINT)
    try:
        with matplotlib.style.context(_STYLE):
            figure, alt = picture.draw()
            title, source = (" ".join(_take(figure, part)) for part in ("title", "source"))
            notes = _take(figure, "note")
            lines = sum(math.ceil(len(line) / _NOTE_COLUMNS) for line in [*notes, setting, source])
            room = _HEIGHT - _LINE * (lines + 1.2 * (len(title) // _TITLE_COLUMNS))
            drawn = _cut_up(figure, max(room, _HEIGHT / 2)) if figure.axes else ()
            return Figure(title, tuple(notes), setting, source, alt, *drawn)
    finally:
        PAGE.reset(page)


def plotted(figure: Any) -> Picture:
    """A figure of matplotlib's own. The title of the whole, or of its only plot, is the title."""
    titles = [text for text in figure.texts if text.get_text() == figure.get_suptitle()]
    titles = titles or [axes.title for axes in figure.axes if axes.get_title()]
    if len(titles) == 1:
        titles[0].set_gid("title")
    return Picture(lambda: (figure, " ".join(text.get_text() for text in titles)))


def _take(figure: Any, gid: str) -> list[str]:
    found = [text for text in figure.findobj(Text) if text.get_gid() == gid and text.get_text()]
    words = [" ".join(text.get_text().split()) for text in found]
    for text in found:
        text.set(text="", visible=False)
    return words


def _cut_up(figure: Any, room: float) -> tuple[tuple[Piece, ...], Piece | None]:
    whole = _fit(figure, room)
    if whole.height <= room + _PAD:
        return (_piece(figure, whole, whole.y0, whole.y1),), None
    labels = _labels(figure)
    names = [box for text, box in labels.items() if text.get_gid() == "column"]
    band = Bbox.union(names).padded(_PAD) if names else None
    inches = figure.dpi_scale_trans.inverted()
    shapes = (shape.get_window_extent().transformed(inches) for shape in figure.findobj(Rectangle))
    kept_whole = [*labels.values(), *(box for box in shapes if _LINE < box.height < 4 * _LINE)]
    plots = (axes.get_tightbbox().transformed(inches) for axes in figure.axes)
    kept_whole += [box for box in plots if box.height < room - _LINE]
    pieces = []
    for top, bottom in itertools.pairwise(_cuts(whole, kept_whole, room)):
        pieces.append(_piece(figure, whole, bottom, top, labels))
    return tuple(pieces), _piece(figure, whole, band.y0, band.y1, labels) if band else None


def _fit(figure: Any, room: float) -> Any:
    """Enlarges the type, resizes the plot, and returns the box of all that is drawn."""
    FigureCanvasAgg(figure).figure.set_dpi(144)
    for text in figure.findobj(Text):
        text.set_fontsize(max(text.get_fontsize(), PRINT.smallest))
    legends = _take_wide_legends(figure)
    height = figure.get_figheight()
    if any(axes.get_subplotspec() for axes in figure.axes):
        _lay_out(figure, room - _LINE * bool(legends) - 2 * _PAD)
    elif figure.axes[0].get_position().height < 1:  # Axes that fill a figure are ruled in inches.
        is_flattened = _resize(
            figure, room - _LINE * sum(1 + len(n) // 6 for _, n in legends) - _PAD
        )
        if is_flattened and _collide(_labels(figure).values()):
            figure.set_figheight(height)
    for entries in legends:
        _put_below(figure, *entries)
    return _inked(figure)


def _lay_out(figure: Any, room: float) -> None:
    """For subplots. Labels that collide are slanted, and if that is not enough, the plot grows."""
    rows = len({round(axes.get_position(original=True).y1, 2) for axes in figure.axes})
    figure.set_layout_engine("tight", pad=0.3)
    figure.set_size_inches(PRINT.width - 2 * _PAD, room if rows < 3 else room * rows * 0.7)
    drawn = _labels(figure)
    for axes in figure.axes:
        if _collide(drawn[text] for text in axes.get_xticklabels() if text in drawn):
            for text in axes.get_xticklabels():
                text.set(rotation=90 if len(axes.get_xticklabels()) > 15 else 40, ha="right")
        names = [drawn[text] for text in axes.get_yticklabels() if text in drawn]
        if _collide(names):
            figure.set_figheight(max(figure.get_figheight(), rows * (1 + _LINE * len(names))))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")


def _inked(figure: Any) -> Any:
    """The box of all that is drawn, in inches. Axes that are switched off add no empty space."""
    parts = [*figure.texts, *figure.legends, *figure.artists]
    for axes in figure.axes:
        drawn = [*axes.texts, *axes.patches, *axes.lines, *axes.artists]
        is_diagram = drawn and not (axes.axison or axes.collections or axes.images or axes.tables)
        parts += drawn if is_diagram else [axes]
    boxes = [part.get_tightbbox() for part in parts if part.get_visible()]
    whole = Bbox.union(
        [box for box in boxes if box and box.width + box.height > 0] or [figure.bbox]
    )
    return whole.transformed(figure.dpi_scale_trans.inverted()).padded(_PAD)


def _resize(figure: Any, room: float) -> bool:
    """Labels keep their size, so the first step supposes that the axes take up the whole change."""
    first, inked = figure.get_size_inches().copy(), _inked(figure).size
    wanted = np.array([PRINT.width, room]) - _PAD
    limits = [PRINT.width / 2, first[1] / 2], [PRINT.width * 2, first[1] * 1.3]
    second = np.clip(first + (wanted - inked) / figure.axes[0].get_position().size, *limits)
    figure.set_size_inches(second)
    with np.errstate(all="ignore"):
        slope = np.fmax((_inked(figure).size - inked) / (second - first), 0.1)
    figure.set_size_inches(np.clip(first + (wanted - inked) / slope, *limits))
    return bool(figure.get_figheight() < first[1])


def _take_wide_legends(figure: Any) -> list[tuple[list[Any], list[str]]]:
    inner = [(axes.get_legend(), axes.bbox.width) for axes in figure.axes if axes.get_legend()]
    wide = [legend for legend, width in inner if legend.get_window_extent().width > width]
    taken = [*figure.legends, *wide]
    for legend in taken:
        legend.remove()
    return [(each.legend_handles, [t.get_text() for t in each.get_texts()]) for each in taken]


def _put_below(figure: Any, handles: list[Any], labels: list[str]) -> None:
    box = _inked(figure)
    place = {"bbox_to_anchor": (box.x0 / figure.get_figwidth(), box.y0 / figure.get_figheight())}
    look = {"loc": "upper left", "frameon": False, "borderpad": 0, "borderaxespad": 0.35}
    spacing = {"fontsize": PRINT.smallest, "columnspacing": 1, "handletextpad": 0.4}
    for rows in range(1, len(labels) + 1):
        columns = math.ceil(len(labels) / rows)
        legend = figure.legend(handles, labels, ncols=columns, **place, **look, **spacing)
        if columns == 1 or legend.get_window_extent().width < (PRINT.width - 0.1) * figure.dpi:
            return
        legend.remove()


def _labels(figure: Any) -> dict[Any, Any]:
    """Each text that is drawn, with its box in inches."""
    figure.draw_without_rendering()
    texts = dict.fromkeys(figure.findobj(Text))
    for axes in figure.axes:
        for index, axis in enumerate([axes.xaxis, axes.yaxis]):
            low, high = sorted(axis.get_view_interval())
            ticks = (t for t in axis.get_ticklabels() if low <= t.get_position()[index] <= high)
            drawn = [axis.label, *ticks] if axes.axison and axis.get_visible() else []
            for text in set(axis.findobj(Text)).difference(drawn):
                texts.pop(text, None)
    inches = figure.dpi_scale_trans.inverted()
    shown = (text for text in texts if text.get_visible() and text.get_text())
    return {text: text.get_window_extent().transformed(inches) for text in shown}


def _collide(boxes: Iterable[Any]) -> bool:
    return any(one.fully_overlaps(other) for one, other in itertools.combinations(boxes, 2))


def _cuts(whole: Any, boxes: list[Any], room: float) -> Iterator[float]:
    """Heights from the top down, evenly spread, and where they can, well clear of every box."""
    top, room = whole.y1, room - _LINE

    def clearance(y: float) -> float:
        return float(min([_PAD / 2, *(max(box.y0 - y, y - box.y1) for box in boxes)]))

    yield top
    while (left := top - whole.y0) > room:
        even = min(room, left / math.ceil(left / room) + _LINE)
        top = max((top - even * (1 - step / 200) for step in range(120)), key=clearance)
        yield top
    yield whole.y0


def _piece(
    figure: Any, whole: Any, bottom: float, top: float, labels: dict[Any, Any] | None = None
) -> Piece:
    for text, box in (labels or {}).items():
        text.set_visible(bottom <= (box.y0 + box.y1) / 2 < top)
    file, area = io.BytesIO(), Bbox.from_extents(whole.x0, bottom, whole.x1, top)
    figure.savefig(file, format="svg", bbox_inches=area, metadata={"Date": None})
    return Piece(file.getvalue(), float(area.width))
