"""Random CuPy programs, as source text."""

from streamsan.validation.writer import CONTIGUOUS, CPU, DEFAULT, Source, Words, Writer

_WORDS = Words(
    imports="import cupy as cp\nimport cupyx\nimport numpy as np",
    streams={
        DEFAULT: "cp.cuda.Stream.null",
        "per_thread": "cp.cuda.Stream.ptds",
        "blocking": "cp.cuda.Stream()",
        "side": "cp.cuda.Stream(non_blocking=True)",
        "other": "cp.cuda.Stream(non_blocking=True)",
    },
    on="with {}:",
    device="{0} = cp.full(shape, {1}, 'i')",
    pinned="{0} = cupyx.empty_pinned(shape, 'i'); {0}[:] = {1}",
    pageable="{0} = np.full(shape, {1}, 'i')",
    add="cp.add({source}, {value}, out={to})",
    add_to="{to} += {source}",
    copy="cp.copyto({to}, {source})",
    fill="{to}.fill({value})",
    fetch="cp.asnumpy({})",
    result="{}.get()",
    capture="side.begin_capture(); {}; graph = side.end_capture()",
    launch="graph.launch(stream={})",
    record="{}.record()",
    query="{}.done",
    wait_stream="{}.wait_event({}.record())",
    synchronize="cp.cuda.Device().synchronize()",
)


def random_cupy(seed: int) -> Source:
    return _CupyWriter(_WORDS, seed).write()


class _CupyWriter(Writer):
    def upload(self, stream: str) -> None:
        (to, written), (source, read) = self.pair("d", "ph", CONTIGUOUS)
        if source.startswith("h"):
            self.order(CPU, read, set())
        forms = [f"{to}.set({source}, stream={stream})", f"with {stream}: {to}.set({source})"]
        self.step(stream, self.rng.choice(forms), read, written)

    def download(self, stream: str) -> None:
        (to, written), (source, read) = self.pair("ph", "d", CONTIGUOUS)
        blocking = self.rng.random() < (0.8 if to.startswith("h") else 0.2)
        code = f"{source}.get(stream={stream}, out={to}, blocking={blocking})"
        self.step(stream, code, read, written, blocking)

    def capture(self, code: str) -> None:
        self.step(CPU, f"with side: {code}", set(), set())

    def copy_to_new(self, stream: str) -> None:
        name, source = self.name("d"), self.name("ph")
        read = self.cells(source)
        if source.startswith("h"):  # CuPy takes a snapshot into a block of the pinned pool.
            self.order(CPU, read, self.dropped["pinned"])
            read = set()
        written = self.dropped[stream] | self.allocate(name, stream)
        self.step(stream, f"with {stream}: {name} = cp.asarray({source})", read, written)
