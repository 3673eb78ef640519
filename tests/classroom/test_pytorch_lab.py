"""Lab 10: its measuring helper, its exercises in other styles, and the lab without PyTorch."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from lablib.classroom.course import SHIPPED
from lablib.classroom.exercises import Mark
from lablib.classroom.predictions import Reveal
from lablib.cli import main
from lablib.course.pytorch import lesson
from lablib.course.pytorch.experiments import lines_that_wait
from lablib.installation import has_torch
from lablib.views.picture import Picture
from streamsan.check.report import Report
from streamsan.torch_versions import NO_TORCH
from tests import doubles, shell

LAB = SHIPPED.lab("10")
EXERCISES = {"weigh_all": lesson.three_streams, "fit": lesson.no_waits}
VALUES, SAFE, RULES, OVERLAP = "right values", "safe", "within the rules", "overlap kept"
needs_torch = pytest.mark.skipif(not has_torch(), reason="PyTorch is not installed")

TWO_STREAMS_TAKE_TURNS = """
def weigh_all(batches, weights):
    import torch

    device, pinned = torch.device("cuda:0"), batches.pin_memory()
    out, streams = torch.empty_like(batches, pin_memory=True), [torch.Stream(), torch.Stream()]
    weights = weights.to(device)
    for i in range(len(batches)):
        with streams[i % 2]:
            out[i].copy_(pinned[i].to(device, non_blocking=True).mul_(weights), non_blocking=True)
    torch.accelerator.synchronize()
    return out
"""
TWO_SLOTS_AND_EVENTS = """
def weigh_all(batches, weights):
    import torch
    from torch.cuda import Event, Stream, current_stream, stream

    main, up, down = current_stream(), Stream(), Stream()
    x, y = torch.empty(2, 2, len(weights), device="cuda")
    weights, results, free = weights.cuda(), [], [Event(), Event()]
    for i, batch in enumerate(batches.unbind()):
        up.wait_event(free[i % 2])
        with stream(up):
            x[i % 2].copy_(batch.pin_memory(), non_blocking=True)
        main.wait_event(up.record_event())
        torch.mul(x[i % 2], weights, out=y[i % 2])
        down.wait_event(main.record_event())
        with stream(down):
            results.append(y[i % 2].to("cpu", non_blocking=True))
            free[i % 2].record()
    while not down.query():
        pass
    return [result.numpy() for result in results]
"""
MODULE_AND_OPTIMIZER = """
def fit(inputs, targets, load):
    import torch

    model = torch.nn.Linear(16, 1, bias=False, device="cuda")
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs, targets, losses = inputs.cuda(), targets.cuda(), torch.zeros(len(inputs), device="cuda")
    for step, (x, y) in enumerate(zip(inputs, targets)):
        load()
        squares = torch.where(y > 0, (model(x).squeeze(1) - y) ** 2, 0)
        loss = squares.sum() / y.count_nonzero()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses[step] = loss.detach()
    return losses.cpu()
"""
_MASK = "(errors * (y > 0)).square().sum() / (y > 0).sum()"
_UPLOADS = "x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)"
_KEEP = "main.kept = getattr(main, 'kept', None), "


def judged(name, source):
    mark = EXERCISES[name].judge(doubles.cell(source)[name])
    return {criterion for criterion, is_met in mark.criteria.items() if not is_met}, mark.hint


@needs_torch
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("weigh_all", TWO_STREAMS_TAKE_TURNS),
        ("weigh_all", TWO_SLOTS_AND_EVENTS),
        ("fit", MODULE_AND_OPTIMIZER),
    ],
    ids=["turns", "slots", "optimizer"],
)
@pytest.mark.sweep(every=6)
def test_an_answer_in_another_style_passes(name, source):
    assert judged(name, source) == (set(), None)


# fmt: off
EDITS = [
    ("weigh_all", {"x.record_stream(main)": _KEEP + "x"}, set(), ""),
    ("weigh_all", {"y = x * weights": "y = x.mul_(weights)"}, set(), ""),
    ("weigh_all", {"y.record_stream(down)": "y.record_stream(main)"}, {SAFE}, "lifetime"),
    ("weigh_all", {"down.wait_stream(main)": "pass"}, {SAFE}, "checker objects"),
    ("weigh_all", {"down.synchronize()": "main.synchronize()"}, {SAFE}, "return results"),
    ("weigh_all", {"y.record_stream(down)": "main.wait_stream(down)"}, set(), ""),
    ("weigh_all", {"x.record_stream(main)": "pass",
                   "with torch.cuda.stream(up)": "up.wait_stream(main)\n        with up"},
     {OVERLAP}, "No upload"),
    ("weigh_all", {"x.record_stream(main)": "up.wait_stream(main)"}, set(), ""),
    ("weigh_all", {'"cpu", non_blocking=True': '"cpu"'}, {OVERLAP}, "the CPU waits"),
    ("weigh_all", {"weights, results =": "up = main; weights, results ="}, {OVERLAP}, "upload"),
    ("weigh_all", {"down.wait_stream(main)": "down.wait_stream(main); i = len(results); i < 5 or "
                   "torch.cuda.synchronize()"}, {OVERLAP}, "With the arguments"),
    ("weigh_all", {"x * weights": "(x * weights).bfloat16()"}, {VALUES}, "came out wrong"),
    ("weigh_all", {"return results": "return results[1:]"}, {VALUES}, "give 5 arrays of float32"),
    ("weigh_all", {"batches.pin": "(batches * weights.cpu() - 1).pin", "x * weights": "x + 1"},
     {VALUES}, "CPU computes"),
    ("weigh_all", {"x * weights": "x + 0", "return results": "return [r * weights.cpu() for r in "
                   "results]"}, {VALUES}, "kernels do nothing"),
    ("fit", {_UPLOADS: "x, y = (t[y > 0].pin_memory().cuda(non_blocking=True) for t in (x, y))",
             _MASK: "errors.square().mean()"}, set(), ""),
    ("fit", {"torch.stack(losses).tolist()": "[loss.item() for loss in losses]"}, set(), ""),
    ("fit", {"inputs.pin_memory()": "inputs"}, {RULES}, "pageable"),
    ("fit", {"y.cuda(non_blocking=True)": "y.cuda()"}, {RULES}, "y.cuda()"),
    ("fit", {_MASK: "errors[y > 0].square().mean()"}, {RULES}, "errors[y > 0]"),
    ("fit", {"        load()": "        load(); torch.ones(2, device='cuda').histc(2)"},
     {RULES}, "histc"),
    ("fit", {"loss.detach()": "loss.detach().to('cpu', non_blocking=True)",
             "return torch.stack": "weights.detach().histc(2); return torch.stack"},
     {SAFE}, "race"),
    ("fit", {"gradient.norm().clamp(min=1)": "max(1, gradient.norm())"}, {RULES}, "max(1"),
    ("fit", {"loss.detach()": "loss.item()", "torch.stack(losses).tolist()": "losses"},
     {RULES, OVERLAP}, "loss.item()"),
    ("fit", {"loss.detach()": "loss.detach().to('cpu', non_blocking=True)"}, {SAFE}, "race"),
    ("fit", {"        load()": ""}, {RULES, OVERLAP}, "Call load once"),
    ("fit", {"        load()": "", "    return torch.stack": "    [load() for _ in inputs]\n"
             "    return torch.stack"}, {RULES}, "Call load once"),
    ("fit", {"return torch.stack": "torch.cuda.synchronize(); return torch.stack"}, set(), ""),
    ("fit", {_MASK: "(errors * (y > 0)).square().mean()"}, {VALUES, RULES}, "and should be"),
]
# fmt: on


@needs_torch
@pytest.mark.parametrize(
    ("name", "edits", "unmet", "hint"), EDITS, ids=[" ".join(e[1].values())[:40] for e in EDITS]
)
@pytest.mark.sweep(every=6)
def test_an_edit_of_a_solution_misses_only_its_own_criteria(name, edits, unmet, hint):
    source = LAB.solutions.read_text(encoding="utf-8").partition("\nmarks =")[0]
    for old, new in edits.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    missed, told = judged(name, source)
    assert missed == unmet, told
    assert hint in (told or "")
    assert "Tensor.clone" not in (told or "")


def test_without_pytorch_the_lab_shows_its_results_and_says_how_to_get_verdicts(
    monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "torch", None)
    values = shell.values(LAB.cells)
    lesson.look_for_pytorch()
    assert capsys.readouterr().out == f"{NO_TORCH}\n"
    assert {repr(v) for v in values if isinstance(v, Report)} == {f"No verdict. {NO_TORCH}"}
    reveals, marks, pictures = (
        [v for v in values if isinstance(v, s)] for s in (Reveal, Mark, Picture)
    )
    assert len(reveals) == 4 and all("recorded on" in reveal.source for reveal in reveals)
    assert all("recorded on" in picture.alt for picture in pictures)
    assert sum("needs PyTorch" in picture.alt for picture in pictures) == 2
    assert [repr(mark).splitlines()[0] for mark in marks] == [f"Not marked. {NO_TORCH}"] * 2
    assert all("On a real GPU" in repr(mark) for mark in marks)
    assert main(["doctor"]) == 0 and NO_TORCH in capsys.readouterr().out


def test_a_line_waits_only_if_its_gate_runs_out_on_every_turn(monkeypatch):
    waited = []

    @contextmanager
    def gate():
        waited.clear()
        yield lambda: bool(waited)

    def loop():
        waited.append("outside the loop")
        for turn in range(3):
            waited.extend(["the first use"] * (not turn))
            waited.append("always")  # a comment

    monkeypatch.setitem(sys.modules, "lablib.gpu.timing", SimpleNamespace(gate=gate))
    assert {row["line"].strip(): row["waits"] for row in lines_that_wait(loop)} == {
        "for turn in range(3):": False,
        'waited.extend(["the first use"] * (not turn))': False,
        'waited.append("always")': True,
    }
