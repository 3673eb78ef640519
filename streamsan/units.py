"""Sizes, times and rates: the constants, their checks and how they are written."""

import math
import numbers

from streamsan.errors import BadType, BadValue

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

BUSY_LIMIT_MS = 200
"""No kernel of ours spins for longer, so that a GPU that drives a display stays usable."""


def whole_number(value: object, what: str, example: str) -> int:
    """Return `value` as an int if it is a whole number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise BadType(
            f"{what} must be a whole number, not {value!r}.",
            f"Write it like {example}, and divide with //.",
        )
    if int(value) <= 0:
        raise BadValue(f"{what} must be above zero, not {value}.", f"Try {example}.")
    return int(value)


def byte_count(value: object) -> int:
    """Return `value` if it can be the size of a buffer."""
    return whole_number(value, "A size in bytes", "4 * MiB")


def duration_ms(value: object, limit: float = math.inf) -> float:
    """Return `value` if it is a finite number of milliseconds from zero to `limit`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise BadType(f"A time must be a number, not {value!r}.", "Give milliseconds, like 1.5.")
    ms = float(value)
    if not math.isfinite(ms) or ms < 0:
        raise BadValue(f"{value} is not a length of time.", "Give milliseconds, like 1.5.")
    if ms > limit:
        raise BadValue(
            f"A busy kernel may spin for at most {limit:g} ms, not {ms:g}.",
            "Shorten it: a millisecond or two shows the same ordering.",
        )
    return ms


def format_size(size: float) -> str:
    """Write bytes in binary units: `2.25 MiB`."""
    for unit, name in ((GiB, "GiB"), (MiB, "MiB"), (KiB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size:g} B"


def format_ms(ms: float) -> str:
    """Write milliseconds to three figures, in the unit that suits them."""
    if abs(ms) >= 999.5:
        return f"{ms / 1000:.3g} s"
    return f"{ms:.3g} ms" if abs(ms) >= 0.1 else f"{ms * 1000:.3g} µs"


def counted(number: int, one: str, many: str = "") -> str:
    """`1 stream`, `3 streams`; `many` is for a plural that is not a plain s."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def gb_per_s(size: float, ms: float) -> float:
    """The rate, in decimal gigabytes a second, of `size` bytes in `ms` milliseconds."""
    return size / ms / 1e6
