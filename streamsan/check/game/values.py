"""The values in a game's cells. They come from a run of traced code, or are unknown."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsan.check.game.memory import Cell, Contents, Version
from streamsan.program.model import Program, Region
from streamsan.program.origin import Moment
from streamsan.units import MiB

Bytes = NDArray[np.uint8]
SHOWN = 3
"""How many elements are shown."""
_GLIMPSE = 4096
"""How many bytes are kept of a cell that is only shown, and not compared."""
_MOST_COMPARED = 256 * MiB
"""How many bytes of one game are kept, in all, to be compared."""


class Elements(NamedTuple):
    """A few elements of a cell. `has_more` tells whether others may follow."""

    values: NDArray[Any]
    has_more: bool

    def __str__(self) -> str:
        text = np.array2string(self.values, max_line_width=1000, floatmode="unique")
        words = text.strip("[]").split()
        return f"[{' '.join(words)}{' ...' if self.has_more else ''}]"

    def as_data(self) -> list[Any]:
        is_plain = self.values.dtype.kind != "c"
        return list(self.values.tolist() if is_plain else map(str, self.values))


class Values:
    """Asks for the bytes of each version. `compared` are the cells that a read may find wrong."""

    def __init__(self, program: Program, contents: Contents, compared: set[Cell]) -> None:
        self._program, self._shifts = program, contents.shifts
        most = _MOST_COMPARED // max(1, sum(len(cell.versions) for cell in compared))
        self._moments: dict[Version, Moment] = {}
        for cell in contents.cells:
            for version in cell.versions if cell.part else ():
                assert cell.part is not None
                shift = self._shifts.get(version.allocation, 0)
                size = min(cell.part.hi - cell.part.lo, most if cell in compared else _GLIMPSE)
                lo = cell.part.lo - shift
                self._moments[version] = Moment(version.call, version.allocation, lo, lo + size)
        self._bytes: Mapping[Moment, Bytes] = {}
        self.differences = cache(self._differences)

    @property
    def wanted(self) -> Iterable[Moment]:
        return self._moments.values()

    @property
    def are_known(self) -> bool:
        return any(moment in self._bytes for moment in self.wanted)

    def learn(self, found: Mapping[Moment, Bytes]) -> None:
        self._bytes = found

    def _differences(self, cell: Cell, region: Region, *versions: Version) -> list[int] | None:
        """The first few elements in which two versions differ. None if that is not known."""
        one, other = (self._elements(cell, version, region) for version in versions)
        if one is None or other is None:
            return None
        as_bytes, size = f"V{one.itemsize}", min(one.size, other.size)
        places = np.flatnonzero(one[:size].view(as_bytes) != other[:size].view(as_bytes))[:SHOWN]
        assert cell.part is not None
        kept = min(len(self._bytes[self._moments[version]]) for version in versions)
        is_all = cell.part.is_complete and kept == cell.part.hi - cell.part.lo
        return list(places.tolist()) if places.size or is_all else None

    def shown(
        self, cell: Cell, version: Version, region: Region, places: list[int] | None = None
    ) -> Elements | None:
        """Some elements of a version, as `region` reads them. NaN may stand for a made-up time."""
        values = self._elements(cell, version, region)
        if values is None or not values.size:
            return None
        few = values[[place for place in places or range(SHOWN) if place < values.size]]
        metadata: Mapping[str, Any] = values.dtype.metadata or {}
        if foreign := metadata.get("stands_for"):  # A type that NumPy lacks.
            if foreign != "bfloat16":
                return None
            few = (few.astype(np.uint32) << 16).view(np.float32)
        if not few.size or few.dtype.kind not in "biufc" or not np.isfinite(few).all():
            return None
        return Elements(few, values.size > few.size == SHOWN)

    def item_size(self, cell: Cell, version: Version, region: Region) -> int:
        values = self._elements(cell, version, region)
        return 1 if values is None else values.itemsize

    def _dtype(self, region: Region) -> np.dtype[Any]:
        layout = region.layout or self._program.allocations[region.allocation].layout
        return np.dtype(layout.dtype if layout else np.uint8)

    def _elements(self, cell: Cell, version: Version, region: Region) -> NDArray[Any] | None:
        """The kept bytes as the reader's elements, or as bytes if the part cuts through those."""
        data = self._bytes.get(self._moments[version])
        if data is None or cell.part is None:
            return None
        data, dtype = cell.part.taken_from(data), self._dtype(region)
        start = cell.part.lo - self._shifts[region.allocation] - region.lo
        if start % dtype.itemsize or len(data) < dtype.itemsize:
            return data
        return data[: len(data) - len(data) % dtype.itemsize].view(dtype)
