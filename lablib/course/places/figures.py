"""Lab 00's figures."""

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import INK, LABEL_BOX, canvas, filled, grid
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
        axes.text(
            -0.012,
            y + 0.05,
            row["start"],
            ha="right",
            va="top",
            size=8,
            family="monospace",
            parse_math=False,
        )
        if not row["holds"]:
            axes.fill_between(
                [0, 0.4], y + 0.06, y + 0.94, facecolor="#f4f4f4", edgecolor="#cccccc"
            )
            others = f"{counted(row['ranges'], 'other range')}, {format_size(row['size'])}"
            axes.text(0.2, y + 0.5, others, ha="center", va="center", size=8.5, color="0.4")
            continue
        holds = " and ".join(row["holds"])
        axes.fill_between([0, 0.4], y + 0.06, y + 0.94, **filled(row["holds"][0]))
        axes.text(
            0.2,
            y + 0.5,
            f"{holds} buffer",
            ha="center",
            va="center",
            size=9.5,
            weight="bold",
            bbox=LABEL_BOX,
        )
        axes.text(
            0.42,
            y + 0.5,
            row["access"],
            va="center",
            size=10,
            family="monospace",
            weight="bold",
            parse_math=False,
        )
        axes.text(
            0.5,
            y + 0.5,
            f"in a range of {format_size(row['size'])}",
            va="center",
            size=9,
            color=INK,
        )
        told.append(f"{holds} lies in a {row['access']} range of {format_size(row['size'])}")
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
