"""The recordings in use: the one that LABLIB_RECORDING names, the course's, and the default."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from lablib import settings
from lablib.errors import BadRecording
from lablib.recordings.format import Recording, load

SHIPPED = Path(__file__).parent / "data"
DEFAULT = SHIPPED / "h100.json"
OF_A_COURSE = "lablib-recording.json"
"""A course's recording. A kernel finds it in its working folder, beside the notebook."""

_course_folder = ContextVar("course_folder", default=Path())


@contextmanager
def of_course(folder: Path) -> Iterator[None]:
    """Look for the course's recording in this folder, as a command must."""
    token = _course_folder.set(folder)
    try:
        yield
    finally:
        _course_folder.reset(token)


def _defaults() -> list[Path]:
    own = _course_folder.get() / OF_A_COURSE
    return [own.absolute(), DEFAULT] if os.path.lexists(own) else [DEFAULT]


def chosen_path() -> Path:
    """LABLIB_RECORDING is a file, or the name of a shipped recording such as `h200`."""
    setting = settings.text("LABLIB_RECORDING")
    if not setting:
        return _defaults()[0]
    # Unlike Path.resolve, this leaves a loop of links for `load` to name.
    path = Path(os.path.realpath(settings.path(setting)))
    names = _shipped_paths()
    if setting not in names and os.path.isfile(path):  # noqa: PTH113
        return path
    return names.get(setting.lower().removesuffix(".json"), path)


def _shipped_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.json"))}


def chosen() -> Recording:
    return _read(chosen_path())


def default() -> Recording:
    return _read(DEFAULT)


def is_shipped(path: Path) -> bool:
    return os.path.realpath(path.parent) == os.path.realpath(SHIPPED)


def in_use() -> list[Recording]:
    """In the order in which they are searched."""
    return [_read(path) for path in dict.fromkeys([chosen_path(), *_defaults()])]


def all_known() -> list[Recording]:
    """Those in use and every shipped one, for comparing machines."""
    paths = dict.fromkeys([chosen_path(), *_defaults()[:-1], *_shipped_paths().values()])
    return [_read(path) for path in paths]


def _read(path: Path) -> Recording:
    try:
        status = path.stat()
    except OSError as error:
        raise BadRecording(
            f"The recording {path} cannot be read: {error.strerror}.",
            "Set LABLIB_RECORDING to the path of a recording, or to a shipped one: "
            f"{', '.join(_shipped_paths())}.",
        ) from None
    return _read_version(path, (status.st_mtime_ns, status.st_size, status.st_ino))


@lru_cache(maxsize=8)
def _read_version(path: Path, _version: tuple[int, ...]) -> Recording:
    return load(path)
