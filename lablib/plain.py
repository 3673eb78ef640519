"""Plain data: what crosses between an experiment, its recording and its picture."""

import math
from collections.abc import Mapping
from typing import Any

from lablib.errors import BadType


def plain(value: Any, what: str = "An experiment's argument") -> Any:
    """`value` as JSON would give it back, so that live and recorded results are alike."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        raise BadType(f"{what} holds {value}, which a recording cannot.", "Use None for a gap.")
    for sort in (int, float, str):
        if isinstance(value, sort):
            return sort(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, what) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, what) for item in value]
    if hasattr(type(value), "tolist") and hasattr(value, "dtype"):
        return plain(value.tolist(), what)
    raise BadType(
        f"{what} must be plain data, and {type(value).__name__} is not.",
        "Use numbers, strings, lists and dicts.",
    )
