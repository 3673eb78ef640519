"""Copies of what a run deletes or overwrites, in case it is stopped before it writes the new."""

import shutil
import tempfile
from pathlib import Path

from streamsan.units import GiB

_MOST_BYTES = GiB


class Backups:
    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._copies: dict[Path, Path] = {}
        self._bytes = 0

    def keep(self, path: Path) -> None:
        """Copy a file, or a folder's files, unless this run has copied them already."""
        for file in [path, *path.rglob("*")]:
            if file in self._copies or not file.is_file():
                continue
            size = file.stat().st_size
            if self._bytes + size > _MOST_BYTES:
                continue
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="lablib-")
            copy = Path(self._folder.name, str(len(self._copies)))
            shutil.copy2(file, copy)
            self._copies[file] = copy
            self._bytes += size

    def put_back(self, unfinished: set[Path]) -> list[Path]:
        """Restore, and give, the files that are gone or were left unfinished."""
        lost = [file for file in self._copies if file in unfinished or not file.exists()]
        for file in lost:
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._copies[file], file)
        return lost

    def discard(self) -> None:
        if self._folder:
            self._folder.cleanup()
