"""Lab 00's figures."""

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import INK, LABEL_BOX, canvas, filled, grid, write
from streamsan.units import counted, format_size


@view
def address_map(rows: Result) -> Drawing:
    """Low addresses at the top. Rows are not to scale."""
    title = "The worker process's address map, from /proc/self/maps"
    figure, axes = canvas(title, 4.0, left=1.5, bottom=0.3)
    axes.set(xlim=(0, 1), ylim=(max(len(rows), 9), 0))
    axes.set_axis_off()
    told = []
    for y, row in enumerate(rows):
        write(axes, -0.012, y + 0.05, row["start"], 8, ha="right", va="top", family="monospace")
        box, middle = ([0, 0.4], y + 0.06, y + 0.94), y + 0.5
        holds, size = " and ".join(row["holds"]), format_size(row["size"])
        if not holds:
            axes.fill_between(*box, facecolor="#f4f4f4", edgecolor="#cccccc")
            others = f"{counted(row['ranges'], 'other range')}, {size}"
            write(axes, 0.2, middle, others, 8.5, color="0.4")
            continue
        axes.fill_between(*box, **filled(row["holds"][0]))
        write(axes, 0.2, middle, f"{holds} buffer", 9.5, weight="bold", bbox=LABEL_BOX)
        write(axes, 0.42, middle, row["access"], 10, ha="left", family="monospace", weight="bold")
        write(axes, 0.5, middle, f"in a range of {size}", 9, ha="left", color=INK)
        told.append(f"{holds} lies in a {row['access']} range of {size}")
    return figure, f"{title}: {'; '.join(told)}."


@view
def who_may_touch(results: dict[str, dict[str, Result]]) -> Drawing:
    """`results[who][kind]` is what `touch` gave."""

    def cell(result: Result | None) -> tuple[str, bool]:
        if result is None:
            return "not recorded", False
        failure = result.crash or result.get("error")
        return failure or "reads it", bool(failure)

    columns = list(dict.fromkeys(kind for row in results.values() for kind in row))
    rows = {who: [cell(row.get(kind)) for kind in columns] for who, row in results.items()}
    return grid("Who may read which memory", columns, rows, left=0.9)
