"""Lab 04's figures."""

from itertools import groupby
from statistics import median

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import canvas, curve, grid, log_axis, time_axis
from streamsan.units import format_ms, format_size

_ROUTE_KINDS = {"pageable": "pageable", "copy to pinned first": "pinned", "register": "registered"}
_WRITES = {True: "\nwrites reach the file", False: "\nwrites miss the file", None: ""}


@view
def file_table(attempts: Result, flag: str) -> Drawing:
    rows: dict[str, list[tuple[str, bool]]] = {}
    for attempt in attempts:
        text = attempt["status"] + _WRITES[attempt["reached_file"]]
        rows.setdefault(attempt["mapping"], []).append((text, attempt["status"] != "cudaSuccess"))
    places = dict.fromkeys(
        f"disk ({a['system']})" if a["place"] == "disk" else a["place"] for a in attempts
    )
    title = f"cudaHostRegister on a mapped file, flag: {flag}"
    return grid(title, list(places), rows, left=1.6, row_height=0.54)


@view
def routes(times: Result) -> Drawing:
    title = f"Uploading a mapped file of {format_size(times[0]['size'])}, set-up included"
    figure, axes = canvas(title)
    told = []
    for route, group in groupby(times, key=lambda row: row["route"]):
        rows = list(group)
        uploads = [row["uploads"] for row in rows]
        curve(axes, uploads, (row["total_ms"] for row in rows), _ROUTE_KINDS[route], route)
        ends = (format_ms(median(row["total_ms"])) for row in (rows[0], rows[-1]))
        told.append(f"{route}, {' to '.join(ends)}")
    log_axis(axes, "x", [1, 2, 4, 8], "count", "times that the same bytes are uploaded")
    time_axis(axes, 0.02, 200, "total time")
    axes.legend(loc="upper left", framealpha=1, ncols=3)
    return figure, f"{title}, once to eight times: {'; '.join(told)}."
