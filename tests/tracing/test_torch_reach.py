"""PyTorch beyond one plain model: wrappers, collectives, segments, caches and unknown calls."""

import sys
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import pytest

import lablib
from streamsan.trace.gaps import MemoryLimit
from tests.tracing.cases import assert_verdict_and_lines, program_of, report_of

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(sys.platform != "linux", reason="Mappings are followed only on Linux."),
]
SET_UP, *CASES = (Path(__file__).parent / "torch_reach_cases.txt").read_text().split("\n\n")


@pytest.fixture
def traced(tmp_path):
    def trace(code):
        return program_of(tmp_path, f"{SET_UP}\n{code}")

    return trace


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_verdict_and_lines(tmp_path, case):
    title, _, code = case.partition("\n")
    assert_verdict_and_lines(tmp_path, title, f"{SET_UP}\n{code}")


@pytest.mark.parametrize(
    "unknown",
    [
        "print(f'{torch.cuda.power_draw(0) / 1000:.1f}', torch.cuda.host_memory_stats()['a'])",
        "with torch.cuda.use_mem_pool(torch.cuda.MemPool()): x + 1",
        "torch.cuda.get_device_properties(0).pci_bus_id",
        "torch.chain_matmul(x, x.T, x)",
        "torch.multiprocessing.spawn(lambda rank: start())\nassert dist.is_initialized()",
        "@torch.library.custom_op('reach::double', mutates_args=(), device_types='cuda')\n"
        "def double(x: torch.Tensor) -> torch.Tensor: return x * 2\n"
        "assert torch.equal(double(x), x + x)",
    ],
)
def test_a_race_after_an_unknown_call_is_found(traced, unknown):
    program = traced(f"{unknown}\np.copy_(x, non_blocking=True)\np.sum()")
    assert program.gaps
    assert lablib.check(program).verdict == "race"


@pytest.mark.parametrize(
    "code",
    [
        "torch.empty(20 << 30, dtype=torch.uint8, device='cuda').zero_()",
        "torch.empty(2 << 20, 1024, pin_memory=True)[:, 0].sum()",
        "try: torch.ones(5 << 30, device='cuda')\nexcept RuntimeError: pass",
        "torch.UntypedStorage(20 << 30)",
    ],
)
def test_memory_that_is_used_meets_the_limit(traced, code):
    (gap,) = traced(code).gaps
    assert isinstance(gap, MemoryLimit) and "raise the limit with" in gap.reason


def test_a_run_leaves_no_group_and_no_segment():
    def leak():
        torch.distributed.init_process_group("nccl", "file:///unused", rank=0, world_size=1)
        return SharedMemory(create=True, size=8).name

    hook = sys.excepthook
    name = lablib.trace(leak).value
    assert not torch.distributed.is_initialized() and sys.excepthook is hook
    with pytest.raises(FileNotFoundError):
        SharedMemory(name)


def test_a_segment_from_outside_is_a_gap_and_is_kept(traced):
    segment = SharedMemory(create=True, size=8)
    try:
        (gap,) = traced(f"SharedMemory({segment.name!r}).close()").gaps
    finally:
        segment.unlink()
    assert "another process" in gap.reason


def test_the_fix_for_an_early_use_of_a_collective_waits_for_its_work(tmp_path):
    source = """\
import torch, torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
t = torch.ones(4, device="cuda")
work = dist.all_reduce(t, async_op=True)
t /= 2
"""
    (finding,) = report_of(tmp_path, source).findings
    assert finding.fix.checked and finding.fix.edits[0].lines == ("work.wait()",)
