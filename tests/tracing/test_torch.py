"""PyTorch in a trace: verdicts for many styles, what the log says, and what is left afterwards."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lablib
from streamsan.trace.run import trace_function
from tests.tracing.cases import assert_verdict_and_lines, program_of

torch = pytest.importorskip("torch")
Stream, synchronize = torch.cuda.Stream, torch.cuda.synchronize
SET_UP, *CASES = (Path(__file__).parent / "torch_cases.txt").read_text().split("\n\n")


@pytest.fixture
def traced(tmp_path):
    def trace(code):
        return program_of(tmp_path, f"{SET_UP}\n{code}")

    return trace


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_verdict_and_lines(tmp_path, case):
    title, _, code = case.partition("\n")
    assert_verdict_and_lines(tmp_path, title, f"{SET_UP}\n{code}")


def test_the_log_says_what_was_called_and_by_which_names(traced):
    program = traced("with s: m[:, 3].cpu()\ns.synchronize()")
    kernel, download, hidden, asked = program.calls[-4:]
    assert {call.api for call in (kernel, download, hidden)} == {"torch.Tensor.cpu"}
    assert (hidden.hidden, asked.hidden) == (True, False)
    assert asked.api == "torch.cuda.Stream.synchronize"
    assert kernel.reads[0].layout[:4] == (12, (32,), (128,), 4)
    assert program.allocations[kernel.reads[0].allocation].name in ("d", "m")
    assert program.streams[kernel.stream].name == "s"


def test_names_that_were_imported_before_the_trace_are_followed():
    def double(values):
        with Stream():
            result = values.cuda() * 2
        synchronize()
        return {"result": result}

    program = lablib.trace(double, torch.arange(3))
    assert lablib.check(program).verdict == "safe"
    assert repr(program.value) == "{'result': tensor([0, 2, 4])}"


@pytest.mark.parametrize("waits", [False, True])
def test_a_layer_that_was_made_before_the_trace_is_watched(waits):
    class Tap(torch.nn.Module):
        def forward(self, values):
            view = values.to("cpu", non_blocking=True).numpy()
            if waits:
                synchronize()
            return view.sum()

    model = torch.nn.Sequential(Tap())
    program = lablib.trace(lambda: model(torch.ones(2, device="cuda")))
    assert lablib.check(program).verdict == ("safe" if waits else "race")


def test_tensors_that_an_earlier_trace_left_behind():
    def verdict(function):
        return lablib.check(lablib.trace(function)).verdict

    kept, layer = {}, torch.nn.Linear(2, 2)
    lablib.trace(lambda: kept.update(p=torch.ones(2).pin_memory(), d=torch.ones(2).cuda()))
    assert verdict(lambda: (torch.cuda.synchronize(), kept["d"] + 1)) == "incomplete"
    for _ in range(2):
        assert verdict(lambda: layer.cuda()(kept["p"].cuda()).sum().backward()) == "safe"


def test_pytorch_is_patched_only_for_code_that_may_reach_it():
    def is_patched():
        return "record_stream" in vars(sys.modules["torch"].Tensor)

    def with_cupy():
        import cupy

        return cupy.ones(2), is_patched()

    def with_import():
        import torch.nn  # noqa: F401

        return is_patched()

    assert not lablib.trace(with_cupy).value[1]
    assert lablib.trace(with_import).value
    assert lablib.trace(lambda: sys.modules["torch"].ones(2, device="cuda").is_cuda).value
    assert "is not followed" in lablib.trace(lambda: sys.modules["torch"].Stream()).gaps[0].reason


def test_the_caller_reads_a_returned_tensor():
    def download():
        return torch.ones(3, device="cuda").to("cpu", non_blocking=True)

    assert (
        lablib.check(trace_function(download, (), {}, read_result=True).program).verdict == "race"
    )


def test_threads_that_were_started_before_the_trace():
    def race(pool):
        with torch.cuda.Stream():
            ones = torch.ones(3, device="cuda")
        pool.submit(ones.neg).result()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert lablib.check(lablib.trace(race, pool)).verdict == "race"
        meeting = threading.Barrier(2)
        pool.submit(lambda: (meeting.wait(), meeting.wait()))
        meeting.wait()
        gaps = lablib.trace(torch.ones, 1, device="cuda").gaps
        meeting.wait()
    assert "was started before the trace" in gaps[0].reason


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_everything_is_put_back(error):
    def fail():
        torch.set_default_device("cuda")
        torch.device("cuda").__enter__()
        torch.cuda.set_stream(torch.cuda.Stream())
        torch.ones(3)
        raise error

    def everything():
        owners = torch, torch.cuda, torch.Tensor, torch.cuda.Stream, threading.Thread
        return [dict(vars(owner)) for owner in owners]

    lablib.trace(torch.ones, 1)
    before = everything()
    with pytest.raises(error):
        lablib.trace(fail)
    assert everything() == before
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0
    assert torch.ones(1).device == torch.get_default_device() == torch.device("cpu")


@pytest.mark.slow
def test_pytorch_is_imported_only_by_the_user_and_outside_the_limits():
    code = """
import sys, lablib
from streamsan.trace.limits import limits

def upload():
    import torch._dynamo
    return torch.ones(3).cuda()

lablib.trace(lambda: __import__("cupy").ones(3))
assert "torch" not in sys.modules
limits.seconds, limits.memory = 0.5, 64 << 20
assert lablib.check(lablib.trace(upload)).verdict == "safe"
torch = sys.modules["torch"]
assert not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
