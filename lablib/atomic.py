"""Writes a file whole or not at all: the content goes to a draft, which then takes the name."""

import errno
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def replace(path: Path, content: bytes, mode: int = 0o666) -> None:
    replace_all({path: content}, mode)


def replace_all(files: Mapping[Path, bytes], mode: int = 0o666) -> None:
    """No file is replaced until every new one has been written in full."""
    with ExitStack() as cleanup:
        drafts = {}
        for path, content in files.items():
            if path.is_dir() and not path.is_symlink():
                raise OSError(errno.EISDIR, f"{path.name} is a folder")
            drafts[path] = cleanup.enter_context(_draft(path, ".new", content, mode))
        for path, draft in drafts.items():
            draft.replace(path)


def create(path: Path, content: bytes) -> bool:
    """Never replaces a file. Returns False if another one got there first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _draft(path, ".part", content, 0o666) as draft:
            _link(draft, path)
    except OSError:
        if os.path.lexists(path):
            return False
        raise
    return True


def clear_drafts(folder: Path) -> None:
    """Remove what killed calls of `create` left. Call it once every file is there."""
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.part"):
        with suppress(OSError):
            draft.unlink()


def _link(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # Unlike a rename, a link never replaces a file.
    except OSError:
        if os.path.lexists(path):
            raise
        draft.replace(path)  # FAT and some network drives have no links.


@contextmanager
def _draft(beside: Path, suffix: str, content: bytes, mode: int) -> Iterator[Path]:
    draft = beside.with_name(f".{secrets.token_hex(8)}{suffix}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()
