"""Lab 02's figures."""

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import ALARM, INK, canvas, grid, log_axis
from streamsan.units import KiB, MiB, counted, format_size


@view
def waiting(answers: Result, call: str) -> Drawing:
    rows: dict[str, list[tuple[str, bool]]] = {}
    for answer in answers:
        memory = answer["memory"]
        route = f"{memory} → device" if answer["direction"] == "upload" else f"device → {memory}"
        cell = "waits" if answer["waited"] else "returns", answer["waited"]
        rows.setdefault(route, []).append(cell)
    sizes = list(dict.fromkeys(format_size(answer["size"]) for answer in answers))
    return grid(f"Does {call} wait for the kernel ahead of it?", sizes, rows, left=1.8)


@view
def search(found: Result) -> Drawing:
    threshold, tried = found["threshold_size"], found["tried"]
    verdict = f"begin to wait at {format_size(threshold)}" if threshold else "never waited"
    if all(step["waited"] for step in tried):
        verdict = "waited at every size tried"
    title = f"Async uploads from pageable memory {verdict}"
    figure, axes = canvas(title)
    looks = [(True, "X", ALARM, "waited"), (False, "o", INK, "returned at once")]
    for waited, marker, colour, label in looks:
        steps = [step for step, t in enumerate(tried, 1) if t["waited"] == waited]
        sizes = [tried[step - 1]["size"] for step in steps]
        axes.plot(steps, sizes, marker, color=colour, label=label, markersize=8)
    axes.plot(range(1, len(tried) + 1), [t["size"] for t in tried], color="0.7", zorder=0)
    ticks = [4 * KiB, 32 * KiB, 256 * KiB, 2 * MiB, 16 * MiB]
    log_axis(axes, "y", ticks, "bytes", "size tried")
    axes.set(xlabel="step of the search", xticks=range(1, len(tried) + 1))
    axes.legend(loc="lower right", frameon=False)
    return figure, f"{title}, found by a search of {counted(len(tried), 'step')}."
