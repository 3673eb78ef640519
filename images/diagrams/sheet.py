"""What the diagrams are drawn with. A sheet is 8.6 inches wide, and its unit is the inch."""

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Rectangle

from lablib.views.style import INK, LABEL_BOX, blank, filled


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
