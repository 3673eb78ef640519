"""Each line of code on the card "CUDA, CuPy and PyTorch" makes its row's calls in a trace."""

from io import BytesIO
from pathlib import Path

import pytest

from lablib.classroom.handouts.spellings import SECTIONS, spellings
from lablib.classroom.handouts.typeset import PAPERS, typeset
from streamsan.program.calls import COPIES, HOST_WORK, Memory
from streamsan.trace.run import trace_script

SET_UP = {
    "cupy": """
import cupy as cp, cupyx, numpy as np
n = 1000
d, e, h, p = cp.ones(n, "f"), cp.ones(n, "f"), np.ones(n, "f"), cupyx.zeros_pinned(n, "f")
s, t, event = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(), cp.cuda.Event()
with s:
    s.begin_capture()
    e += 1
    graph = s.end_capture()
cp.empty(2**22, "f")
event.record(s)
""",
    "torch": """
import torch
n = 1000
d, e = torch.ones(n, device="cuda"), torch.ones(n, device="cuda")
h, p = torch.ones(n), torch.zeros(n, pin_memory=True)
s, t, event = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    e += 1
torch.empty(2**22, device="cuda")
event.record(s)
""",
}
ALLOCATORS = {Memory.DEVICE: "cudaMalloc", Memory.PINNED: "cudaHostAlloc"}
ROUTES = {"Upload": (False, True), "Download": (True, False), "Copy": (True, True)}
ROWS = [row for rows in SECTIONS.values() for row in rows]
LINES = [
    (name, line, row) for row in ROWS for name in SET_UP for line in getattr(row, name).split("\n")
]


def name_of(program, call):
    if call.captured:
        return "cudaGraphLaunch"
    if call.op == "stream" and program.streams[call.stream].non_blocking:
        return "cudaStreamCreateWithFlags"
    return "cudaLaunchKernel" if call.op == "launch" else call.row.function


@pytest.mark.parametrize(("library", "line", "row"), LINES, ids=[f"{a}: {b}" for a, b, _ in LINES])
def test_a_spelling_makes_the_calls_of_its_row_and_no_others(library, line, row):
    if library == "torch":
        pytest.importorskip("torch")
    source = SET_UP[library] + line
    program, number = trace_script(Path("card.py"), [], source).program, source.count("\n") + 1
    assert not program.gaps
    calls = [
        c for c in program.calls if c.site.line == number and c.op not in (*HOST_WORK, "event")
    ]
    made = [name_of(program, call) for call in calls]
    if row.does.endswith("†"):
        made += [ALLOCATORS.get(a.memory) for a in program.allocations if a.site.line == number]
    assert list(dict.fromkeys(filter(None, made))) == row.calls.split()
    assert row.waits == any(name.endswith(("Synchronize", "Free")) for name in row.calls.split())
    if route := ROUTES.get(row.does.split()[0].rstrip(",")):
        (copy,) = (call for call in calls if call.op in COPIES)
        assert tuple(program.memory_of(end) is Memory.DEVICE for end in copy.buffers) == route


@pytest.mark.parametrize("paper", PAPERS)
def test_the_card_has_every_spelling_on_one_page(printed, paper):
    card = printed(BytesIO(typeset("spellings", spellings(), paper)))
    assert len(card.pages) == 1
    assert [line for _, line, _ in LINES if line not in card] == []
