"""The names in a zip file, whichever system made it."""

import zipfile
from contextlib import suppress

CHECKPOINTS = ".ipynb_checkpoints"
_UTF_8 = 0x800


def is_litter(name: str) -> bool:
    """Whether a system or a tool made this file or folder."""
    is_hidden = name.startswith(".") and name != CHECKPOINTS
    return is_hidden or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def members_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Its files and folders without the litter, each under the name that its maker saw."""
    for member in archive.infolist():
        if not member.flag_bits & _UTF_8:
            with suppress(UnicodeError):  # macOS writes UTF-8, and does not say so.
                member.filename = member.filename.encode("cp437").decode()
        member.filename = member.filename.replace("\\", "/").removeprefix("./").lstrip("/")
    return [m for m in archive.infolist() if not any(map(is_litter, m.filename.split("/")))]
