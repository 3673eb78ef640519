"""The order of an experiment that has no result."""

from lablib.recordings.unrecorded import Unrecorded
from lablib.views.picture import Picture
from streamsan.check.report import Report


def order_of(result: Unrecorded) -> Picture | None:
    from lablib.views.order import order

    program = result.preview.program
    return None if program is None else order(Report(program))
