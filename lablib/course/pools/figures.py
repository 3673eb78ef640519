"""Lab 09's figures."""

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import UNUSED, beside, canvas, filled, grid, two_ways
from streamsan.check.report import Report
from streamsan.units import MiB, format_size


@view
def pool(log: Result) -> Drawing:
    title = "What the pool holds after each step"
    figure, axes = canvas(title, 3.3, left=1.7, top=0.75)
    steps = [row["step"] for row in log]
    used, held = ([row[name] / MiB for row in log] for name in ("used_size", "held_size"))
    axes.barh(steps, held, 0.66, label="dropped, and kept by the pool", **filled("device") | UNUSED)
    axes.barh(steps, used, 0.66, label="in use by an array", **filled("device"))
    notes = ["GPU still working" if row["still_working"] else "GPU finished" for row in log]
    for y, note in enumerate(notes):
        beside(axes, held[y], y, note)
    axes.set(xlabel="GPU memory (MiB)", xlim=(0, 1.25 * max(160, *held)))
    axes.invert_yaxis()
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, reverse=True)
    told = (
        f"{row['step']}: {format_size(row['used_size'])} in use of "
        f"{format_size(row['held_size'])}, {note}"
        for row, note in zip(log, notes, strict=True)
    )
    return figure, f"{title}. {'; '.join(told)}."


@view
def cost(results: list[Result]) -> Drawing:
    title = "Making an array and dropping it"
    ways = {"no_pool_ms": "cudaMalloc and cudaFree", "pool_ms": "the pool"}
    figure, (direct, pooled) = two_ways(title, results, ways, "size of the array", (0.001, 10))
    size = format_size(results[-1]["size"])
    return figure, f"{title}. At {size}: {pooled} with a pool, {direct} without."


@view
def repairs(runs: dict[str, dict[float, Result]], reports: dict[str, Report]) -> Drawing:
    """`runs` holds each repair's result for each delay, and `reports` what the checker says."""
    delays = list(dict.fromkeys(delay for by_delay in runs.values() for delay in by_delay))

    def observed(result: Result | None) -> tuple[str, bool]:
        if result is None:
            return "not recorded", False
        return f"{result['wrong']} of {result['trials']}", result["wrong"] > 0

    rows = {
        repair: [
            *(observed(by_delay.get(delay)) for delay in delays),
            (str(reports[repair].verdict), reports[repair].verdict != "safe"),
        ]
        for repair, by_delay in runs.items()
    }
    columns = [*(f"reader {delay:g} ms late" for delay in delays), "checker's verdict"]
    return grid("Wrong trials on the GPU, and the verdict, for each repair", columns, rows, 1.3)
