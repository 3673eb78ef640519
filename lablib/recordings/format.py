"""A recording: one JSON file of raw results from one machine."""

import hashlib
import json
import math
import os
import stat
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lablib import atomic
from lablib.errors import BadRecording, LabError
from streamsan.units import MiB, format_size

FORMAT = 1
MAX_BYTES = 16 * MiB

_Text = Annotated[str, Field(max_length=200)]
_Count = Annotated[int, Field(ge=0, lt=2**63)]
REPLACE = "Fetch the file again, or make a new one with `lablib record`."


class _Model(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)


class Machine(_Model):
    """No host name, user name, serial number or path."""

    gpu: _Text
    driver: _Text
    cuda: _Text
    cupy: _Text
    system: _Text
    cpus: _Count | None
    memory: _Count
    features: list[_Text]
    attributes: dict[_Text, _Count]
    pcie: Annotated[list[_Count], Field(min_length=2, max_length=2)] | None = None
    """The link's generation and its lanes."""
    bar1: _Count | None = None


class Entry(_Model):
    """One measurement. `name` and `arguments` are for readers; `checksum` reveals damage."""

    name: str
    arguments: dict[str, Any]
    date: _Text
    value: Any
    crash: _Text | None
    shared: bool
    checksum: str = ""
    fingerprint: _Text | None = None
    """Of the measuring code. Not every stored result has one, and the checksum leaves it out."""

    def sealed(self, key: str) -> "Entry":
        checksum = digest([key, self.value, self.crash, self.shared])
        return self.model_copy(update={"checksum": checksum})


class Recording(_Model):
    format: int = FORMAT
    machine: Machine
    date: _Text
    results: dict[str, Entry]


def digest(data: Any) -> str:
    """A short hash that ignores key order, and whether a tool rewrote 1.0 as 1."""

    def whole_if_possible(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    canonical = json.dumps(
        json.loads(json.dumps(data), parse_float=whole_if_possible), sort_keys=True
    )
    return hashlib.sha256(canonical.encode()).hexdigest()[:20]


def load(path: Path) -> Recording:
    data = _parse(path)
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        found = "" if version is None else f" such as {FORMAT}, but {version!r:.20}"
        raise BadRecording(f"{path} is not a recording: it has no format number{found}.", REPLACE)
    if version > FORMAT:
        raise BadRecording(
            f"{path} is in the newer format {version}, and this lablib reads format {FORMAT}.",
            "Upgrade gpu-memory-lab.",
        )
    try:
        recording = Recording.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:80]
        raise BadRecording(f"{path} is damaged at {place}: {first['msg']}.", REPLACE) from None
    for key, entry in recording.results.items():
        if entry.checksum != entry.sealed(key).checksum:
            raise BadRecording(
                f"{path} is damaged: a result of {entry.name[:80]} is not as it was measured.",
                REPLACE,
            )
    return recording


def _parse(path: Path) -> Any:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(0, "it is not a regular file")
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadRecording(
            f"The recording {path} cannot be read: {error.strerror}.",
            "Check the path, and the setting LABLIB_RECORDING.",
        ) from None
    if len(raw) > MAX_BYTES:
        raise BadRecording(
            f"{path} is oversized: a recording has at most {format_size(MAX_BYTES)}.", REPLACE
        )
    try:
        # From bytes, json copes with a BOM and with UTF-16.
        return json.loads(raw, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise BadRecording(f"{path} is truncated or damaged ({error}).", REPLACE) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a measurement")
    return number


def save(recording: Recording, path: Path) -> None:
    """Write atomically, one result to a line so that a diff can be read."""
    lines = []
    for key, entry in sorted(recording.results.items(), key=lambda item: (item[1].name, item[0])):
        fields = entry.model_dump(exclude_unset=True)
        lines.append(f'"{key}":{json.dumps(fields, separators=(",", ":"))}')
    head = json.dumps(recording.model_dump(exclude={"results"})).removesuffix("}")
    text = head + ', "results": {\n' + ",\n".join(lines) + "\n}}\n"
    target = Path(os.path.realpath(path))  # A link stays a link.
    try:
        if len(text) > MAX_BYTES:
            raise OSError(0, f"it would pass {format_size(MAX_BYTES)}")
        atomic.replace(target, text.encode())
    except OSError as error:
        raise LabError(
            f"The recording {path} cannot be written: {error.strerror}.",
            "What it held before is unchanged. Choose another file with --out.",
        ) from None
