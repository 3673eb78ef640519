"""Random PyTorch programs, as source text."""

from streamsan.validation.writer import CONTIGUOUS, CPU, DEFAULT, Source, Words, Writer

_WORDS = Words(
    imports="import torch",
    streams={
        DEFAULT: "torch.cuda.default_stream()",
        "side": "torch.cuda.Stream()",
        "other": "torch.cuda.Stream()",
    },
    on="with torch.cuda.stream({}):",
    device="{0} = torch.full(shape, {1}, dtype=torch.int32, device='cuda')",
    pinned="{0} = torch.empty(shape, dtype=torch.int32, pin_memory=True); {0}[:] = {1}",
    pageable="{0} = torch.full(shape, {1}, dtype=torch.int32)",
    add="torch.add({source}, {value}, out={to})",
    add_to="{to}.add_({source})",
    copy="{to}.copy_({source})",
    fill="{to}.fill_({value})",
    fetch="{}.cpu().numpy()",
    result="{}.cpu()",
    capture="graph = torch.cuda.CUDAGraph(); graph.capture_begin(); {}; graph.capture_end()",
    launch="with torch.cuda.stream({}): graph.replay()",
    record="{}.record_event()",
    query="{}.query()",
    wait_stream="{}.wait_stream({})",
    synchronize="torch.cuda.synchronize()",
)


def random_torch(seed: int) -> Source:
    return _TorchWriter(_WORDS, seed).write()


class _TorchWriter(Writer):
    def upload(self, stream: str) -> None:
        (to, written), (source, read) = self.pair("d", "ph", CONTIGUOUS)
        if source.startswith("h"):
            self.order(CPU, read, set())
        blocking = self.rng.random() < 0.2
        code = f"{to}.copy_({source}, non_blocking={not blocking})"
        self.work(stream, code, read, written, blocking)

    def download(self, stream: str) -> None:
        (to, written), (source, read) = self.pair("ph", "d", CONTIGUOUS)
        blocking = self.rng.random() < (0.8 if to.startswith("h") else 0.2)
        code = f"{to}.copy_({source}, non_blocking={not blocking})"
        self.work(stream, code, read, written, blocking)

    def capture(self, code: str) -> None:
        """PyTorch first writes the random number generator's state into new tensors."""
        self.work("side", code, set(), self.dropped["side"])

    def copy_to_new(self, stream: str) -> None:
        name = self.name("dp")
        device, pool, other = ("cuda", stream, "p") if name[0] == "d" else ("cpu", "pinned", "d")
        source = self.name(other)
        read, written = self.cells(source), self.dropped[pool] | self.allocate(name, pool)
        self.work(stream, f"{name} = {source}.to('{device}', non_blocking=True)", read, written)

    def drop(self, name: str) -> None:
        """The pinned allocator waits for a block's copies, and so does `record_stream`."""
        pool = self.blocks[name][1]
        if pool == "pinned":
            return
        if self.rng.random() < 0.4:
            super().drop(name)
            return
        users = {step.actor for step in self.steps if self.cells(name) & (step.reads | step.writes)}
        for user in sorted(users - {pool, CPU}):
            spoilt = self.careless and self.rng.random() < 0.4
            self.waits.append(f"{name}.record_stream({pool if spoilt else user})")
