"""Writes random programs as source text, in the words of one library.

The writer keeps its own account of what follows what, and adds a wait only where two accesses would
otherwise conflict. For an odd seed, it leaves out or spoils some of those waits.
"""

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass

CPU, DEFAULT = "cpu", "default"
_JOINED_BY_DEFAULT = ("per_thread", "blocking")
# Each view's cells, in an array seen as two halves of three groups of columns.
_VIEWS = {
    "": {0, 1, 2, 3, 4, 5},
    "[:half]": {0, 1, 2},
    "[half:]": {3, 4, 5},
    "[:, 0]": {0, 3},
    "[:, 1]": {1, 4},
}
_SHAPES = (("",), ("",), ("[:half]", "[half:]"), ("[:, 0]", "[:, 1]"))
CONTIGUOUS = _SHAPES[:3]
_HEAD = """\
{imports}


def program(delay=lambda place, stream: None):
    shape, half, seen = ({rows}, 8), {rows} // 2, []
"""

Cells = set[tuple[int, int]]


@dataclass(frozen=True)
class Words:
    """How a library spells what both can do, as templates for `str.format`."""

    imports: str
    streams: dict[str, str]
    on: str
    device: str
    pinned: str
    pageable: str
    add: str
    add_to: str
    copy: str
    fill: str
    fetch: str
    result: str
    capture: str
    launch: str
    record: str
    query: str
    wait_stream: str
    synchronize: str


@dataclass(frozen=True)
class Source:
    """`program(delay)` calls `delay(place, stream)` just before each piece of work in `places`."""

    source: str
    places: dict[int, str]


@dataclass
class _Step:
    actor: str
    reads: Cells
    writes: Cells
    lines: list[str]
    follows: set[int]


class Writer(ABC):
    def __init__(self, words: Words, seed: int) -> None:
        self.words, self.rng, self.careless = words, random.Random(seed), seed % 2 == 1
        others = sorted(set(words.streams) - {"side"})
        self.streams = ["side", *self.rng.sample(others, self.rng.choice([1, 2]))]
        self.steps: list[_Step] = []
        self.known: dict[str, set[int]] = defaultdict(set)
        self.blocks: dict[str, tuple[int, str]] = {}
        self.dropped: dict[str, Cells] = defaultdict(set)
        self.captured: tuple[Cells, Cells] | None = None
        self.waits: list[str] = []
        self.number = 0

    def write(self) -> Source:
        words = self.words
        lines = [f"{name} = {words.streams[name]}" for name in self.streams]
        for name in ("d0", "d1", "d2"):
            stream = self.rng.choice(self.streams)
            self.allocate(name, stream)
            lines.append(f"{words.on.format(stream)} {words.device.format(name, self._value())}")
        for name in ("p0", "p1"):
            self.allocate(name, "pinned")
            lines.append(words.pinned.format(name, self._value()))
        self.allocate("h0", "pageable")
        lines += [words.pageable.format("h0", self._value()), words.synchronize]

        kinds = [self._kernel, self.upload, self.download, self._cpu, self._reallocate]
        kinds += [self._kernel, self.copy_to_new, self._fetch, self._graph]
        for kind in self.rng.choices(kinds, [3, 3, 3, 4, 2, 2, 1, 1, 1], k=self.rng.randint(6, 16)):
            kind(self.rng.choice(self.streams))
        lines += [line for step in self.steps for line in step.lines]
        results = ", ".join(map(words.result.format, ("d0", "d1", "d2")))
        lines += [
            words.synchronize,
            f"arrays = [{results}, p0, p1, h0]",
            "return seen + [int(array.sum()) for array in arrays]",
        ]
        rows = self.rng.choices([8, 512, 4096, 1 << 17], [6, 8, 5, 1])[0]
        return Source(
            _HEAD.format(imports=words.imports, rows=rows)
            + "".join(f"    {line}\n" for line in lines),
            {place: step.actor for place, step in enumerate(self.steps) if step.actor != CPU},
        )

    def _kernel(self, stream: str) -> None:
        (to, written), (source, read) = self.pair("d", "d", _SHAPES)
        forms = [
            (self.words.add, self._value(), read),
            (self.words.add_to, 0, read | written),
            (self.words.copy, 0, read),
            (self.words.fill, self.rng.choice([0, self._value()]), set()),
        ]
        code, value, reads = self.rng.choice(forms)
        self.work(stream, code.format(to=to, source=source, value=value), reads, written)

    @abstractmethod
    def upload(self, stream: str) -> None: ...

    @abstractmethod
    def download(self, stream: str) -> None: ...

    @abstractmethod
    def copy_to_new(self, stream: str) -> None: ...

    @abstractmethod
    def capture(self, code: str) -> None: ...

    def drop(self, name: str) -> None:
        """From now on, any new array of the same pool may be given this one's memory."""
        pool = self.blocks[name][1]
        self.dropped[pool] = self.dropped[pool] | self.cells(name)

    def _cpu(self, _: str) -> None:
        (view, cells), _unused = self.pair("ph", "d", _SHAPES)
        if self.rng.random() < 0.5:
            self.step(CPU, f"seen.append(int({view}.sum()))", cells, set())
        else:
            self.step(CPU, f"{view}[...] = {self._value()}", set(), cells)

    def _fetch(self, stream: str) -> None:
        (view, cells), _ = self.pair("d", "d", _SHAPES)
        array = self.rng.choice([view, self.words.fetch.format(view)])
        self.work(
            stream, f"seen.append(int({array}.sum()))", cells, self.dropped[stream], blocking=True
        )

    def _reallocate(self, stream: str) -> None:
        """Mostly drops an array that was just used, where a pool's reuse is most likely to show."""
        last = self.steps[-1].reads | self.steps[-1].writes if self.steps else set()
        used = [name for name in self.blocks if name != "h0" and self.cells(name) & last]
        name = self.rng.choice(used or [self.name("dp")])
        pool = self.blocks[name][1]
        if pool == "pinned":
            stream, code = CPU, self.words.pinned.format(name, self._value())
        else:
            stream = pool = self.rng.choice([pool, pool, stream])
            code = f"{self.words.on.format(stream)} {self.words.device.format(name, self._value())}"
        written = self.allocate(name, pool) | self.dropped[pool]
        self.step(stream, f"del {name}\n{code}", set(), written)

    def _graph(self, stream: str) -> None:
        alive = set().union(*map(self.cells, self.blocks))
        if not self.captured or (not self.careless and set().union(*self.captured) - alive):
            (to, written), (source, read) = self.pair("d", "d", _SHAPES)
            self.captured = read | written, written
            capture = self.words.capture.format(self.words.add_to.format(to=to, source=source))
            self.capture(capture)
        self.step(stream, self.words.launch.format(stream), *self.captured)

    def _value(self) -> int:
        self.number += 1
        return self.number * self.number

    def name(self, initials: str, but: str = "") -> str:
        return self.rng.choice([n for n in self.blocks if n[0] in initials and n != but])

    def cells(self, name: str, view: str = "") -> Cells:
        return {(self.blocks[name][0], cell) for cell in _VIEWS[view]}

    def pair(
        self, first: str, second: str, shapes: tuple[tuple[str, ...], ...]
    ) -> list[tuple[str, Cells]]:
        """Views of the same shape, of two arrays whose names have these initials."""
        name, views = self.name(first), self.rng.choice(shapes)
        chosen = [(n, self.rng.choice(views)) for n in (name, self.name(second, but=name))]
        return [(n + view, self.cells(n, view)) for n, view in chosen]

    def allocate(self, name: str, pool: str) -> Cells:
        if name in self.blocks:
            self.drop(name)
        self.blocks[name] = self._value(), pool
        return self.cells(name)

    def work(
        self, stream: str, code: str, reads: Cells, writes: Cells, blocking: bool = False
    ) -> None:
        self.step(stream, f"{self.words.on.format(stream)} {code}", reads, writes, blocking)

    def step(
        self, actor: str, code: str, reads: Cells, writes: Cells, blocking: bool = False
    ) -> None:
        self.order(actor, reads, writes)
        place = len(self.steps)
        follows = self.known[actor] = self._before(actor) | {place}
        delay = [] if actor == CPU else [f"delay({place}, {actor})"]
        lines, self.waits = [*self.waits, *delay, *code.splitlines()], []
        self.steps.append(_Step(actor, reads, writes, lines, set(follows)))
        if blocking:
            self.known[CPU] |= follows

    def _before(self, actor: str) -> set[int]:
        joined = [DEFAULT] if actor in _JOINED_BY_DEFAULT else []
        joined += _JOINED_BY_DEFAULT if actor == DEFAULT else []
        return set().union(*(self.known[other] for other in (actor, CPU, *joined)))

    def order(self, actor: str, reads: Cells, writes: Cells) -> None:
        for place, step in reversed(list(enumerate(self.steps))):
            conflict = step.writes & (reads | writes) or step.reads & writes
            if conflict and place not in self._before(actor):
                self._wait(actor, place, step)

    def _wait(self, actor: str, place: int, step: _Step) -> None:
        event, stream = f"done{place}", step.actor
        query, wait_stream = self.words.query.format(event), self.words.wait_stream.format
        by_stream = [
            (f"{actor}.wait_event({event})", actor, step.follows),
            (wait_stream(actor, stream), actor, self.known[stream]),
        ]
        by_cpu = [
            (f"{event}.synchronize()", CPU, step.follows),
            (f"while not {query}: pass", CPU, step.follows),
            (f"{stream}.synchronize()", CPU, self.known[stream]),
        ]
        waits = by_cpu if actor == CPU else by_cpu + 4 * by_stream
        code, waiter, learnt = self.rng.choice(waits)
        self.known[waiter] |= learnt
        if self.careless and self.rng.random() < 0.6:
            wrong = self.rng.choice([other for other in self.streams if other != stream])
            spoilt = [f"{wrong}.synchronize()", wait_stream(stream, wrong)]
            code = self.rng.choice(["pass", "pass", query, *spoilt])
        record = f"{event} = {self.words.record.format(stream)}"
        if event in code and record not in step.lines:
            step.lines.append(record)
        self.waits.append(code)
