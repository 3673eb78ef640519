"""Which recordings are in use: the one that LABLIB_RECORDING names, then the shipped default."""

import os
from functools import lru_cache
from pathlib import Path

from lablib.recordings.format import Recording, load

SHIPPED = Path(__file__).parent / "data"
DEFAULT = SHIPPED / "h100.json"


def chosen_path() -> Path:
    """LABLIB_RECORDING is a file, or the name of a shipped recording such as `h200`."""
    setting = os.environ.get("LABLIB_RECORDING")
    if not setting:
        return DEFAULT
    shipped = {path.stem: path for path in SHIPPED.glob("*.json")}
    # Unlike Path's methods, these leave an unknown ~user or a loop of links for `load` to name.
    return shipped.get(setting) or Path(os.path.realpath(os.path.expanduser(setting)))  # noqa: PTH111


def in_use() -> list[Recording]:
    """In the order in which they are searched."""
    return [_read(path) for path in dict.fromkeys([chosen_path(), DEFAULT])]


def all_known() -> list[Recording]:
    """Those in use and every shipped one, for comparing machines."""
    paths = dict.fromkeys([chosen_path(), *sorted(SHIPPED.glob("*.json"))])
    return [_read(path) for path in paths]


def _read(path: Path) -> Recording:
    try:
        status = path.stat()
    except OSError:
        return load(path)
    return _read_version(path, (status.st_mtime_ns, status.st_size, status.st_ino))


@lru_cache(maxsize=8)
def _read_version(path: Path, _version: tuple[int, ...]) -> Recording:
    return load(path)
