"""Lab 01's figures."""

from statistics import median

from lablib.recordings.format import Machine
from lablib.recordings.result import Result
from lablib.units import KiB, MiB, format_ms, format_size, gb_per_s
from lablib.views.picture import Drawing, view
from lablib.views.style import INK, Bar, bars, canvas, curve, log_axis, rates, time_axis

_SIZE_TICKS = [16, 256, 4 * KiB, 64 * KiB, MiB, 16 * MiB, 256 * MiB]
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
    returned = (row["returned_ms"] for row in times)
    curve(axes, sizes, returned, kind, "the call returns", linestyle="--", markerfacecolor="white")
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
    title = (
        f"Bandwidth of an {direction}" if direction == "upload" else f"Bandwidth of a {direction}"
    )
    figure, axes = canvas(f"{title}, by size and kind of memory")
    best = []
    for kind, rows in times.items():
        speeds = [rates(row["size"], row["finished_ms"]) for row in rows]
        curve(axes, [row["size"] for row in rows], speeds, kind, kind)
        best.append(f"{kind} reaches {max(map(median, speeds)):.1f} GB/s")
    machine = next(iter(times.values())).source.machine
    if (limit := link_limit(machine)) and machine and machine.pcie:
        name = f"PCIe {machine.pcie[0]} x{machine.pcie[1]} by its specification: {limit:.0f} GB/s"
        axes.axhline(limit, color=INK, linestyle=":")
        axes.annotate(name, (16, limit), (0, 4), textcoords="offset points", size=9)
    log_axis(axes, "x", _SIZE_TICKS, "bytes", "size of the copy")
    axes.set(ylabel="GB/s", ylim=(0, 1.12 * max(limit or 0, axes.dataLim.y1)))
    axes.legend(loc="center left", frameon=False)
    return figure, f"{title} by size: {'; '.join(best)}."


@view
def pinning(cost: Result) -> Drawing:
    steps = [
        ("allocate and touch pageable", "touch_ms", "pageable"),
        ("then cudaHostRegister it", "register_ms", "registered"),
        ("or cudaHostAlloc", "host_alloc_ms", "pinned"),
        ("one pageable upload", "pageable_upload_ms", "pageable"),
        ("one pinned upload", "pinned_upload_ms", "pinned"),
    ]
    rows = [Bar(label, cost[key], kind, format_ms(median(cost[key]))) for label, key, kind in steps]
    return bars(
        f"What pinning {format_size(cost['size'])} costs, and what it saves", "time (ms)", rows
    )


@view
def machines(speeds: dict[str, dict[str, tuple[str, int, list[float]]]]) -> Drawing:
    """`speeds[measure][machine]` is a kind of memory, a size and samples, from recordings."""
    rows = [
        Bar(f"{measure}: {machine}", rates(size, ms), kind, f"{gb_per_s(size, median(ms)):.1f}")
        for measure, by_machine in speeds.items()
        for machine, (kind, size, ms) in by_machine.items()
    ]
    return bars("The same measurements, recorded on different machines", "GB/s", rows, left=3.7)
