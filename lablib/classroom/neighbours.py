"""The sizes and counts that a learner is likely to try in a notebook's own experiments."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from lablib.classroom.course import Lab
from lablib.recordings.keys import experiment_key
from lablib.recordings.nearest import is_size
from lablib.recordings.request import Request
from streamsan.units import MiB

LARGEST = 256 * MiB
_SMALL_COUNT = 32


def neighbours(asked: Iterable[tuple[Lab, Request]]) -> dict[str, tuple[Lab, Request]]:
    """By key, the first call of each experiment that a lab defines, with one argument changed."""
    firsts: dict[tuple[Lab, str], Request] = {}
    for lab, request in asked:
        cells = (cell.source for cell in lab.cells if "experiment" in cell.tags)
        if request.program is None and any(f"def {request.name}(" in cell for cell in cells):
            firsts.setdefault((lab, request.name), request)
    return {
        str(other.key): (lab, other)
        for (lab, _), request in firsts.items()
        for other in _variants(request)
    }


def _variants(request: Request) -> Iterator[Request]:
    for name, value in request.arguments.items():
        if type(value) is not int:
            continue
        for other in sorted(usual_values(name, value) - {0, value}):
            arguments = request.arguments | {name: other}
            key, job = experiment_key(request.code, arguments), request.job
            yield replace(
                request, key=key, arguments=arguments, job=job._replace(arguments=arguments)
            )


def usual_values(name: str, value: int) -> set[int]:
    if is_size(name, value):
        sizes = {value // 2, 2 * value} | ({value // 4, 4 * value} if name == "size" else set())
        return {size for size in sizes if size <= LARGEST}
    if name.endswith("_ms") or value < 1:
        return set()
    is_many = name == "trials" or value > _SMALL_COUNT
    return {value // 10} if is_many else {1, 2, value // 2, 2 * value}
