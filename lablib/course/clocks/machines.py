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
    measures = [
        ("pinned upload", "pinned", clocks.link_speed.request("upload"), "copy_ms"),
        (
            "pageable upload",
            "pageable",
            clocks.copy_times.request("pageable", "upload"),
            "finished_ms",
        ),
        ("mapped read", "mapped", zero_copy.mapped_speed.request(), "read_ms"),
        # Python threads, since the race's `load_file` depends on whether there was a C compiler.
        ("file ring", "pinned", files.ring_speed.request(4 * MiB), "load_ms"),
    ]
    rows = {"pageable upload": -1, "file ring": files.THREADS.index(8)}
    speeds: dict[str, dict[str, Speed]] = {}
    for label, kind, request, key in measures:
        for recording in store.all_known():
            if (result := lookup.look_up(request, [recording])) and not result.crash:
                row = result.value[rows[label]] if label in rows else result.value
                machine = f"{recording.machine.gpu.removeprefix('NVIDIA ')}, {result.source.date}"
                speeds.setdefault(label, {}).setdefault(machine, (kind, row["size"], row[key]))
    return speeds
