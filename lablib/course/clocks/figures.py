"""Lab 01's figures."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from lablib.errors import BadValue
from lablib.recordings.format import Machine
from lablib.recordings.result import Result
from lablib.samples import spread
from lablib.views import style
from lablib.views.picture import Drawing, Picture, view
from lablib.views.style import HOLLOW, Bar, bars, canvas, ceiling, curve, log_axis, rates, time_axis
from streamsan.units import KiB, MiB, format_ms, format_size, gb_per_s

_SIZE_TICKS = [16, 256, 4 * KiB, 64 * KiB, MiB, 16 * MiB, 256 * MiB]
_OVERLAID: dict[str, dict[str, Any]] = {
    "pinned": {"markersize": 10},
    "registered": {"markersize": 4} | HOLLOW,
}
"""These two lines coincide, and both must stay visible."""
_GIGABITS_PER_LANE = {1: 2, 2: 4, 3: 8 * 128 / 130, 4: 16 * 128 / 130, 5: 32 * 128 / 130, 6: 60.5}


def link_limit(machine: Machine | None) -> float | None:
    """GB/s each way by the PCIe specification, before the packets' own headers."""
    if machine is None or machine.pcie is None or machine.attributes.get("Integrated"):
        return None
    generation, lanes = machine.pcie
    return _GIGABITS_PER_LANE.get(generation, 0) * lanes / 8 or None


@view
def two_clocks(times: Result, kind: str, direction: str) -> Drawing:
    title = f"When cudaMemcpyAsync returns and when it has finished: {kind} {direction}"
    figure, axes = canvas(title)
    sizes = [row["size"] for row in times]
    curve(axes, sizes, (row["finished_ms"] for row in times), kind, "the copy has finished")
    curve(axes, sizes, (row["returned_ms"] for row in times), kind, "the call returns", **HOLLOW)
    log_axis(axes, "x", _SIZE_TICKS, "bytes", "size of the copy")
    time_axis(axes, 0.001, 100, "time since the call")
    axes.legend(loc="upper left", frameon=False)
    last = times[-1]
    return figure, (
        f"{title}. At {format_size(last['size'])} it returns in "
        f"{format_ms(median(last['returned_ms']))} of {format_ms(median(last['finished_ms']))}."
    )


@view
def bandwidth(times: dict[str, Result], direction: str) -> Drawing:
    """`times[kind]` is what `copy_times` gave."""
    title = f"{direction.capitalize()} bandwidth"
    figure, axes = canvas(f"{title}, by size and kind of memory")
    best = []
    for kind, rows in times.items():
        speeds = [rates(row["size"], row["finished_ms"]) for row in rows]
        curve(axes, [row["size"] for row in rows], speeds, kind, kind, **_OVERLAID.get(kind, {}))
        best.append(f"{kind} reaches {max(map(median, speeds)):.1f} GB/s")
    machine = next(iter(times.values())).source.machine
    if (limit := link_limit(machine)) and machine and machine.pcie:
        name = f"PCIe {machine.pcie[0]} x{machine.pcie[1]} by its specification: {limit:.0f} GB/s"
        ceiling(axes, 16, limit, name)
    log_axis(axes, "x", _SIZE_TICKS, "bytes", "size of the copy")
    axes.set(ylabel="GB/s", ylim=(0, 1.12 * max(limit or 0, axes.dataLim.y1)))
    axes.legend(loc="center left", frameon=False)
    return figure, f"{title} by size: {'; '.join(best)}."


_PINNING_STEPS = [
    ("allocate and touch pageable", "touch_ms", "pageable"),
    ("then cudaHostRegister it", "register_ms", "registered"),
    ("or cudaHostAlloc", "host_alloc_ms", "pinned"),
    ("one pageable upload", "pageable_upload_ms", "pageable"),
    ("one pinned upload", "pinned_upload_ms", "pinned"),
]


def pinning(costs: dict[int, Result], size: int) -> Picture:
    """`costs[size]` is what `pinning_cost` gave. The other sizes only keep the axis still."""
    if size not in costs:
        raise BadValue(f"There is no cost for the size {size!r}.", "Add it to the dict of costs.")
    return _pinning(costs[size], size, [c.value for c in costs.values() if c and not c.crash])


@view
def _pinning(cost: Result, size: int, scale: list[dict[str, Any]]) -> Drawing:
    def per_mib(cost: Mapping[str, Any], key: str) -> list[float]:
        return [ms * MiB / cost["size"] for ms in cost[key]]

    rows = [
        Bar(label, per_mib(cost, key), kind, format_ms(median(cost[key])))
        for label, key, kind in _PINNING_STEPS
    ]
    most = max(spread(per_mib(c, key)).high for c in scale for _, key, _ in _PINNING_STEPS)
    title = f"What pinning {format_size(size)} costs, and what it saves"
    return bars(title, "ms for each MiB; the labels give the whole time", rows, most=most)


@view
def machines(speeds: dict[str, dict[str, tuple[str, int, list[float]]]]) -> Drawing:
    """`speeds[measure][machine]` is a kind of memory, a size and samples, from recordings.

    The first line of `machine` labels its bars. All of it is written under the title.
    """
    rows, notes = [], {}
    for measure, by_machine in speeds.items():
        for machine, (kind, size, ms) in by_machine.items():
            label, speed = f"{measure}: {machine.splitlines()[0]}", gb_per_s(size, median(ms))
            rows.append(Bar(label, rates(size, ms), kind, f"{speed:.1f}"))
            notes[machine] = machine.replace("\n", ": ") + "."
    figure, alt = bars("The same measurements, recorded on different machines", "GB/s", rows, 3.7)
    for line, note in enumerate(notes.values()):
        style.subtitle(figure, note, line)
    left, bottom, width, height = figure.axes[0].get_position().bounds
    room = 0.17 * len(notes) / figure.get_figheight()
    figure.axes[0].set_position((left, bottom, width, height - room))
    return figure, " ".join([alt, *notes.values()])
