"""The data of the card "Does this call block?", from the checker's rules."""

from collections.abc import Sequence
from typing import Any

from lablib.classroom.handouts.folklore import FOLKLORE, Claim
from streamsan.check.rules import RULES, Basis, HostWait, Rule

WAITS = {
    HostWait.NOTHING: ("none", "nothing"),
    HostWait.SOURCE: ("part", "source read"),
    HostWait.STAGED: ("part", "staged"),
    HostWait.COMPLETE: ("full", "until done"),
    HostWait.BLOCKING_STREAMS: ("full", "blocking streams"),
    HostWait.DEVICE: ("full", "all streams"),
}
"""How much of its symbol is filled, and the words beside it."""


def card(rules: Sequence[Rule] = RULES, folklore: Sequence[Claim] = FOLKLORE) -> dict[str, Any]:
    rows: dict[str, dict[str, Any]] = {}
    for rule in rules:
        if rule.host_wait is not None:
            call, _, case = rule.situation.partition(", ")
            row = rows.setdefault(rule.situation, {"call": call, "case": case})
            row[rule.basis] = WAITS[rule.host_wait]
            row["two_readings"] = row.get("two_readings") or rule.two_readings
    return {
        "copies": [row for row in rows.values() if row["call"].startswith("cudaMemcpy")],
        "others": [row for row in rows.values() if not row["call"].startswith("cudaMemcpy")],
        "legend": [
            {"wait": WAITS[host_wait], "means": host_wait.value}
            for host_wait in HostWait
            if host_wait is not HostWait.NOTHING
        ],
        "order": [
            {"name": rule.situation, "says": rule.says, "basis": rule.basis}
            for rule in rules
            if rule.host_wait is None
        ],
        "folklore": [claim._asdict() for claim in folklore],
        "sources": {
            basis: list(dict.fromkeys(rule.source for rule in rules if rule.basis is basis))
            for basis in Basis
        },
    }
