"""Plain data as aligned text, the same in a notebook, a terminal and a handout."""

from collections.abc import Iterable, Sequence
from typing import Any

from lablib.samples import format_spread
from streamsan.units import format_ms, format_size

_ITEMS_SHOWN = 12


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def render(value: Any) -> str:
    """A dict as name and value, a list of like dicts as a table.

    Names that end in `_ms` are times, or samples of one; those that end in `size` are bytes.
    """
    if _is_records(value):
        header = [_label(name) for name in value[0]]
        return table([header, *([_cell(name, row[name]) for name in value[0]] for row in value)])
    if not isinstance(value, dict):
        return _cell("", value)
    nested = {name for name, item in value.items() if _is_records(item) or isinstance(item, dict)}
    flat = table((_label(n), _cell(n, item)) for n, item in value.items() if n not in nested)
    blocks = [f"{_label(n)}:\n{render(item)}" for n, item in value.items() if n in nested]
    return "\n\n".join(filter(None, [flat, *blocks]))


def _is_records(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value)
    )


def _label(name: str) -> str:
    return name.removesuffix("_ms").replace("_", " ")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(name: str, value: Any) -> str:
    if isinstance(value, list):
        if name.endswith("_ms") and value and all(map(_is_number, value)):
            return format_spread(value)
        shown = ", ".join(_cell(name, item) for item in value[:_ITEMS_SHOWN])
        return f"{shown}, ... ({len(value):,} in all)" if len(value) > _ITEMS_SHOWN else shown
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not _is_number(value):
        return "-" if value is None else str(value)
    if name.endswith("_ms"):
        return format_ms(value)
    if name.endswith("size"):
        return format_size(value)
    whole = isinstance(value, int) or (value.is_integer() and abs(value) < 1e15)
    return f"{int(value):,}" if whole else f"{value:.4g}"
