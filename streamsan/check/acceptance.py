"""Comments such as `# streamsan: accept race`. Each accepts one finding or gap of that verdict."""

import re
from collections.abc import Hashable, Iterable

from streamsan.check.findings import Finding
from streamsan.check.model import Verdict
from streamsan.program.model import Gap, Site, Stop

_COMMENT = re.compile(r"#\s*streamsan:\s*accept\s+(\w+)")


class Comments:
    """Is asked about the findings and the gaps in order, and gives each comment to the first."""

    def __init__(self) -> None:
        self._spent: dict[tuple[str, int], Hashable] = {}

    def accept(self, item: Finding | Gap) -> bool:
        """Where the run stopped, the rest is unchecked, and no comment can vouch for that."""
        if isinstance(item, Finding):
            sites = [item.program.calls[access.call].site for access in reversed(item.accesses)]
            return self._spend(item.verdict, sites, frozenset(site[:2] for site in sites))
        is_acceptable = not isinstance(item, Stop)
        return is_acceptable and self._spend(Verdict.INCOMPLETE, [item.site], item.reason)

    def _spend(self, verdict: Verdict, sites: list[Site], identity: Hashable) -> bool:
        """The same fault on the same lines is one, however often those lines are called."""
        for line in _with_callers(sites):
            is_marked = verdict in _COMMENT.findall(line.text)
            if is_marked and self._spent.setdefault((line.file, line.line), identity) == identity:
                return True
        return False


def _with_callers(sites: list[Site]) -> Iterable[Site]:
    return [*sites, *(caller for site in sites for caller in site.callers)]
