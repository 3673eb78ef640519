"""Lab 08's figure."""

from statistics import median

from lablib.classroom.marking.rubric import SAFE
from lablib.classroom.traced import TracedMark
from lablib.recordings.result import Result
from lablib.views.picture import Drawing, Picture, view
from lablib.views.style import Bar, bars
from streamsan.units import format_ms


def call_times(marks: dict[str, TracedMark]) -> Picture:
    """The real runs of some answers to one exercise, side by side."""
    runs = {}
    for name, mark in marks.items():
        if mark.real_run is not None and not mark.real_run.crash:
            runs[name if mark.criteria[SAFE] else f"{name} (not safe)"] = mark.real_run
    return _call_times(runs)


@view
def _call_times(runs: dict[str, Result]) -> Drawing:
    rows = []
    for name, run in runs.items():
        note = format_ms(median(run["total_ms"]))
        wrong = f"\n{run['wrong']} of {run['trials']} wrong" if run["wrong"] else ""
        rows.append(Bar(name, run["total_ms"], "device", note + wrong))
    return bars("How long one call of each CuPy pipeline takes", "time (ms)", rows)
