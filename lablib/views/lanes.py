"""A finding as lanes in program order, with the arrow that is missing. No time is implied."""

from matplotlib.axes import Axes

from lablib.checker.findings import Finding
from lablib.checker.survey import Verdict
from lablib.programs.listing import CUDA_NAMES
from lablib.programs.model import ALLOCATIONS, QUEUED
from lablib.views.picture import Drawing, view
from lablib.views.style import ALARM, FAINT, INK, LABEL_BOX, canvas
from lablib.views.timeline import lane_names

_COLUMNS = 7
_SILENT = (ALLOCATIONS - {"malloc_async"}) | {"stream", "event", "device_pointer"}


@view
def lanes(finding: Finding) -> Drawing:
    calls = finding.program.calls
    blamed = [touch.call for touch in finding.touches]
    nearest = sorted(
        (i for i, call in enumerate(calls) if call.op not in _SILENT or i in blamed),
        key=lambda i: min(abs(i - other) for other in blamed),
    )
    shown = sorted(nearest[:_COLUMNS])
    streams = sorted({calls[i].stream for i in shown if calls[i].op in QUEUED})
    place = {
        i: (column, 1 + streams.index(calls[i].stream) if calls[i].op in QUEUED else 0)
        for column, i in enumerate(shown)
    }

    title = (
        f"{finding.verdict}: line {' and line '.join(map(str, finding.lines))}, on {finding.buffer}"
    )
    figure, axes = canvas(title, 1.65 + 0.75 * len(streams), left=1.25, bottom=0.4, right=0.1)
    axes.set(xlim=(-0.55, max(len(shown), 4) - 0.45), ylim=(len(streams) + 0.5, -0.5), xticks=[])
    axes.set_xlabel("calls near the finding, in program order", size=9, color="0.35")
    axes.set_yticks(range(len(streams) + 1), lane_names(finding.program, streams), parse_math=False)
    axes.tick_params(length=0)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.grid(axis="y", color=FAINT, linewidth=2)

    boxes = {}
    for index, (x, y) in place.items():
        name = CUDA_NAMES[calls[index].op].removeprefix("cuda").replace("Synchronize", "Sync")
        edge = {"edgecolor": ALARM, "linewidth": 2} if index in blamed else {"edgecolor": "0.55"}
        boxes[index] = axes.text(
            x,
            y,
            f"line {calls[index].site.line}\n{name}",
            ha="center",
            va="center",
            size=8,
            color=INK,
            bbox={"boxstyle": "round,pad=0.35", "facecolor": "white", **edge},
        )
    if len(set(blamed)) == 2 and finding.verdict is not Verdict.ERROR:
        first, second = blamed[::-1] if finding.rule.situation == "use after free" else blamed
        _missing_arrow(axes, place[first], place[second])
        return figure, f"{title}. The lanes show the arrow that is missing between the two calls."
    return figure, f"{title}. The lanes mark the call that fails."


def _missing_arrow(axes: Axes, start: tuple[int, int], end: tuple[int, int]) -> None:
    """It passes behind other calls, and is labelled in the first gap between lanes."""
    lanes_crossed = abs(end[1] - start[1])
    rise = 0.3 if end[1] >= start[1] else -0.3
    tail = start[0], start[1] + rise
    head = end[0], end[1] + (-rise if lanes_crossed else rise)
    arrow = {"arrowstyle": "-|>", "color": ALARM, "linestyle": "--", "linewidth": 1.6}
    axes.annotate("", head, tail, arrowprops=arrow, zorder=2)
    along = 0.2 / (lanes_crossed - 0.6) if lanes_crossed else 0.5
    x, y = (a + along * (b - a) for a, b in zip(tail, head, strict=True))
    axes.text(
        x,
        y,
        "missing",
        color=ALARM,
        size=9,
        weight="bold",
        ha="center",
        va="center",
        bbox=LABEL_BOX,
    )
