"""An interval map: which whole number each byte of a buffer carries."""

from bisect import bisect_left, bisect_right


class Spans:
    """A list of runs. Run `i` lasts from `starts[i]` to the next, and holds `values[i]`."""

    __slots__ = ("starts", "values")

    def __init__(self, initial: int) -> None:
        self.starts = [0]
        self.values = [initial]

    def assign(self, lo: int, hi: int, value: int) -> None:
        first, past = bisect_left(self.starts, lo), bisect_right(self.starts, hi)
        self.values[first:past] = value, self.values[past - 1]
        self.starts[first:past] = lo, hi

    def runs(self, lo: int, hi: int) -> list[tuple[int, int, int]]:
        """The runs between `lo` and `hi`, cut to fit, as (lo, hi, value)."""
        first, past = bisect_right(self.starts, lo) - 1, bisect_left(self.starts, hi)
        edges = [lo, *self.starts[first + 1 : past], hi]
        return list(zip(edges, edges[1:], self.values[first:past], strict=False))
