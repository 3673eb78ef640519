"""What comes from before a run: pinned memory, settings, and modules with another loader."""

import pytest

import lablib
from streamsan.trace.run import trace_script
from tests.checker.learner import run_cell

CACHED = """
class Staging:
    buffer = None

def refill():
    import {library}
    if Staging.buffer is None:
        Staging.buffer = {pinned}
    on_gpu = {upload}
    Staging.buffer[:] = 2
"""
WORDS = {
    "cupy": ("cupy, cupyx", "cupyx.zeros_pinned(1 << 20)", "cupy.asarray(Staging.buffer)"),
    "torch": ("torch", "torch.zeros(8).pin_memory()", "Staging.buffer.cuda(non_blocking=True)"),
}


@pytest.mark.parametrize("name", WORDS)
def test_pinned_memory_that_outlives_its_trace_is_still_pinned(name):
    if name == "torch":
        pytest.importorskip("torch")
    library, pinned, upload = WORDS[name]
    refill = run_cell(CACHED.format(library=library, pinned=pinned, upload=upload))["refill"]
    first, *later = (lablib.check(lablib.trace(refill)) for _ in range(3))
    assert [report.verdict for report in (first, *later)] == ["race"] * 3
    assert first.findings[0].fix.checked and later[0].findings[0].fix.edits


def test_memory_that_an_earlier_trace_left_registered_is_not_taken_for_pageable():
    cell = run_cell(
        "import numpy as np\nh = np.zeros(1 << 16)\n"
        "def pin():\n    import cupy\n"
        "    cupy.cuda.runtime.hostRegister(h.ctypes.data, h.nbytes, 0)\n"
        "def refill():\n    import cupy\n    x = cupy.asarray(h)\n    h[:] = 1\n"
    )
    assert lablib.check(lablib.trace(cell["refill"])).verdict == "safe"
    lablib.trace(cell["pin"])
    assert lablib.check(lablib.trace(cell["refill"])).verdict == "incomplete"


@pytest.mark.parametrize(
    ("setting", "verdict"),
    [
        ("backend:cudaMallocAsync", "incomplete"),
        ("expandable_segments:True, roundup_power2_divisions:[256:1,>:8]", "safe"),
    ],
)
def test_another_allocator_is_not_followed(setting, verdict, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    outcome = trace_script(tmp_path / "job.py", [], "import torch\ntorch.ones(1, device='cuda')")
    assert lablib.check(outcome.program).verdict == verdict


def test_a_module_that_another_loader_runs_is_not_safe(tmp_path):
    (module := tmp_path / "early.py").write_text("def read(array):\n    return array.sum()\n")
    source = f"""import importlib.abc, importlib.util, cupy, cupyx
class Loader(importlib.abc.InspectLoader):
    def get_source(self, name): return open({str(module)!r}).read()
    def get_code(self, name): return self.source_to_code(self.get_source(name), {str(module)!r})
early = importlib.util.module_from_spec(importlib.util.spec_from_loader("early", Loader()))
early.__loader__.exec_module(early)
cupy.ones(4).get(out=cupyx.empty_pinned(4))
"""
    gaps = trace_script(tmp_path / "job.py", [], source).program.gaps
    assert [gap.site.file for gap in gaps] == [str(module)]
