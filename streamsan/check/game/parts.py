"""Cuts a block of memory into parts, so that every access covers each part wholly or not at all."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamsan.program.model import Region
from streamsan.units import MiB

Offsets = NDArray[np.int64]
_SEARCHED = MiB
"""Between two ends of regions, only this many bytes are matched with the strided views."""


@dataclass(frozen=True, eq=False)
class Part:
    """The bytes of a block that just these regions hold. They are given in ascending `pieces`."""

    regions: frozenset[Region]
    pieces: list[range | Offsets]
    is_complete: bool
    """Whether the pieces list all of its bytes."""

    @property
    def lo(self) -> int:
        return int(self.pieces[0][0])

    @property
    def hi(self) -> int:
        return int(self.pieces[-1][-1]) + 1

    def taken_from(self, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Its own bytes among `data`, which starts at `lo` and may end before `hi`."""
        taken = []
        for piece in self.pieces:
            if isinstance(piece, range):
                taken.append(data[piece.start - self.lo : piece.stop - self.lo])
            else:
                taken.append(data[piece[piece < self.lo + len(data)] - self.lo])
        return np.concatenate(taken) if len(taken) > 1 else taken[0]


def parts_of(shifts: Mapping[Region, int]) -> list[Part]:
    """The parts of a block with these regions, each moved up by its shift."""
    edges = {edge + shift for region, shift in shifts.items() for edge in (region.lo, region.hi)}
    pieces: dict[frozenset[Region], list[range | Offsets]] = defaultdict(list)
    sampled = set()
    for lo, hi in pairwise(sorted(edges)):
        around = [r for r, shift in shifts.items() if r.lo + shift <= lo and hi <= r.hi + shift]
        for regions, piece in _pieces(range(lo, hi), around, shifts):
            if regions:
                pieces[regions].append(piece)
            if not isinstance(piece, range) and hi - lo > _SEARCHED:
                sampled.add(regions)
    return [Part(regions, own, regions not in sampled) for regions, own in pieces.items()]


def _pieces(
    span: range, around: list[Region], shifts: Mapping[Region, int]
) -> Iterator[tuple[frozenset[Region], range | Offsets]]:
    """The bytes of a span that lies within the bounds of all these regions, by who holds them."""
    solid = frozenset(region for region in around if not region.strided)
    if len(solid) == len(around):
        yield solid, span
        return
    groups = {solid: np.arange(span.start, min(span.stop, span.start + _SEARCHED))}
    for region in [region for region in around if region.strided]:
        split: dict[frozenset[Region], Offsets] = {}
        for regions, offsets in groups.items():
            inside = _holds(region, offsets - shifts[region])
            split |= {regions | {region}: offsets[inside], regions: offsets[~inside]}
        groups = {regions: offsets for regions, offsets in split.items() if offsets.size}
    yield from groups.items()


def _holds(region: Region, offsets: Offsets) -> NDArray[np.bool_]:
    """Which of these bytes belong to the elements of a strided region."""
    layout = region.layout
    assert layout is not None
    axes = zip(map(abs, layout.strides), layout.shape, strict=True)
    rest = offsets - region.lo
    for stride, count in sorted(axes, reverse=True):
        if stride:
            rest = rest - np.minimum(rest // stride, count - 1) * stride
    return rest < layout.itemsize
