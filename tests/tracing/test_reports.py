"""What a report says of traced code. Fixes are followed as a user would: from the printed text."""

import pickle
import re
import runpy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

import lablib
from lablib.views.order import order
from lablib.views.steps import Layout
from streamsan.check.fixes import traced_fixer
from streamsan.trace import versions
from streamsan.trace.limits import limits
from streamsan.trace.run import trace_script
from streamsan.validation.random_cupy import random_cupy

HERE = Path(__file__).parent
IMPORTS = (
    "import cupy as cp\nimport cupyx\nimport numpy as np\nfrom cuda.bindings import runtime as rt\n"
)
TORCH_IMPORTS = "import torch\nfrom torch import nn\n"
REPAIRS, TORCH_REPAIRS = (
    re.findall(r"^=== (.*?): (.*?)\n(.*?)(?=^===|\Z)", (HERE / name).read_text(), re.M | re.S)
    for name in ("repairs.txt", "torch_repairs.txt")
)
UNTRIED = "\n  (Not tried, because the code uses multiprocessing, whose effects cannot be seen.)"
STEP = re.compile(r"  (Before|After|Replace|Delete) lines? (\d+)(?: to (\d+))?(?: of (\S+\.py))?.*")
CHECKED = "\n  (Checked: this removes the finding.)"


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """Whether a fix is checked must not depend on how busy this machine is."""
    monkeypatch.setattr(traced_fixer, "SECONDS", 300)


def check_script(path):
    program, error, _ = trace_script(path, [])
    assert error is None
    return lablib.check(program)


@pytest.fixture
def checked(tmp_path):
    def check(source):
        (path := tmp_path / "job.py").write_text(IMPORTS + source)
        return check_script(path)

    return check


@pytest.fixture
def torch_file(tmp_path):
    pytest.importorskip("torch")

    def write(source):
        imports = TORCH_IMPORTS * ("import torch" not in source)
        (path := tmp_path / "job.py").write_text(imports + source)
        return path

    return write


def paste(printed, path):
    is_run_once = "multiprocessing" in path.read_text()
    ending = UNTRIED if is_run_once else CHECKED
    assert printed.endswith(ending), printed
    steps = []
    for line in printed.removesuffix(ending).split("  Fix: ")[1].split("\n")[1:]:
        if step := STEP.fullmatch(line):
            steps.append((*step.groups(), []))
        else:
            steps[-1][-1].append(line)
    for verb, first, last, name, new in steps:
        file = path.with_name(name or path.name)
        lines, first = file.read_text().split("\n"), int(first)
        spans = {"Before": (first - 1, first - 1), "After": (first, first)}
        lines[slice(*spans.get(verb, (first - 1, int(last or first))))] = new
        file.write_text("\n".join(lines))


def follow(path, is_the_same_untried=True):
    """Pastes the first finding's fix until none is left, and gives what was printed.

    By default, code that may not be run again must get the same fixes.
    """
    printed = []
    while (report := check_script(path)).findings:
        printed.append(str(report.findings[0]))
        if is_the_same_untried:
            untried = lablib.check(replace(report.program, runs_once="is a cell")).findings[0]
            assert untried.unchecked_fix.edits == report.findings[0].fix.edits
        paste(printed[-1], path)
        assert len(printed) < 40
    assert report.verdict == "safe", report
    return printed


FIRST_FIXES = {
    "torch_early_read_bad": 'on_cpu = packed.to("cpu")',
    "torch_graph_output_bad": "stream.wait_event(done)",
    "torch_offload_bad": "activation.record_stream(side)",
    "torch_prefetcher_bad": "ready.record_stream(torch.cuda.current_stream())",
    "torch_thread_stream_bad": "with torch.cuda.stream(side):",
}


ONLY_GAPS = ("cupy_callback_result_bad", "torch_safetensors_bad", "torch_external_null_bad")


@pytest.mark.parametrize(
    "script",
    [path for path in sorted(HERE.glob("scripts/*_bad.py")) if path.stem not in ONLY_GAPS],
    ids=lambda path: path.stem,
)
@pytest.mark.sweep(every=3)
def test_pasted_fixes_make_a_public_bug_safe(script, tmp_path, capsys):
    if script.stem.startswith("torch"):
        pytest.importorskip("torch")
    smaller = script.read_text().replace("1 << 20", "1 << 10").replace("100_003", "1_009")
    (path := tmp_path / script.name).write_text(smaller)
    fixes = follow(path)
    assert FIRST_FIXES.get(script.stem, "") in fixes[0].split("Fix:")[1]
    assert capsys.readouterr().out == "ok\n" * (len(fixes) + 1)


@pytest.mark.parametrize(("name", "words", "source"), REPAIRS, ids=[case[0] for case in REPAIRS])
@pytest.mark.sweep(every=3)
def test_pasted_fixes_make_any_style_safe(name, words, source, tmp_path):
    (path := tmp_path / "job.py").write_text(IMPORTS + source)
    fixes = follow(path)
    assert words in fixes[0].split("Fix:")[1]
    assert not re.search(
        r"\b(buffer|stream|event)\d|temporary|cuda\.(?!\w*[A-Z]|get|run|us)", fixes[0]
    )


@pytest.mark.parametrize(
    ("name", "words", "source"), TORCH_REPAIRS, ids=[case[0] for case in TORCH_REPAIRS]
)
@pytest.mark.sweep(every=3)
def test_pasted_fixes_make_any_style_of_pytorch_safe(name, words, source, torch_file):
    fixes = follow(torch_file(source))
    assert words in fixes[0].split("Fix:")[1]
    assert not re.search(r"(?i)cupy|\barray|\bpool|temporary|site-packages", "".join(fixes))


@pytest.mark.slow
def test_pasted_fixes_make_random_programs_safe(tmp_path):
    pasted = 0
    for seed in range(1, 20, 2):
        (path := tmp_path / f"seed{seed}.py").write_text(random_cupy(seed).source + "program()\n")
        pasted += len(follow(path, is_the_same_untried=False))
    assert pasted > 10


def test_a_traced_function_is_fixed_and_left_as_it_was(tmp_path):
    (path := tmp_path / "job.py").write_text(
        "runs = []\n"
        "def refill(host):\n"
        "    host[2:4] = 1\n"
        "def program():\n"
        "    import cupy as cp, cupyx\n"
        "    runs.append(1)\n"
        "    host = cupyx.empty_pinned(8)\n"
        "    cp.empty(8).set(host)\n"
        "    refill(host)\n"
    )
    names = runpy.run_path(str(path))
    program = lablib.trace(names["program"])
    assert "Before line 9, add:\n    cp.cuda.Stream.null.synchronize()" in repr(
        lablib.check(program)
    )
    assert names["program"].__globals__["runs"] == [1]
    assert lablib.check(lablib.trace(names["program"])).verdict == "race"
    assert "Checked" not in repr(lablib.check(pickle.loads(pickle.dumps(program))))


def test_a_method_of_pytorch_code_is_fixed_with_the_modules_own_import(torch_file):
    path = torch_file(
        "import torch as th\n"
        "class Job:\n"
        "    def run(self):\n"
        "        self.stream, x = th.cuda.Stream(), th.ones(8, device='cuda')\n"
        "        with th.cuda.stream(self.stream):\n"
        "            x += 1\n"
    )
    printed = repr(lablib.check(lablib.trace(runpy.run_path(str(path))["Job"]().run)))
    assert f"        self.stream.wait_stream(th.cuda.current_stream()){CHECKED}" in printed


def test_a_finding_in_another_file_names_it_and_its_callers(tmp_path):
    (tmp_path / "loading.py").write_text(
        "def upload(host, target):\n    host[:] = 1\n    target.set(host)\n"
    )
    (path := tmp_path / "job.py").write_text(
        IMPORTS + "from loading import upload\nbatch, x = cupyx.empty_pinned(8), cp.empty(8)\n"
        "for _ in range(2):\n    upload(batch, x)\n"
    )
    (printed,) = follow(path)
    assert "loading.py, line 3  reads:  target.set(host)" in printed
    assert "both called from job.py, line 8: upload(batch, x)" in printed
    assert "ndarray.set calls cudaMemcpyAsync on the default stream" in printed
    assert "of loading.py, add:" in printed


@pytest.mark.parametrize(
    ("layout", "one", "other", "common"),
    [
        ("C", "[:]", "[:]", "x"),
        ("C", "[:, 3]", "[:]", "x[:, 3]"),
        ("F", "[:, 3]", "[:]", "x[:, 3]"),
        ("F", "[2]", "[:]", "x[2]"),
        ("C", "[1:4]", "[2:]", "x[2:4]"),
        ("C", "[:, 3]", "[2]", "x[2, 3]"),
        ("C", "[::2]", "[::3]", "x[::6]"),
        ("C", "[1:3, ::-2]", "[:]", "x[1:3, 1::2]"),
        ("C", ".T[1:3]", "[:]", "x[:, 1:3]"),
        ("C", ".ravel()[3:11]", "[:]", "x.flat[3:11]"),
        ("C", ".ravel()[::7]", "[:]", "parts of x.flat[0:43]"),
    ],
)
def test_a_finding_names_the_elements(layout, one, other, common, checked):
    report = checked(
        f"x = cp.empty((8, 6), order='{layout}')\nx{one}.fill(1)\n"
        f"with cp.cuda.Stream(non_blocking=True):\n    x{other}.fill(2)\n"
    )
    assert report.findings[0].elements == common


def test_unasked_waits_are_listed_with_their_reasons(checked):
    report = checked(
        "x = cp.arange(8.0)\nfloat(x.sum())\nx[x > 2]\nx.get(blocking=False)\nx.get()\n"
        "x.get(blocking=True)\ncp.cuda.Device().synchronize()\nx + 1\n"
    )
    reasons = {site.line: reason for site, reason in report.hidden_waits.items()}
    expected = {6: "needs the value", 7: "how many elements", 8: "pageable", 9: "blocking=False"}
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[line] for line, words in expected.items())
    assert "job.py, line 6: float(x.sum())" in repr(report)
    assert (report.verdict, report.advice) == ("safe", [])


def test_pytorchs_hidden_waits_are_counted_and_explained(torch_file):
    lines = {
        "d.sum().item()": "needs the value",
        "d[0] = h[0]": "uploads the value",
        "d[d > 0]": "how many elements",
        "d[[1, 2]]": "index is on the CPU",
        "str(d)": "Printing",
        "if d[0]: pass": "for its test",
        "d.nonzero()": "how many elements Tensor.nonzero gives",
        "h.cuda()": "unless it is given non_blocking=True",
        "h.cuda(non_blocking=True)": "large upload from pageable",
        "h[:8].copy_(d, non_blocking=True)": "download into pageable",
        "d.cpu()": "Tensor.cpu waits",
        "torch.tensor([1.0], device='cuda')": "builds the tensor on the CPU",
        "d[d > 0] = 0; d.add_(1); torch.cuda.synchronize()": None,
    }
    start = "d, h = torch.ones(8, device='cuda'), torch.zeros(1 << 20)\nfor _ in range(3):\n"
    with versions.assuming(measured=True):
        report = check_script(torch_file(start + "".join(f"    {line}\n" for line in lines)))
    reasons = {site.text: reason for site, reason in report.hidden_waits.items()}
    assert list(reasons) == list(lines)[:-1]
    assert [text for text in reasons if lines[text] not in reasons[text]] == []
    assert set(report.hidden_wait_counts.values()) == {3}
    assert "job.py, line 5 (3 times): d.sum().item()" in repr(report)
    assert report.verdict == "safe" and "CuPy" not in "".join(reasons.values())


@pytest.mark.parametrize(
    ("case", "verdict", "elements", "lines"),
    [
        ("an optimizer on a side stream", "race", "model.weight.grad", (7, 9)),
        ("a checkpoint that the next step overwrites", "race", "model.weight", (10, 7)),
        ("a hook on gradients", "lifetime", "model[0].weight.grad", (8, 13)),
    ],
)
def test_a_finding_in_training_names_the_users_tensor(case, verdict, elements, lines, torch_file):
    (source,) = (source for name, _, source in TORCH_REPAIRS if name == case)
    (finding,) = check_script(torch_file(source)).findings
    assert (finding.verdict, finding.elements, finding.lines) == (verdict, elements, lines)


def test_findings_with_one_cause_get_one_fix_and_two_more_runs(torch_file, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "repeat", True)
    source = f"with open({str(tmp_path / 'runs')!r}, 'a') as f: f.write('x')\n" + (
        "side, x = torch.cuda.Stream(), torch.ones(4, 8, device='cuda')\n"
        "with torch.cuda.stream(side):\n"
        "    for _ in range(50):\n"
        "        y = x[:, 3] + 1\n"
        "        z = x[2] + 1\n"
    )
    printed = repr(check_script(torch_file(source)))
    assert printed.count("Fix:") == 1 and "(x[:, 3])" in printed
    assert "also removes:\n    race (x[2]): job.py, line 4 and line 8" in printed
    assert (tmp_path / "runs").read_text() == "xxx", "the trace, the fix and the examples"


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("prefetcher", "Call ready.record_stream(torch.cuda.default_stream()) before"),
        ("early_read", "call torch.cuda.default_stream().synchronize() between"),
        ("thread_stream", "call torch.cuda.default_stream().wait_stream(side) between"),
    ],
)
def test_slow_pytorch_code_gets_advice_in_its_words(script, advice, torch_file, monkeypatch):
    monkeypatch.setattr(traced_fixer, "SECONDS", 0)
    source = (HERE / f"scripts/torch_{script}_bad.py").read_text().replace("1 << 20", "8")
    report = check_script(torch_file(source))
    assert advice in report.findings[0].advice and report.findings[0].fix.edits
    assert "Checked" not in repr(report) and "would take too long" in repr(report)


def test_slow_code_is_not_run_again_and_its_fix_is_not_called_checked(
    checked, monkeypatch, tmp_path
):
    monkeypatch.setattr(traced_fixer, "SECONDS", 0)
    monkeypatch.setattr("streamsan.trace.run.LONGEST_RUN_S", 0)
    monkeypatch.setattr(limits, "repeat", True)
    runs = tmp_path / "runs"
    report = checked(f"with open({str(runs)!r}, 'a') as f: f.write('x')\n" + REPAIRS[0][2])
    assert "by synchronizing the default stream" in report.findings[0].advice
    assert "blocking=True)" in repr(report) and "Checked" not in repr(report)
    assert runs.read_text() == "x"


def test_the_listing_and_the_picture_fold_a_lines_kernels(checked):
    report = checked("x = cp.ones((4, 4))\ny = x[:, 3] * 2 + x[0] / 3\n")
    assert repr(report.program).splitlines()[2:] == [
        "  line 6   kernel(reads x[:, 3], reads x[0], writes y), 3 kernels"
    ]
    assert len(Layout(report.program).steps) == 2


@pytest.mark.parametrize(
    ("page", "name"), [("README.md", "upload.py"), ("docs/checking.md", "prefetch.py")]
)
def test_the_manuals_example_gets_the_report_that_it_shows(tmp_path, page, name):
    manual = (HERE.parents[1] / page).read_text(encoding="utf-8")
    blocks = re.findall(r"```(?:python|console)\n(.*?)```", manual, re.S)
    ((source, shown),) = (b for b in pairwise(blocks) if b[1].startswith(f"$ lablib check {name}"))
    if "import torch" in source:
        pytest.importorskip("torch")
    (path := tmp_path / name).write_text(source)
    assert shown == f"$ lablib check {name}\n{check_script(path)!r}\n"
    assert len(follow(path)) == 1


def test_checking_a_fix_prints_nothing(checked, capfd):
    report = checked("import os\nos.write(1, b'once')\n" + REPAIRS[0][2])
    assert capfd.readouterr().out.count("once") == 1
    assert CHECKED in repr(report)
    assert capfd.readouterr() == ("", "")


def test_a_fix_is_not_called_checked_if_the_second_run_takes_another_path(checked, tmp_path):
    report = checked(
        f"import pathlib\nmark = pathlib.Path({str(tmp_path / 'mark')!r})\n"
        "host = cupyx.empty_pinned(8)\ncp.empty(8).set(host)\n"
        "if not mark.exists():\n    host[:] = 1\nmark.touch()\n"
    )
    assert report.verdict == "race"
    assert "Checked" not in repr(report)


def test_a_helpers_fault_is_told_once_for_each_array(checked):
    report = checked(
        "def send(host):\n    cp.empty(8).set(host)\n    host[:] = 1\n"
        "    cp.cuda.Device().synchronize()\n"
        "a, b = cupyx.empty_pinned(8), cupyx.empty_pinned(8)\nsend(a)\nsend(a)\nsend(b)\n"
    )
    assert [finding.elements for finding in report.findings] == ["a", "b"]


def test_the_picture_of_a_training_step_has_a_box_for_each_line(torch_file):
    report = check_script(
        torch_file(
            "model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)).cuda()\n"
            "loss = model(torch.ones(4, device='cuda')).sum()\n"
            "torch.cuda._sleep(1000)\n"
            "loss.backward()\n"
            "while not torch.cuda.current_stream().query(): pass\n"
        )
    )
    texts = [" ".join(text.get_text().split()) for text in order(report).drawing[0].axes[0].texts]
    labels = [text for text in texts if re.match(r"\d: ", text)]
    assert [label[0] for label in labels] == list("334567")
    assert labels[3:] == ["5: busy", "6: loss.backward()", "7: finds default stream done"]


def test_the_picture_tells_a_poll_from_a_wait(checked):
    report = checked(
        "cp.ones(8)\nready = cp.cuda.Stream.null.record()\nwhile not ready.done: pass\n"
    )
    labels = [text.get_text() for text in order(report).drawing[0].axes[0].texts]
    assert "7: finds ready done" in labels
