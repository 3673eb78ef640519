"""The game of one finding, or of a program that has none: its wins, example and losing order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple, TypeGuard

from streamsan.check.game import orders
from streamsan.check.game.blocks import landings
from streamsan.check.game.memory import Cell, Read, Version, contents_of
from streamsan.check.game.orders import Risk
from streamsan.check.game.steps import Kind, Step, steps_of
from streamsan.check.game.values import SHOWN, Bytes, Elements, Values
from streamsan.check.game.window import Window, playable_calls
from streamsan.check.model import Access, Conflict, Fault, Verdict
from streamsan.check.ordering import Ordering
from streamsan.program.elements import array_name
from streamsan.program.listing import buffer_name
from streamsan.program.model import Region
from streamsan.program.origin import Moment

Item = Fault | Conflict


class Example(NamedTuple):
    """What could go wrong, in a sentence. `expected` and `got` are None where they are unknown."""

    text: str
    expected: list[Any] | None = None
    got: list[Any] | None = None

    def __str__(self) -> str:
        return self.text


class Win(NamedTuple):
    """How a game ends. `could` is for a report, and `did` for the player who has made it happen."""

    could: Example
    did: str


class Games:
    """The games of one program's findings. They share its order, and one run for their values."""

    def __init__(self, items: Sequence[Item], ordering: Callable[[], Ordering]) -> None:
        self._items, self._ordering = items, ordering

    def of(self, item: Item | None) -> "Game":
        return self._games[self._items.index(item) if item else 0]

    @cached_property
    def _games(self) -> list["Game"]:
        ordering = self._ordering()
        program, items = ordering.program, self._items
        blamed = {access.call for each in [*items, *ordering.faults] for access in each.accesses}
        playable = playable_calls(program, blamed)
        windows = [Window(program, item.accesses, playable) for item in items]
        conflicts = list(ordering.conflicts(until=max((w.last for w in windows), default=-1)))
        # A kernel that only leaves a temporary gets a step after all, if it can go wrong.
        playable = sorted({*playable, *(a.call for each in conflicts for a in each.accesses)})
        windows = [Window(program, item.accesses, playable) for item in items]
        faulty: list[Item] = [*ordering.faults, *conflicts]
        games = [Game(ordering, *pair, faulty) for pair in zip(windows, items, strict=True)]
        games = games or [Game(ordering, Window(program, (), playable), None, [])]
        if retrace := program.retrace:
            found = retrace.values(program, {m for g in games for m in g.values.wanted})
            for game in games:
                game.learn(found)
        return games


class Game:
    """`faulty` holds the program's faults and conflicts as far as the window's end."""

    def __init__(
        self, ordering: Ordering, window: Window, item: Item | None, faulty: Sequence[Item]
    ) -> None:
        self.program, self.window, self.item = ordering.program, window, item
        faulty = [item, *faulty] if item else []
        self._in_window = [
            each
            for each in faulty
            if window.first <= each.accesses[0].call and each.accesses[-1].call <= window.last
        ]
        landed = landings(window, [each.accesses for each in self._in_window if _is_reuse(each)])
        seconds = [each.second for each in self._in_window if isinstance(each, Conflict)]
        read_early = {access.call for access in seconds if access.staged or access.inlined}
        self.steps = steps_of(window, ordering, landed, read_early & ordering.source_clocks.keys())
        self.contents = contents_of(window, ordering, self.steps, landed)
        self.failures = self._failures(faulty)
        """The steps that go wrong whenever they run, each with what the player is told."""
        self._risks = list(orders.risks(self.steps, self.contents.reads))
        self.values = Values(self.program, self.contents, {risk.read.cell for risk in self._risks})

    def learn(self, found: Mapping[Moment, Bytes]) -> None:
        """Take the values. Those after a folded call that may itself go wrong are not known."""
        played = set(self.window.calls)
        doubts = [
            each.accesses[0].call
            for each in self._in_window
            if not played.issuperset(access.call for access in each.accesses)
        ]
        doubt = min(doubts, default=len(self.program))
        self.values.learn({moment: data for moment, data in found.items() if moment.call < doubt})

    @cached_property
    def wins(self) -> dict[Step, list[tuple[Risk, Win]]]:
        """For each step, the versions that it must not find. One with equal bytes is harmless."""
        wins = defaultdict(list)
        for risk in self._risks:
            if win := self._win(risk):
                wins[risk.read.step].append((risk, win))
        return dict(wins)

    @property
    def has_wrong_read(self) -> bool:
        """Whether some order makes a read go wrong because of the finding."""
        return self.own_win is not None

    @property
    def is_won_by_its_finding(self) -> bool:
        return self.has_wrong_read or _always_fails(self.item)

    @cached_property
    def example(self) -> Example:
        if self.own_win:
            return self.own_win[1].could
        if isinstance(self.item, Fault):
            return Example("This goes wrong in every order.")
        if any(map(self._is_own, self._risks)):
            return Example("In this run the wrong order reads the same values. Other data may not.")
        return Example("No read sees the wrong order here, unless it catches a step half done.")

    @cached_property
    def losing_order(self) -> tuple[list[Step], str] | None:
        """The moves of the shortest order that gives the example, and how it ends.

        Where there is no example, or another fault always comes first, it is the shortest win.
        """
        own = [self.own_win[0].order] if self.own_win else []
        if _always_fails(self.item):
            own = [orders.with_past(self.steps, self._step_of(self.item.access))]
        own = [order for order in own if self.play(order[:-1]) is None]
        everyones = [risk.order for wins in self.wins.values() for risk, _ in wins]
        everyones += [orders.with_past(self.steps, step) for step in self.failures]
        ends = filter(None, map(self.play, own or everyones))
        return min(ends, key=lambda end: len(end[0]), default=None)

    @property
    def story(self) -> tuple[list[Step], str]:
        """What a still picture tells: the losing order, or else the finding's steps overtaking."""
        if self.losing_order or self.item is None:
            return self.losing_order or ([], "")
        first, second = (self._step_of(self.item.accesses[place]) for place in (0, -1))
        order = orders.swapped(self.steps, first, second)
        return [step for step in order if not step.is_automatic], self.example.text

    def all_done_by(self, move: Step) -> str:
        """What a move does, with the automatic steps in which the CPU goes on with its line."""
        later = (step for step in self.steps[move.number + 1 :] if step.lane == move.lane < 0)
        steps = [move, *takewhile(lambda step: step.is_automatic, later)]
        return "; ".join(dict.fromkeys(step.does for step in steps))

    def play(self, order: Iterable[Step]) -> tuple[list[Step], str] | None:
        """Run these steps up to the first that goes wrong. Gives the moves made, and the reason."""
        held = {cell: cell.versions[0] for cell in self.contents.cells}
        moves = []
        for step in order:
            if not step.is_automatic:
                moves.append(step)
            wrong = self._wrong_reads(step, held)
            if step in self.failures or wrong:
                return moves, self.failures.get(step) or wrong[0].did
            held.update(self.changes[step])
        return None

    @cached_property
    def changes(self) -> dict[Step, list[tuple[Cell, Version]]]:
        """The versions that each step leaves."""
        changes: dict[Step, list[tuple[Cell, Version]]] = {step: [] for step in self.steps}
        for cell in self.contents.cells:
            for version in cell.versions:
                if version.step:
                    changes[version.step].append((cell, version))
        return changes

    def shown(self, cell: Cell, version: Version) -> Elements | None:
        """A version's elements for the view of memory. They are those that differ, if any do."""
        assert cell.part is not None
        regions = sorted(
            cell.part.regions, key=lambda r: (r.allocation != version.allocation, r.lo)
        )
        ranked = [self.own_win[0]] if self.own_win else []
        for risk in [risk for risk in ranked + self._risks if risk.read.cell is cell]:
            if places := self.differences(risk):
                return self.values.shown(cell, version, regions[0], places)
        return self.values.shown(cell, version, regions[0])

    @cached_property
    def own_win(self) -> tuple[Risk, Win] | None:
        """The win that shows the finding: the shortest, and if possible one with known values."""
        candidates = []
        for risk, win in (pair for wins in self.wins.values() for pair in wins):
            if self._is_own(risk):
                is_first = self.play(risk.order[:-1]) is None
                if risk.read.cell.part and not is_first and self._is_spoilt(risk):
                    win = self._win_in_words(risk, self._elements(risk, risk.read.expected), None)
                rank = win.could.got is None, not is_first, len(risk.moves)
                candidates.append((rank, (risk, win)))
        return min(candidates, key=lambda pair: pair[0])[1] if candidates else None

    def _is_spoilt(self, risk: Risk) -> bool:
        """Whether the version that is found may itself come from a wrong read, earlier on."""
        held = {cell: cell.versions[0] for cell in self.contents.cells}
        spoilt: set[Step | None] = set()
        for step in risk.order:
            reads = [read for read in self.contents.reads if read.step is step]
            is_misled = any(other and other.lane < 0 for other in spoilt)
            is_wrong = step in self.failures or self._wrong_reads(step, held)
            if is_wrong or is_misled or any(held[read.cell].step in spoilt for read in reads):
                spoilt.add(step)
            held.update(self.changes[step])
        return risk.found.step in spoilt

    def _wrong_reads(self, step: Step, held: dict[Cell, Version]) -> list[Win]:
        return [win for risk, win in self.wins.get(step, ()) if held[risk.read.cell] is risk.found]

    def _is_own(self, risk: Risk) -> bool:
        """Whether a read goes wrong because the finding's two accesses are out of order."""
        if self.item is None or _always_fails(self.item):
            return False
        first, second = map(self._step_of, self.item.accesses)
        reader, writer = risk.read.step, risk.found.step
        if {reader, writer} == {first, second}:
            return True
        writers = [version.step for version in risk.read.cell.versions]
        if first not in writers:
            return False
        if reader is second:
            return writers.index(writer) < writers.index(first)
        return writer is first and second in writers and reader.number > second.number

    def _step_of(self, access: Access) -> Step:
        """The step that makes an access."""
        own = [s for s in self.steps if s.call == access.call and s.kind not in _OF_POOLS]
        readers = [step for step in own if access.verb == "reads" and access.buffer in step.reads]
        return (readers or [step for step in own if step.kind is Kind.WORK] or own)[0]

    def _failures(self, faulty: Sequence[Item]) -> dict[Step, str]:
        failures: dict[Step, str] = {}
        for fault in filter(_always_fails, faulty):
            if fault.access.call in self.window.calls:
                named = fault if fault is self.item else fault.with_names(self.program)
                step = self._step_of(fault.access)
                heading = "Error" if fault.verdict is Verdict.ERROR else "Outside its life"
                failures.setdefault(step, f"{heading}: on {step.where}, {named.problem}.")
                step.is_automatic = False
        return failures

    def differences(self, risk: Risk) -> list[int] | None:
        read = risk.read
        return self.values.differences(read.cell, read.region, read.expected, risk.found)

    def _win(self, risk: Risk) -> Win | None:
        read, found = risk.read, risk.found
        if found.too_late:
            who, name = read.step.who, array_name(self.program, read.region.allocation)
            could = f"{_sentence(who)} could use {name} {found.too_late}."
            return Win(Example(could), f"Too late: {who} used {name} {found.too_late}.")
        if self.differences(risk) == []:
            return None
        expected, got = (self._elements(risk, version) for version in (read.expected, found))
        return self._win_in_words(risk, expected, got)

    def _elements(self, risk: Risk, version: Version) -> Elements | None:
        """The elements of a version in which the read could go wrong."""
        return self.values.shown(risk.read.cell, version, risk.read.region, self.differences(risk))

    def _win_in_words(self, risk: Risk, expected: Elements | None, got: Elements | None) -> Win:
        """Where elements are not given, their write is named."""
        read = risk.read
        right = str(expected) if expected else self._write(read.expected, read)
        wrong = str(got) if got else self._write(risk.found, read)
        name = self._name(risk)
        numbers = [each.as_data() if each else None for each in (expected, got)]
        if read.step.kind is Kind.END:
            could = f"Could read {wrong} where program order gives {right}, in {name} at the end."
            did = f"Wrong value: {name} ends up with {wrong}. It should be {right}."
        else:
            place = f"in {name} on {read.step.where}"
            could = f"Could read {wrong} where program order gives {right}, {place}."
            did = f"Wrong value: {read.step.who} read {wrong} from {name}. It should read {right}."
        return Win(Example(could, *numbers), did)

    def _name(self, risk: Risk) -> str:
        """What is read, from the first element that differs."""
        read, number = risk.read, risk.read.region.allocation
        assert read.cell.part is not None
        piece, *others = read.cell.part.pieces
        if others or not isinstance(piece, range):
            name = array_name(self.program, number)
            return read.cell.label if number == read.cell.block and read.cell.label else name
        if places := self.differences(risk):
            size = self.values.item_size(read.cell, read.expected, read.region)
            end = None if len(places) == SHOWN else (places[-1] + 1) * size
            piece = piece[places[0] * size : end]
        shift = self.contents.shifts[number]
        return buffer_name(self.program, Region(number, piece.start - shift, piece.stop - shift))

    def _write(self, version: Version, read: Read) -> str:
        """Names the write that left a version."""
        where = version.step.where if version.step else version.state
        if not where:
            return "the initial contents"
        if version.allocation == read.region.allocation:
            return f"the data of {where}"
        return f"the data that {where} put in {array_name(self.program, version.allocation)}"


_OF_POOLS = Kind.DROP, Kind.TAKE


def _is_reuse(item: Item) -> bool:
    """Whether it is between two owners of a pool's block."""
    is_of_a_pool = isinstance(item, Conflict) or item.situation == "pool reuse"
    return is_of_a_pool and len({access.buffer.allocation for access in item.accesses}) > 1


def _always_fails(item: Item | None) -> TypeGuard[Fault]:
    """Every fault does, but a pool's overwriting, which the shared block shows by itself."""
    return isinstance(item, Fault) and not _is_reuse(item)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
