"""Training code in a trace: backward, optimizers, checkpoints, loaders, and long loops."""

import io
import sys
import textwrap
import tracemalloc
from pathlib import Path

import pytest

import lablib
from streamsan.trace import limits, versions
from streamsan.trace.run import trace_script
from tests.tracing.cases import assert_verdict_and_lines

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:::torch")
SET_UP, *CASES = (Path(__file__).parent / "training_cases.txt").read_text().split("\n\n")
STEPS_SET_UP, STEPS = (Path(__file__).parent / "training_waits.txt").read_text().split("\n\n")


@pytest.fixture
def traced(tmp_path):
    def trace(text):
        path = tmp_path / "case.py"
        path.write_text(text)
        program, error, _ = trace_script(path, [])
        if error:
            raise error
        return program

    return trace


def marked(text):
    return {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# !")}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_verdict_and_lines(tmp_path, case):
    title, _, code = case.partition("\n")
    assert_verdict_and_lines(tmp_path, title, f"{SET_UP}\n{code}")


@pytest.mark.parametrize("step", STEPS.splitlines())
@pytest.mark.sweep(every=4)
def test_a_step_waits_as_often_as_on_a_gpu(traced, step):
    """Each line has the waits by the CPU and by streams, some set-up, and after `=>` the step.

    CUPTI counted them in the step's second run, with PyTorch 2.11 on an H200.
    """
    counts, before, code = step.replace("=> ", "| ").split("| ")
    with versions.assuming(measured=True):
        program = traced(f"{STEPS_SET_UP}\n{before}\n{code}\ntorch.cuda.synchronize()\n{code}\n")
    _, ops = " ".join(call.op for call in program.calls).split("device_synchronize")
    assert not program.gaps
    assert [ops.count("_synchronize"), ops.count("stream_wait")] == list(map(int, counts.split()))


LOOP = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
net = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2)
).cuda()
optimizer, side = torch.optim.SGD(net.parameters(), 0.01, 0.9), torch.cuda.Stream()
data = TensorDataset(torch.randn(10, 3, 8, 8), torch.randint(2, (10,)))
{prefetcher}
for images, labels in prefetched(DataLoader(data, 2, pin_memory=True, num_workers={workers})):
    optimizer.zero_grad()
    nn.functional.cross_entropy(net(images), labels).backward()  # !
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    optimizer.step()
"""
PREFETCHERS = {
    "class": """
        class prefetched:
            def __init__(self, loader):
                self.batches = iter(loader)
                self.preload()
            def preload(self):
                self.ready = next(self.batches, None)
                WAIT
                with torch.cuda.stream(side):
                    self.ready = self.ready and [t.cuda(non_blocking=True) for t in self.ready]  # !
            def __iter__(self):
                return self
            def __next__(self):
                torch.cuda.current_stream().wait_stream(side)
                if not (batch := self.ready):
                    raise StopIteration
                RECORD
                self.preload()
                return batch""",
    "generator": """
        def prefetched(loader):
            batch = None
            for host in loader:
                WAIT
                with side:
                    following = [t.to("cuda", non_blocking=True) for t in host]  # !
                if batch:
                    yield batch
                torch.accelerator.current_stream().wait_stream(side)
                batch = following
                RECORD
            yield batch""",
    "event": """
        def upload(host):
            WAIT
            with torch.cuda.stream(side):
                batch = [torch.empty_like(t, device="cuda") for t in host]
                for target, source in zip(batch, host):
                    target.copy_(source, non_blocking=True)  # !
                return batch, side.record_event()
        def prefetched(loader):
            for batch, ready in map(upload, loader):
                ready.wait()
                RECORD
                yield batch""",
}
REPAIRS = {
    "WAIT": "side.wait_stream(torch.cuda.current_stream())",
    "RECORD": "for tensor in batch: tensor.record_stream(torch.cuda.current_stream())",
}


@pytest.mark.parametrize("repair", [*REPAIRS, None])
@pytest.mark.parametrize(("style", "workers"), [("class", 0), ("generator", 2), ("event", 0)])
def test_a_prefetcher_needs_record_stream_or_a_wait(traced, style, workers, repair):
    text = LOOP.format(prefetcher=textwrap.dedent(PREFETCHERS[style]), workers=workers)
    for name, line in REPAIRS.items():
        text = text.replace(name, line if name == repair else "")
    report = lablib.check(traced(text))
    assert report.verdict == ("safe" if repair else "lifetime"), report
    assert {line for f in report.findings for line in f.lines} == (
        set() if repair else marked(text)
    )


def train(steps):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).cuda()
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        layer(torch.randn(2, 4, 16).cuda()).square().mean().backward()
        optimizer.step()


def test_each_step_of_a_transformer_adds_little_memory():
    def peak(steps):
        tracemalloc.start()
        try:
            assert lablib.check(lablib.trace(train, steps)).verdict == "safe"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    lablib.trace(train, 1)
    assert 0 < (peak(12) - peak(2)) / 10 < lablib.MiB / 4


@pytest.mark.parametrize(
    ("seconds_per_call", "limit", "verdict"),
    [(0.01, None, "safe"), (0.1, None, "incomplete"), (0.01, 1.0, "incomplete")],
)
def test_only_the_default_time_is_renewed_and_only_by_progress(
    monkeypatch, seconds_per_call, limit, verdict
):
    def count(now):
        total = torch.zeros(1, device="cuda")
        for _ in range(300):
            total += 1
            now[0] += seconds_per_call

    now = [0.0]
    monkeypatch.setattr(limits, "monotonic", lambda: now[0])
    monkeypatch.setattr(limits, "_DEFAULT_SECONDS", default := 1.1)
    monkeypatch.setattr(limits.limits, "seconds", limit or default)
    monkeypatch.setattr(limits.signal, "getsignal", lambda number: None)
    assert lablib.check(lablib.trace(count, now)).verdict == verdict


def test_a_checkpoint_names_the_gpu_as_a_real_one_does():
    def save():
        torch.save([torch.ones(2, device="cuda"), torch.ones(2)], file := io.BytesIO())
        return io.BytesIO(file.getvalue())

    places = []
    torch.load(lablib.trace(save).value, lambda storage, place: places.append(place) or storage)
    assert places == ["cuda:0", "cpu"]


def test_what_was_compiled_before_the_trace_is_not_followed():
    compiled = torch.compile(torch.nn.Tanh())
    (gap,) = lablib.trace(lambda: compiled(torch.ones(2, device="cuda"))).gaps
    assert "torch.compile" in gap.reason and gap.site.file == __file__


def test_a_model_from_an_installed_library_is_followed(traced, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "some_models.py").write_text(
        "import torch\nfrom torch.cuda import current_stream\n"
        "unused = getattr(torch.jit, 'script', torch.compile)(lambda x: x)\n"
        "def fetch(x): return (x * torch.ones(2, device=x.device)).to('cpu', non_blocking=True)\n"
        "def mean(x, wait): return wait and current_stream().synchronize() or x.numpy().mean()\n"
        "def clear(x): x.numpy()[:] = 0\n"
    )
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "some_models", raising=False)
    text = "import torch, some_models as m\nx = m.fetch(torch.ones(2).cuda())\nm.mean(x, {})"
    assert lablib.check(traced(text.format(True))).verdict == "safe"
    (finding,) = lablib.check(traced(text.format(False))).findings
    assert finding.lines == (2, 3)
    assert sys.modules["some_models"].current_stream is torch.cuda.current_stream
    with pytest.raises(ValueError, match="read-only"):
        traced(f"{text.format(True)}\nm.clear(x)\nx.cuda(non_blocking=True)\nm.clear(x)")
