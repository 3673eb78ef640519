"""What differs between versions of PyTorch, and what happens when one breaks a hook."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import lablib
from lablib.cli import main
from streamsan.torch_versions import GET_WORKING_TORCH
from streamsan.trace import versions
from streamsan.trace.run import trace_script

torch = pytest.importorskip("torch")
SET_UP = """import torch
h, p = torch.ones(8), torch.zeros(8, pin_memory=True)
d, e, a = torch.ones(8, device="cuda"), torch.ones(8, device="cuda"), torch.eye(8, device="cuda")
i, s, graph = torch.arange(8, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
torch.cuda.synchronize()
"""
FORCED = """e[0].item(); float(e[0]); f"{e[0]}"; 1 in e; e.tolist(); e.allclose(d); e[: i[1]]
e.nonzero(); torch.where(e > 0); e.masked_select(e > 0); e[e > 0]; e.unique(); i.bincount()
e.unique_consecutive(); e.repeat_interleave(i); torch.nn.functional.one_hot(i); e.copy_(h)
e[:] = h; h[:] = e; h.to(e); torch.tensor([1], device="cuda"); torch.nn.Linear(1, 1).cuda()"""
ACCIDENTAL = """torch.normal(e, e); e[[1, 2]]; e[[1, 2]] = 2.0; e[h > 0] = 2.0; e[e > 0] = d
e[0] = torch.tensor(2.0); e.masked_fill_(e > 0, d[0]); e.masked_fill(e > 0, d[0]); e.histc(4)
torch.linalg.inv(a); torch.linalg.eigh(a); torch.full((4,), e[0], device="cuda"); e[i[1]] = d[0]"""


def statements(text):
    return text.replace("\n", "; ").split("; ")


def checked(code, measured=False):
    with versions.assuming(measured=measured):
        return lablib.check(trace_script(Path("case.py"), [], SET_UP + code).program)


def relying_on(wait):
    return f"p.copy_(d, non_blocking=True)\n{wait}\np.zero_()"


@pytest.mark.parametrize("wait", statements(FORCED))
def test_a_forced_wait_counts_on_every_version(wait):
    report = checked(relying_on(wait))
    assert report.verdict == "safe"
    assert wait in [site.text for site in report.hidden_waits]


@pytest.mark.parametrize("wait", statements(ACCIDENTAL))
def test_any_other_wait_counts_only_where_it_was_measured(wait):
    assert checked(relying_on(wait), measured=True).verdict == "safe"
    assert checked(relying_on(wait)).verdict == "race"
    alone = checked(wait)
    assert (alone.verdict, alone.hidden_waits) == ("safe", {})


def test_only_the_measured_version_waits_when_a_number_is_assigned():
    program = trace_script(Path("case.py"), [], SET_UP + relying_on("e[0] = 1")).program
    is_measured = torch.__version__.startswith("2.11.")
    assert lablib.check(program).verdict == ("safe" if is_measured else "race")


@pytest.mark.parametrize(
    "code",
    [
        "with s: e.zero_()\ntorch.full((4,), e[0], device='cuda')",
        "with s: e.zero_()\nd.masked_fill_(d > 0, e[0])",
        "with s: e + 1\ne[0] = torch.tensor(2.0)",
        "with s: p.copy_(d, non_blocking=True)\ne[0] = p[0]",
    ],
)
def test_the_accesses_of_a_wait_that_does_not_count_are_still_seen(code):
    assert checked(code).verdict == "race"


def test_a_wait_that_does_not_count_may_still_break_a_capture():
    assert checked("with torch.cuda.graph(graph): torch.normal(e, e)").verdict == "incomplete"


@pytest.mark.parametrize(
    "index", ["[1, 2]", ":, [1, -1]", "mask", ":, mask", "mask[:, None] & mask"]
)
def test_a_number_is_assigned_through_an_index_on_the_cpu(index):
    code = f"""mask, right = torch.arange(8) > 5, torch.eye(8)
a[{index}] = right[{index}] = 2.0
assert a.cpu().equal(right)"""
    assert checked(code).verdict == "safe"


@pytest.mark.parametrize(
    ("stream", "measured", "verdict"),
    [
        ("ExternalStream(0)", True, "race"),
        ("ExternalStream(0)", False, "incomplete"),
        ("ExternalStream(s.cuda_stream)", False, "race"),
        ("get_stream_from_external(0, 0)", True, "safe"),
        ("get_stream_from_external(data_ptr=0)", False, "safe"),
    ],
)
def test_the_default_stream_by_its_handle(stream, measured, verdict):
    assert checked(f"d.zero_()\nwith torch.cuda.{stream}: d + 1", measured).verdict == verdict


@pytest.mark.parametrize(
    ("options", "then", "gap"),
    [
        ("check_input_liveness=True, enable_annotations=True", "del e", ""),
        ("check_input_liveness=True", "del d", "check_input_liveness may raise"),
        ("brand_new=1", "", "The argument brand_new is not followed"),
        ("", "torch.cuda.CUDAGraph(brand_new=1)", "The argument brand_new"),
        ("", "torch.cuda.Stream(brand_new=1)", "The argument brand_new"),
        ("", "torch.cuda.Event(brand_new=1)", "The argument brand_new"),
        ("", "graph.raw_cuda_graph()", "CUDAGraph.raw_cuda_graph is not followed"),
    ],
)
def test_an_argument_or_a_method_is_modelled_or_leaves_a_gap(options, then, gap):
    report = checked(f"with torch.cuda.graph(graph, {options}): x = d + 1\n{then}\ngraph.replay()")
    assert [gap in each.reason for each in report.program.gaps] == ([True] if gap else [])


def test_the_installed_version_s_defaults_leave_no_gap():
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return ", ".join(f"{p.name}={p.default!r}" for p in parameters if p.default is not p.empty)

    code = f"""graph = torch.cuda.CUDAGraph({defaults(torch.cuda.CUDAGraph)})
torch.cuda.Event({defaults(torch.cuda.Event)})
with torch.cuda.graph(graph, {defaults(torch.cuda.graph)}): x = d + 1
graph.replay()"""
    assert checked(code).verdict == "safe"


def test_a_hook_that_cannot_be_installed_leaves_pytorch_as_it_was(monkeypatch):
    def everything():
        owners = torch, torch.cuda, torch.Tensor, torch.autograd.Function
        return [dict(vars(owner)) for owner in owners]

    assert checked("").verdict == "safe"
    with monkeypatch.context() as broken:
        broken.delattr(torch.serialization, "_save")
        before = everything()
        (gap,) = checked("").program.gaps
        assert everything() == before
    assert "breaks a hook" in gap.reason and "'_save'" in gap.reason
    assert gap.reason.endswith(GET_WORKING_TORCH)
    assert checked("").verdict == "safe"


@pytest.mark.parametrize(
    ("owner", "name", "code"),
    [
        (torch._C, "_current_autograd_node", "e[i]"),
        (torch.nn.parameter, "is_lazy", "h.cuda()"),
        (torch._C, "StorageBase", "e.untyped_storage().resize_(0)"),
    ],
    ids=["operator", "function", "patch"],
)
def test_a_hook_that_fails_on_a_later_version_is_told_even_if_caught(
    monkeypatch, owner, name, code
):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("3.0.0"))
    assert checked(code).verdict == "safe"
    path = f"{owner.__name__}.{name}"
    breaking = f"kept, {path} = {path}, None\ntry: {code}\nexcept Exception: pass\n"
    report = checked(f"{breaking}finally: {path} = kept")
    assert report.verdict == "incomplete"
    assert "PyTorch 3.0.0 is newer" in (reason := report.program.gaps[0].reason)
    assert reason.endswith(GET_WORKING_TORCH)


@pytest.mark.slow
def test_a_hook_that_cannot_be_imported_leaves_pytorch_usable(tmp_path):
    code = """
import sys, lablib
sys.modules["streamsan.trace.torch.loading"] = None

def upload():
    import torch
    return torch.ones(3).cuda()

assert "torch" not in sys.modules
for _ in range(2):
    (gap,) = lablib.trace(upload).gaps
    assert "breaks a hook" in gap.reason, gap
    assert sys.modules["torch"].ones(2).sum() == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("", "PyTorch code gets verdicts"),
        ("del torch._C._storage_id", "breaks a hook"),
        ("torch._C._push_on_torch_dispatch_stack = id", ""),
        ("del torch._C._current_autograd_node", "_current_autograd_node"),
        ("import os; os._exit(3)", "ended with exit status 3"),
    ],
    ids=["none", "import", "silent", "backward", "crash"],
)
@pytest.mark.sweep(every=5)
def test_doctor_traces_pytorch(tmp_path, monkeypatch, capsys, damage, words):
    (tmp_path / "sitecustomize.py").write_text(f"import torch\n{damage}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["doctor"]) == bool(damage)
    told = " ".join(capsys.readouterr().out.split())
    assert words in told
    assert (GET_WORKING_TORCH in told) == bool(damage)
