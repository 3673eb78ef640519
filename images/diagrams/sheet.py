"""What the diagrams are drawn with. A sheet is 8.6 inches wide, and its unit is the inch."""

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Rectangle

from lablib.views.style import FAINT, INK, LABEL_BOX, blank, filled


def sheet(height: float) -> Axes:
    axes = blank(height).add_axes((0, 0, 1, 1), xlim=(0, 8.6), ylim=(0, height))
    axes.set_axis_off()
    return axes


def memory(axes: Axes, x: float, y: float, kind: str, label: str, width: float = 1.35) -> None:
    axes.add_patch(Rectangle((x - width / 2, y - 0.32), width, 0.64, **filled(kind)))
    axes.text(x, y, label, ha="center", va="center", size=10, bbox=LABEL_BOX)


def processor(axes: Axes, x: float, y: float, name: str) -> None:
    axes.add_patch(FancyBboxPatch((x - 0.45, y - 0.15), 0.9, 0.3, "round,pad=0.1", color=INK))
    axes.text(x, y, name, ha="center", va="center", size=11, color="white", weight="bold")


def arrow(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], line: str = "-"
) -> None:
    style = {"arrowstyle": "-|>", "color": INK, "linestyle": line, "linewidth": 1.3}
    axes.annotate("", end, start, arrowprops=style)


def link(axes: Axes, x: float, height: float) -> None:
    axes.axvspan(x - 0.12, x + 0.12, 0, 1 - 0.35 / height, color="#eeeeee", zorder=0)
    axes.text(x, height - 0.12, "the link (PCIe)", ha="center", va="top", size=9, color="0.3")


def step(axes: Axes, x: float, y: float, width: float, label: str) -> None:
    """Draws one step of a lane, from `x` to the right. Kernels are dark."""
    face, text = (INK, "white") if label.startswith("kernel") else (FAINT, INK)
    axes.add_patch(Rectangle((x, y - 0.18), width, 0.36, facecolor=face, edgecolor=INK))
    axes.text(x + width / 2, y, label, ha="center", va="center", size=10, color=text)


def time_arrow(axes: Axes) -> None:
    arrow(axes, (1.4, 0.3), (8.4, 0.3))
    axes.text(8.4, 0.07, "time (a sketch, not a measurement)", ha="right", size=9, color="0.3")


def span(
    axes: Axes, left: float, right: float, y: float, label: str, line: str = "-", *, height: float
) -> None:
    """Draws a white box of a lane, from `left` to `right`."""
    look = {"facecolor": "white", "edgecolor": INK, "linestyle": line}
    axes.add_patch(Rectangle((left, y - height / 2), right - left, height, **look))
    axes.text((left + right) / 2, y, label, ha="center", va="center", size=10)
