"""The names that the user has for a run's memory, streams and events."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from streamsan.program.model import Region, Site
from streamsan.trace.memory import AddressSpace, Block, Use, address_of, elements, span
from streamsan.trace.sites import Sites, assigned_name, identity

_SEARCHES_PER_SITE = 4


@dataclass(eq=False, slots=True)
class Handle:
    """A stream or an event."""

    number: int
    site: Site
    name: str = ""


class Traced:
    """An object of a stand-in that the user may have a name for."""

    __slots__ = ()

    def _traced(self) -> Use | Handle | None:
        return None


class Names:
    """Finds names in the variables that the user's current lines mention."""

    def __init__(self, sites: Sites, host: AddressSpace) -> None:
        self._sites, self._host = sites, host
        self.pointers: dict[int, Handle] = {}
        """The streams and events, by the numbers that the runtime's functions take for them."""
        self.parts: Callable[[str, Any], Iterable[tuple[str, Use]]] = lambda name, value: ()
        """The memory in a library's own objects, such as a tensor or a module, with its names."""
        self._searches: Counter[int] = Counter()

    def learn(self, site: Site) -> None:
        """Name whatever the current line mentions. Each line is searched only a few times."""
        line = identity(site)
        if self._searches[line] >= _SEARCHES_PER_SITE:
            return
        self._searches[line] += 1
        for name, value in self._sites.variables():
            found: Use | Handle | None = None
            if issubclass(type(value), Traced):
                found = value._traced()
            elif type(value) is np.ndarray and (block := self._host.find(address_of(value))):
                found = elements(block, address_of(value) - block.address, value)
            elif issubclass(type(value), int) and value in self.pointers:
                found, name = self.pointers[value], name.removesuffix(".ptr")
            elif type(value) is int and (block := self._host.find(value)):
                found, name = span(block, value - block.address), name.removesuffix(".ptr")
            for label, each in [(name, found)] if found else self.parts(name, value):
                if isinstance(each, Handle):
                    each.name = each.name or label
                elif not each.block.name and is_all(*each):
                    each.block.name = label
                    each.block.layout = each.region.layout or each.block.layout


def is_all(block: Block, region: Region) -> bool:
    """Whether a region is the whole array that a block was made for."""
    size = block.layout.itemsize * math.prod(block.layout.shape) if block.layout else block.size
    return not region.strided and not region.lo and region.hi >= size


def _likeness(thing: Block | Handle) -> object:
    return identity(thing.site), getattr(thing, "size", 0), getattr(thing, "memory", None)


def names_of(things: Sequence[Block | Handle], sort: str) -> list[str]:
    """A name for each block or handle, even if it was never found in a variable.

    Such a one is named after a similar one from its line, or after what that line assigns. A line
    that calls a model makes many tensors, and only the last can be what it assigns.
    """
    usual: dict[object, str] = {}
    for thing in (thing for thing in things if thing.name):
        is_alone = usual.get(key := _likeness(thing), thing.name) == thing.name
        usual[key] = thing.name if is_alone and "[" not in thing.name else ""
    names = []
    for thing, following in zip_longest(things, things[1:]):
        name = thing.name or usual.get(_likeness(thing))
        lease = getattr(thing, "lease", None)
        is_inner = lease and (
            (lease.drop and lease.drop.site[:2] == thing.site[:2])
            or (lease.stream is not None and following and following.site is thing.site)
        )
        if not name and not is_inner:
            name = assigned_name(thing.site.text)
        names.append(name or (f"the {sort} from {thing.site.place}" if sort else "temporary"))
    return names
