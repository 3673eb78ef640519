"""Which code is the user's own, its rewritten form, and the parts that have none."""

import sys
import types
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from types import CodeType

from streamsan.program.model import Site
from streamsan.program.origin import Edited
from streamsan.program.packages import is_own, names_in
from streamsan.trace import sources
from streamsan.trace.hooks import is_stand_in


class UserCode:
    """`files` count as the user's own, wherever they lie."""

    def __init__(self, files: set[str], edited: Mapping[str, Edited]) -> None:
        self._files, self.edited = files, edited
        self.cells: list[str] = []
        """The file names that stand for a notebook's cells."""
        self.unseen: dict[Site, str] = {}
        """Where code ran that could not be rewritten, and why."""

    def has_file(self, file: str) -> bool:
        return file in self._files or is_own(file)

    def has_module(self, module: object) -> bool:
        names = names_in(module)
        file = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
        if not isinstance(file, str):
            return names.get("__name__") == "__main__"
        return not file.endswith((".so", ".pyd")) and self.has_file(file)

    def has_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        has_no_module = module is None or (module is types and is_dataclass(kind))  # Python 3.11
        return not is_stand_in(kind) and (has_no_module or self.has_module(module))

    def compiled(self, source: str | bytes, file: str) -> CodeType:
        return sources.compiled(source, file, edit=self.edited.get(file))

    def note_unseen(self, code: CodeType) -> None:
        if self.has_file(code.co_filename):
            what = f"There is no source for {code.co_name}"
            if code.co_name == "<module>":
                what = f"{Path(code.co_filename).name} is run by a loader of its own"
            self.unseen[sources.start_of(code)] = what
