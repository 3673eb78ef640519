"""A registered mapping of a file is the same memory as its other mappings, and as the file."""

import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from streamsan.program.calls import Memory
from streamsan.trace.memory import Block


class _Mapping(NamedTuple):
    """`origin` is the address that the file's first byte would have."""

    lo: int
    hi: int
    origin: int
    inode: int


def _shared_mappings() -> list[_Mapping]:
    """Only Linux lists them."""
    text = Path("/proc/self/maps").read_bytes() if sys.platform == "linux" else b""
    found = []
    for span, access, offset, _, inode, *_ in map(bytes.split, text.splitlines()):
        if access.endswith(b"s"):
            lo, hi = (int(address, 16) for address in span.split(b"-"))
            found.append(_Mapping(lo, hi, lo - int(offset, 16), int(inode)))
    return found


class MappedFiles:
    def __init__(self, is_pending: Callable[[Block], bool], gap: Callable[[str], None]) -> None:
        self._is_pending, self._gap = is_pending, gap
        self.registered: dict[Block, _Mapping] = {}
        self._mappings: list[_Mapping] | None = None
        self._mapped_inodes: list[int] = []
        self.has_segments = False
        """Whether the run has used `SharedMemory`."""

    def note_queued(self, block: Block) -> None:
        """While a copy is pending, even a segment that is not registered has one address."""
        if self.has_segments and block.memory is Memory.PAGEABLE and block not in self.registered:
            self.register(block)

    def register(self, block: Block) -> None:
        self._mappings = _shared_mappings()
        if own := next((m for m in self._mappings if m.lo <= block.address < m.hi), None):
            for other, mapping in list(self.registered.items()):
                if other.registered and mapping.inode == own.inode and other is not block:
                    lo = block.address - own.origin + mapping.origin
                    if lo < other.address + other.size and other.address < lo + block.size:
                        self._gap("Two registered mappings of the same bytes are not followed.")
            self.registered[block] = own
        elif sys.platform != "linux" and block.owner and isinstance(block.owner(), mmap.mmap):
            for inode in self._mapped_inodes[-1:]:
                self.registered[block] = _Mapping(0, 0, 0, inode)

    def on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "mmap.__new__" and args[0] != -1:
            self._mappings = None
            self._mapped_inodes.append(os.fstat(args[0]).st_ino)
        elif event == "open" and self.registered:
            self.touch(args[0])

    def touch(self, file: Any) -> None:
        """The code reads or writes a file, which is given by its name or its descriptor."""
        with suppress(OSError, ValueError, OverflowError):
            inode = os.stat(file).st_ino  # noqa: PTH116
            blocks = [b for b, m in list(self.registered.items()) if m.inode == inode]
            if any(map(self._is_pending, blocks)):
                self._gap("This uses a file while the GPU may be using a mapping of it.")

    def canonical(self, address: int, size: int) -> int:
        """The address of the same bytes in a registered mapping, if there is one."""
        for block, own in list(self.registered.items()):
            if own.lo <= address < own.hi or not (block.registered or self._is_pending(block)):
                continue
            if not own.hi and self._mapped_inodes.count(own.inode) > 1:
                self._gap("Two mappings of one file are followed only on Linux.")
            if self._twin(own, address):
                self._mappings = None  # It may have been unmapped since.
                if twin := self._twin(own, address):
                    same = address - twin.origin + own.origin
                    if same < block.address + block.size and block.address < same + size:
                        return same
        return address

    def _twin(self, own: _Mapping, address: int) -> _Mapping | None:
        if self._mappings is None:
            self._mappings = _shared_mappings()
        return next(
            (m for m in self._mappings if m.inode == own.inode and m.lo <= address < m.hi), None
        )
