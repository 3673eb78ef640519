"""What a confined answer may read: the system's programs, Python, and the installed packages."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from lablib.classroom.course import SHIPPED
from streamsan.program.packages import OURS

_PACKAGES = [Path(__file__).parents[3] / package for package in OURS]
_SYSTEM = """/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/share/zoneinfo
    /etc/alternatives /etc/ld.so.cache /etc/localtime /etc/passwd /sys/devices/system/cpu
    /nix/store /opt/homebrew/Cellar /opt/homebrew/opt /usr/local/Cellar /usr/local/opt"""
_OF_PYTHON = ("lib", "lib64", "pyvenv.cfg", "Python", "Resources")
"""A course may lie in the folder of a virtual environment, so only these parts are taken."""


@cache
def named() -> list[Path]:
    """The paths as programs name them, which may be through links."""
    paths = [*map(Path, _SYSTEM.split()), *_PACKAGES, Path(sys.executable)]
    paths.append(Path(vars(sys)["_base_executable"]))
    paths += [Path(root, part) for root in (sys.prefix, sys.base_prefix) for part in _OF_PYTHON]
    for folder in _search_path():
        paths += _installed_in(folder)
    return [path for path in paths if path.exists()]


def real() -> list[Path]:
    """The files and folders that those paths lead to."""
    return outermost(path.resolve() for path in named())


def hidden() -> list[Path]:
    """The folders among them that hold our own solutions, as an installed wheel has them."""
    labs = {SHIPPED.path, *(folder / "lablib" / "_labs" for folder in _search_path())}
    return outermost(path.resolve() for path in labs if path.is_dir() and includes(path))


def includes(path: Path) -> bool:
    return any(map(path.resolve().is_relative_to, real()))


def import_folders() -> list[Path]:
    """Python lists these to find a package, although they may hold more than can be read."""
    return [folder for folder in _search_path() if any(p.parent == folder for p in named())]


def outermost(paths: Iterable[Path]) -> list[Path]:
    every = set(paths)
    return sorted(path for path in every if every.isdisjoint(path.parents))


def _search_path() -> list[Path]:
    return [Path(entry).absolute() for entry in sys.path]


def _installed_in(folder: Path) -> Iterator[Path]:
    """Of a checkout, or any other folder on the path, only what an installer put there."""
    if folder.name in ("site-packages", "dist-packages"):
        yield folder
        return
    for package in distributions(path=[str(folder)]):
        files = (package.files or []) if package.read_text("RECORD") else []
        yield from (folder / name for name in {file.parts[0] for file in files} - {"..", "/"})
