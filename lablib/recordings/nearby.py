"""What to try in place of a call that is not recorded."""

from typing import Any

from lablib.recordings.result import NOT_RECORDED_REMEDY
from lablib.units import format_size


def remedy_among(asked: dict[str, Any], recorded: list[dict[str, Any]]) -> str:
    """Names the recorded calls that differ in one argument, which also shows up a misspelling."""
    offers = []
    for name in asked:
        values = [call[name] for call in recorded if call | {name: asked[name]} == asked]
        if all(isinstance(value, int | float) for value in values):
            values.sort()
        if shown := dict.fromkeys(_shown(name, value) for value in values):
            offers.append(f"Recorded values of {name}: {', '.join(shown)}.")
    return " ".join([NOT_RECORDED_REMEDY, *offers])


def _shown(name: str, value: Any) -> str:
    is_size = name.endswith(("size", "chunk")) and isinstance(value, int)
    return format_size(value) if is_size else repr(value)
