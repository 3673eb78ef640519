"""Finds the file that holds a notebook's choices, whatever the notebook is called by now.

A notebook is known by its inode, size and time of writing. A rename or a move keeps all three,
whichever program does it. A copy differs, even under the old name and with a reused inode. Each
such version has an entry, which names a file of choices, and a save passes the entry on.
"""

import uuid
from contextlib import suppress
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir

from lablib import atomic
from lablib.views import choices
from lablib.views.choices import Choice


def entry_of(notebook: Path) -> Path:
    """The entry for the notebook as it is now on disk. It need not exist yet."""
    status = notebook.stat()
    version = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
    return Path(jupyter_data_dir(), "lablib", "choices", version).absolute()


def file_of(notebook: Path) -> Path:
    """The notebook's file of choices. It takes in those of the outputs and the file beside it."""
    entry = entry_of(notebook)
    if not entry.exists():
        atomic.create(entry, f"{uuid.uuid4()}.json".encode())
    file = entry.with_name(entry.read_text())
    _add(file, choices.kept_with(notebook))
    with suppress(OSError):  # It goes by name, so the next notebook of that name would get it.
        choices.file_beside(notebook).unlink()
    return file


def copied(source: Path, copy: Path) -> None:
    """Start a copy with the choices that its source has not saved."""
    if unsaved := choices.read(file_of(source)):
        file = file_of(copy)
        choices.write(file, choices.read(file) | unsaved)


def renamed(old: Path, new: Path) -> None:
    """Bring along the file beside a notebook, if no kernel has taken it in yet."""
    if choices.file_beside(old).exists():
        choices.file_beside(new).parent.mkdir(exist_ok=True)
        choices.file_beside(old).replace(choices.file_beside(new))


def _add(file: Path, others: dict[str, Choice]) -> None:
    """The file's own choices stay, except where only the other one has been revealed."""
    own = choices.read(file)
    added = {
        name: other
        for name, other in others.items()
        if name not in own or (other.get("final") and not own[name].get("final"))
    }
    if added or not file.exists():
        choices.write(file, own | added)
