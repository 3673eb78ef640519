"""Lab 07's figures."""

from statistics import median

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import Bar, bars, canvas, ceiling, curve, grid, log_axis, rates
from streamsan.units import format_size

_ATTRIBUTES = {
    "GPUDirect RDMA": "GPUDirectRDMASupported",
    "managed memory": "ManagedMemory",
    "HMM, or shared page tables": "PageableMemoryAccess",
}
_ROUTE_KINDS = {"mmap, register, copy": "registered", "ring of pinned buffers": "pinned"}


@view
def attributes(result: Result) -> Drawing:
    """What the driver of the machine behind any result reports."""
    machine = result.source.machine
    assert machine is not None
    window = format_size(machine.bar1) if machine.bar1 else "not reported"
    rows = {"BAR1 window": [(f"{window}, for {format_size(machine.memory)} of memory", False)]}
    for label, attribute in _ATTRIBUTES.items():
        present = bool(machine.attributes.get(attribute))
        rows[label] = [(f"{'yes' if present else 'no'} ({attribute})", not present)]
    return grid("What this GPU offers", ["reported by the driver, and not tried"], rows, left=2.4)


@view
def race(times: Result, link: Result) -> Drawing:
    """`link` is what `link_speed` gave."""
    speeds = {row["route"]: rates(row["size"], row["load_ms"]) for row in times}
    rows = [
        Bar(route, samples, _ROUTE_KINDS.get(route, "pageable"), f"{median(samples):.1f} GB/s")
        for route, samples in speeds.items()
    ]
    if link:
        bare = rates(link["size"], link["copy_ms"])
        rows.append(Bar("no file: a pinned upload", bare, "pinned", f"{median(bare):.1f} GB/s"))
    title = f"A file of {format_size(times[0]['size'])} from the page cache to the GPU"
    return bars(title, "GB/s", rows)


@view
def ring_speed(times: Result, link: Result) -> Drawing:
    title = f"The ring with chunks of {format_size(times[0]['chunk_size'])}"
    figure, axes = canvas(title)
    threads = [row["threads"] for row in times]
    speeds = [rates(row["size"], row["load_ms"]) for row in times]
    curve(axes, threads, speeds, "pinned", "ring")
    bare = median(rates(link["size"], link["copy_ms"])) if link else 0
    if link:
        ceiling(axes, 1, bare, "a pinned upload, with no file")
    log_axis(axes, "x", threads, "count", "threads that read the file")
    axes.set(ylabel="GB/s", ylim=(0, 1.15 * max(bare, axes.dataLim.y1)))
    told = ", ".join(f"{median(s):.1f} on {n}" for n, s in zip(threads, speeds, strict=True))
    return figure, f"{title}, in GB/s by threads: {told}."
