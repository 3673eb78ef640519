"""The same few measurements from every recording at hand, for the figure that compares them."""

from lablib.course.clocks import experiments as clocks
from lablib.course.files import experiments as files
from lablib.course.zero_copy import experiments as zero_copy
from lablib.recordings import lookup, store
from streamsan.units import MiB

Speed = tuple[str, int, list[float]]
"""A kind of memory, a size, and samples of the time."""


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
                machine = f"{recording.machine.gpu.removeprefix('NVIDIA ')}, {result.source.date}"
                speeds.setdefault(label, {}).setdefault(machine, (kind, row["size"], row[key]))
    return speeds
