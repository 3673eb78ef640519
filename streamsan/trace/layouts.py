"""A function may lay its result out otherwise on a GPU than here.

Then `reshape` or `contiguous` may give a view there where it gives a copy here. That matters only
if one of the two is written later, and the other is used in another stream.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from streamsan.program.model import Call, Gap


def gaps(calls: Sequence[Call], copies: Sequence[int]) -> Iterator[Gap]:
    """`copies` are the calls that may be no copy on a GPU."""
    pairs = {index: (calls[index].reads[0], calls[index].writes[0]) for index in copies}
    watched = {region.allocation for pair in pairs.values() for region in pair}
    last_use: dict[int, dict[int, int]] = defaultdict(dict)
    last_write: dict[int, dict[int, int]] = defaultdict(dict)
    for index, call in enumerate(calls if pairs else ()):
        for region in call.reads + call.writes:
            if region.allocation in watched:
                last_use[region.allocation][call.stream] = index
                if region in call.writes:
                    last_write[region.allocation][call.stream] = index
    for index, pair in pairs.items():
        for one, other in (pair, pair[::-1]):
            writers = {s for s, last in last_write[one.allocation].items() if last > index}
            uses = last_use[other.allocation].items()
            users = {s for s, last in uses if last > index or s != calls[index].stream}
            if writers and users and len(writers | users) > 1:
                reason = "On a GPU this may give a view, and not a copy. Make a copy explicitly."
                yield Gap(reason, calls[index].site)
