"""The same few measurements from every recording at hand, for the figure that compares them."""

from lablib.course.clocks import experiments as clocks
from lablib.course.clocks.figures import link_limit
from lablib.course.files import experiments as files
from lablib.course.zero_copy import experiments as zero_copy
from lablib.recordings import lookup, store
from lablib.recordings.format import Machine
from streamsan.units import MiB

Speed = tuple[str, int, list[float]]
"""A kind of memory, a size, and samples of the time."""


def _described(machine: Machine, date: str) -> str:
    """The GPU and the date. A second line gives what is recorded of the link and the CPU."""
    link = "no PCIe link recorded"
    if machine.pcie and (limit := link_limit(machine)):
        link = f"PCIe {machine.pcie[0]} x{machine.pcie[1]} link (at most {limit:.0f} GB/s)"
    cpus = f"{machine.cpus} logical CPUs" if machine.cpus else "CPUs not counted"
    return f"{machine.gpu.removeprefix('NVIDIA ')}, {date}\n{link}, {cpus}"


def recorded_speeds() -> dict[str, dict[str, Speed]]:
    """By measure, then by machine. This never measures."""
    # The ring has Python threads, since `load_file`'s depend on whether there was a C compiler.
    ring, eight_threads = files.ring_speed.request(4 * MiB), files.THREADS.index(8)
    pageable = clocks.copy_times.request("pageable", "upload")
    measures = [
        ("pinned upload", "pinned", clocks.link_speed.request("upload"), None, "copy_ms"),
        ("pageable upload", "pageable", pageable, -1, "finished_ms"),
        ("mapped read", "mapped", zero_copy.mapped_speed.request(), None, "read_ms"),
        ("file ring", "pinned", ring, eight_threads, "load_ms"),
    ]
    speeds: dict[str, dict[str, Speed]] = {}
    for label, kind, request, index, key in measures:
        for recording in store.all_known():
            if (result := lookup.look_up(request, [recording])) and not result.crash:
                row = result.value if index is None else result.value[index]
                machine = _described(recording.machine, result.source.date)
                speeds.setdefault(label, {}).setdefault(machine, (kind, row["size"], row[key]))
    return speeds
