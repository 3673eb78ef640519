"""Which code is the user's own, and which packages do nothing that a run's guard would miss."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

OURS = ("streamsan", "lablib")
"""The packages of this wheel, whose code is not the user's."""
OUR_MODULES = tuple(f"{package}." for package in OURS)
TRACER = ("streamsan.trace.", "lablib.tracing.")
"""How the names of the modules that hold stand-ins begin."""
_ROOT = Path(__file__).resolve().parents[2]
_LIBRARIES = [
    Path(folder).resolve()
    for folder in (*map(sysconfig.get_path, ("stdlib", "platstdlib")), site.getusersitepackages())
]
_HOSTS = ("torch/_tensor.py", "IPython/core/interactiveshell.py", "_pytest/python.py")
"""A file of each package that runs the user's code."""
_AUDITED = """cuda cupy cupy_backends cupyx einops lablib numpy nvtx scipy streamsan torch
    tqdm typing_extensions pytest _pytest"""
"""Whatever these do outside the process raises one of Python's audit events first."""
_NOT_AUDITED = "atexit curses dbm multiprocessing scipy.io shelve tkinter turtle"
"""The parts of those packages and of Python's library that act unseen, or after the run."""


@cache
def is_own(file: str) -> bool:
    """Whether a file is the user's: not part of Python, of an installed package or of ours.

    The course's own labs count as the user's.
    """
    if file.startswith("<"):
        return not file.startswith("<frozen")
    path = Path(file).resolve()
    if any(path.is_relative_to(_ROOT / package) for package in OURS):
        return path.is_relative_to(_ROOT / "lablib" / "course")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_installed |= any(map(_holds_a_host, path.parents))
    return not is_installed and not any(map(path.is_relative_to, _LIBRARIES))


@cache
def _holds_a_host(folder: Path) -> bool:
    """Whether a folder holds one of `_HOSTS`. `pip install --target` may give it any name."""
    return any(os.path.exists(folder / file) for file in _HOSTS)  # noqa: PTH110


def names_in(value: object) -> dict[str, Any]:
    """An object's own attributes. `vars` would make a lazy module load itself."""
    try:
        names: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return names


def is_own_module(module: object) -> bool:
    """Whether a module is Python code of the user's. An extension never is."""
    names = names_in(module)
    file = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    if not isinstance(file, str):
        return names.get("__name__") == "__main__"
    return not file.endswith((".so", ".pyd")) and is_own(file)


def acts_unseen(module: str) -> bool:
    """Whether a module could change a file or send a message without any audit event."""
    if any(f"{module}.".startswith(f"{name}.") for name in _NOT_AUDITED.split()):
        return True
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package in ("__main__", *_AUDITED.split()):
        return False
    return module in sys.modules and not is_own_module(sys.modules[module])
