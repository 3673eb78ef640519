"""Small random programs. Each call is given a line, so that a loop repeats its lines."""

from dataclasses import replace

from hypothesis import strategies as st

import lablib
from streamsan.program.model import Site

SIZE = 4
PARTS = [(0, 4), (0, 4), (0, 4), (0, 2), (2, 4), (1, 3), (0, 1), (3, 4)]
KINDS = ["host_to_host", "host_to_device", "device_to_host", "device_to_device"]

WORK = ["launch"] * 3 + ["copy"] * 5 + ["memset", "host_func", "host_access", "host_access", "busy"]
WAITS = ["record"] * 3 + ["stream_wait"] * 3 + ["host_wait"] * 3
LIFE = ["free", "free", "pool", "pool", "pin", "pin"]
POINTERS = ["pin"] * 4 + ["fetch_pointer"] * 2 + ["use_pointer"] * 6


class Author:
    """Makes one random call at a time. A careless author makes undefined calls too."""

    def __init__(self, cuda, rng, careless):
        self.cuda, self.rng, self.careless = cuda, rng, careless
        self.streams = [None, cuda.stream(), cuda.stream(non_blocking=rng.random() < 0.6)]
        self.events = [cuda.event(), cuda.event()]
        self.device = [cuda.malloc(SIZE), cuda.malloc(SIZE)]
        self.pinned = cuda.host_alloc(SIZE, mapped=True)
        self.pageable = cuda.pageable(SIZE)
        self.registered = None
        self.freed = set()
        self.pointers = []

    def slip(self):
        return self.careless and self.rng.random() < 0.2

    def stream(self):
        return self.rng.choice(self.streams)

    def buffer(self, *, device=True, pageable=True):
        pool = [self.pinned]
        if device or self.slip():
            pool += self.device
        if pageable or self.registered or self.slip():
            pool.append(self.pageable)
        return self.rng.choice(pool)

    def part(self, buffer):
        return buffer[slice(*self.rng.choice(PARTS))]

    def accesses(self, **reach):
        buffers = [self.part(self.buffer(**reach)) for _ in range(self.rng.choice([1, 1, 2]))]
        reads = self.rng.randint(0, len(buffers))
        return buffers[:reads], buffers[reads:]

    def launch(self):
        self.cuda.launch(*self.accesses(pageable=False), stream=self.stream())

    def busy(self):
        self.cuda.busy(1, stream=self.stream())

    def host_func(self):
        self.cuda.host_func(*self.accesses(device=False), stream=self.stream())

    def host_access(self):
        access = self.rng.choice([self.cuda.host_read, self.cuda.host_write])
        access(self.part(self.buffer(device=False)))

    def memset(self):
        buffer = self.part(self.buffer(pageable=False))
        if self.rng.random() < 0.5:
            self.cuda.memset(buffer)
        else:
            self.cuda.memset_async(buffer, stream=self.stream())

    def copy(self):
        ends = [self.buffer(), self.buffer()]
        if ends[0] == ends[1] and not self.slip():
            ends = [ends[0][:2], ends[0][2:]]
        else:
            lo, hi = self.rng.choice(PARTS)
            ends = [ends[0][lo:hi], ends[1][: hi - lo]]
        kind = "default"
        if self.slip():
            kind = self.rng.choice(KINDS)
        elif self.rng.random() < 0.4:
            ends = [self.perhaps_through_device_pointer(end) for end in ends]
            kind = f"{self.side(ends[1])}_to_{self.side(ends[0])}"
        if self.rng.random() < 0.4:
            self.cuda.memcpy(*ends, kind=kind)
        else:
            self.cuda.memcpy_async(*ends, kind=kind, stream=self.stream())

    def perhaps_through_device_pointer(self, buffer):
        mapped = buffer.overlaps(self.pinned) or (
            self.registered and buffer.overlaps(self.pageable)
        )
        return self.cuda.device_pointer(buffer) if mapped and self.rng.random() < 0.7 else buffer

    def side(self, buffer):
        return "device" if buffer.alias or any(map(buffer.overlaps, self.device)) else "host"

    def record(self):
        self.cuda.event_record(self.rng.choice(self.events), stream=self.stream())

    def stream_wait(self):
        self.cuda.stream_wait_event(self.stream(), self.rng.choice(self.events))

    def host_wait(self):
        match self.rng.randrange(6):
            case 0:
                self.cuda.device_synchronize()
            case 1:
                self.cuda.event_synchronize(self.rng.choice(self.events))
            case 2:
                self.cuda.event_poll(self.rng.choice(self.events))
            case _:
                self.cuda.stream_synchronize(self.stream())

    def pool(self):
        self.device[0] = self.cuda.malloc_async(SIZE, stream=self.stream())

    def pin(self):
        if self.slip():
            call = self.rng.choice([self.cuda.host_register, self.cuda.host_unregister])
            call(self.part(self.buffer()))
        elif self.registered:
            self.cuda.host_unregister(self.pageable)
            self.registered = False
        elif self.pageable not in self.freed:
            self.cuda.host_register(self.pageable)
            self.registered = True

    def fetch_pointer(self):
        if not self.registered:
            self.pin()
        buffer = self.pageable if self.registered and self.rng.random() < 0.8 else self.pinned
        self.pointers.append(self.cuda.device_pointer(buffer))

    def use_pointer(self):
        """Use any device pointer fetched so far, whatever has become of its registration."""
        if not self.pointers:
            self.fetch_pointer()
        cuda, pointer = self.cuda, self.rng.choice(self.pointers)
        if self.slip():
            frees = [cuda.free_host, cuda.release, cuda.host_unregister]
            self.rng.choice([*frees, cuda.host_register, cuda.device_pointer, cuda.host_read])(
                pointer
            )
        elif self.rng.random() < 0.5:
            cuda.launch(writes=[self.part(pointer)], stream=self.stream())
        else:
            kind = self.rng.choice(KINDS if self.slip() else ["default", "device_to_device"])
            cuda.memcpy_async(self.device[1], pointer, kind=kind, stream=self.stream())

    def free(self):
        buffer = self.buffer()
        if self.slip():
            call = self.rng.choice([self.cuda.free, self.cuda.free_host, self.cuda.release])
            call(self.part(buffer))
        elif buffer in self.freed:
            return
        elif buffer == self.pinned:
            self.cuda.free_host(buffer)
        elif buffer == self.pageable:
            self.cuda.release(buffer)
        elif self.rng.random() < 0.5:
            self.cuda.free(buffer)
        else:
            self.cuda.free_async(buffer, stream=self.stream())
        self.freed.add(buffer)


def random_program(rng, moves, *, careless=False, rounds=1):
    """Up to ten moves; with several rounds, a few moves whose lines come round again."""
    chosen = [rng.choice(moves) for _ in range(rng.randint(2, 10 // rounds))]
    lines = []

    @lablib.program
    def small(cuda):
        author = Author(cuda, rng, careless)
        lines.extend([0] * len(cuda._recorder._calls))
        for _ in range(rounds):
            for line, move in enumerate(chosen, start=1):
                getattr(author, move)()
                lines.extend([line] * (len(cuda._recorder._calls) - len(lines)))

    program = small()
    calls = zip(program.calls, lines, strict=True)
    return replace(program, calls=tuple(c._replace(site=Site("", n, c.op)) for c, n in calls))


def programs(moves, **options):
    """Seeds spread the examples evenly, where drawn choices would bunch up at the simplest."""
    return st.randoms(use_true_random=True).map(lambda rng: random_program(rng, moves, **options))
