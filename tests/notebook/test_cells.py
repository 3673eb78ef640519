"""`%load_ext streamsan`, in a shell of this process. Cells are named as JupyterLab names them."""

import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import lablib

SET_UP = """\
import cupy as cp, cupyx
side = cp.cuda.Stream(non_blocking=True)
host = cupyx.zeros_pinned(8, "float32")
x = cp.arange(1, 9, dtype="float32")
cp.cuda.Device().synchronize()
"""
DOWNLOAD = "x.get(stream=side, out=host, blocking=False);"
REFILL = "host[:] = 5\nx.set(host, stream=side)\nhost[:] = 6\nx.set(host, stream=side)"
REFILL_FIXED = REFILL.replace("host[:] = 6", "side.synchronize()\nhost[:] = 6")


class Notebook:
    def __init__(self, shell):
        self.shell = shell

    def __call__(self, text, name=None):
        """The report under a cell, or "" if there is none."""
        with capture_output() as self.output:
            self.result = self.shell.run_cell(text, store_history=True, cell_id=name)
        shown = [each.data for each in self.output.outputs]
        self.html = "".join(data.get("text/html", "") for data in shown)
        return "".join(data["text/plain"] for data in shown if "text/html" in data)


@pytest.fixture
def plain(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    config = Config({"HistoryManager": {"enabled": False}})
    InteractiveShell.clear_instance()
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))
    yield Notebook(shell)
    shell.extension_manager.unload_extension("streamsan")
    InteractiveShell.clear_instance()


@pytest.fixture
def run(plain):
    assert plain("%load_ext streamsan") == ""
    assert "values that you see come from the CPU" in plain.output.stdout
    assert plain(SET_UP, "set-up") == ""
    return plain


def test_work_stays_pending_and_the_cell_that_completes_the_fault_shows_it(run):
    assert run(DOWNLOAD) == "" and run("y = 1") == ""
    report = run("\n\nfirst = host[0]")
    assert "cell [3], line 1  writes" in report and "cell [5], line 3  reads" in report
    assert "Could read [0.] where program order gives [1.]" in report
    assert "Before line 3 of cell [5], add:\nside.synchronize()\n" in report
    assert "<streamsan-player" in run.html
    assert run("y = 2") == ""


def test_no_cell_is_run_twice(run):
    run("runs = []")
    assert "race" in run(f"runs.append(1)\n{DOWNLOAD}\nhost[0]")
    assert run.shell.user_ns["runs"] == [1]


@pytest.mark.parametrize("name", ["named", None])
def test_a_repaired_cell_is_quiet_and_an_unrepaired_one_is_not(run, name):
    assert "race" in run(REFILL, name) and "race" in run(REFILL, name)
    assert run(REFILL_FIXED, name) == "" and run(REFILL_FIXED, name) == ""
    assert "race" in run("host[0] = 7")


def test_the_wait_of_a_cells_earlier_run_hides_nothing(run):
    run(DOWNLOAD, "a")
    for _ in range(2):
        assert "race" in run("host[0]\nside.synchronize()", "b")


def test_a_fault_that_depends_on_where_a_later_cell_lies_gets_a_note(run):
    run("host[0]", "reads")
    run(DOWNLOAD, "downloads")
    assert run("host[0]", "reads") == "" and "If they lie above it" in run.output.stdout
    assert "race" in run("host[1]", "reads too")
    run("side.synchronize()", "waits")
    assert run("host[1]", "reads too") == "" and "If they lie below it" in run.output.stdout


def test_set_up_that_is_run_again_is_not_blamed_for_the_work_below_it(run):
    run("x.set(host, stream=side)", "uploads")
    assert run("del host\n" + SET_UP, "set-up") == "" and run.output.stdout == ""


def test_without_names_the_same_read_is_quiet_after_a_cell_that_waits(run):
    run(DOWNLOAD)
    assert "race" in run("host[0]")
    run("side.synchronize()")
    assert run("y = host[0]") == "" and run.output.stdout == ""


def test_a_race_within_an_earlier_cells_function_is_mended_there(run):
    run(f"def f():\n    {DOWNLOAD[:-1]}\n    return host[0]")
    assert "Replace line 2 of cell [3] with" in run("f()")


def test_a_file_that_is_run_or_edited_and_reloaded_is_followed(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reads.py").write_text("host[0]")
    run(DOWNLOAD)
    assert "reads.py, line 1" in run(f"%run -i {tmp_path / 'reads.py'}")
    run("def f(host): pass\nf(host)")
    run("f.__code__ = compile('lambda h: h[0]', '<x>', 'eval').co_consts[0]")
    assert "no source" in run("f(host)") and "no source" in run("f(host)")


@pytest.mark.parametrize("text", ["%prun -q host[0]", "!echo {host[0]}"])
def test_a_text_that_a_library_runs_is_not_passed_over(run, text):
    run(DOWNLOAD)
    assert "no source" in run(text)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("host", 1),
        ("from matplotlib.lines import Line2D\nLine2D(host, host);", 2),
        ("display([host])", 1),
        ("%%time\ny = 1\nhost.sum()", 3),
        ("%%capture\nprint(host)", 2),
        ("y = 1\n%time host.sum()", 2),
        ("%timeit -n 1000000 host.sum()", 1),
        ("def f():\n    return host[0]\nf()", 2),
        ("import asyncio\nawait asyncio.sleep(0)\nhost[0]", 3),
    ],
)
def test_each_way_to_read_is_seen_on_its_own_line(run, text, line):
    run(DOWNLOAD)
    assert f"cell [4], line {line}  reads" in run(text)


def test_code_in_the_cell_that_loads_it_is_checked(plain):
    assert "race" in plain(f"%load_ext streamsan\n{SET_UP}{DOWNLOAD}\nhost[0]")


def test_a_gap_is_told_once_and_a_stop_ends_only_its_cell(run):
    assert "The check stopped at cell [3], line 1" in run("cp.cuda.Device(1).use()\nreached = 1")
    assert not run.result.success and "reached" not in run.shell.user_ns
    assert "Traceback" not in run.output.stdout
    assert run("y = x + 1") == ""
    assert "another process" in run("!true") and run("!echo") == ""


def test_a_cell_that_shows_a_kernels_values_says_that_they_are_made_up(run):
    run("!echo a process that has ended")
    run("cp.ElementwiseKernel('T a', 'T b', 'b = a / 2', 'halve')(x, x);")
    assert run("x.get()") == "" and "are made up" in run.output.stdout
    assert run("y = x + 1") == "" and run.output.stdout == ""
    assert "depends on values from the kernel on line 1 of cell [4]" in run("if x[0]: y = 1")


def test_an_error_shows_the_cells_lines_alone(run):
    assert run("x.reshape(3, 3)") == ""
    assert "ValueError" in run.output.stdout and "streamsan" not in run.output.stdout


def test_unloading_puts_everything_back(plain):
    shell = plain.shell

    def state():
        modules = [sys.modules.get(name) for name in ("cupy", "cupyx")]
        owners = shell, shell.display_formatter
        hooks = [[name for name in vars(owner) if hasattr(type(owner), name)] for owner in owners]
        return (
            type(shell.compile),
            shell.find_line_magic("timeit"),
            [*sys.meta_path],
            modules,
            hooks,
        )

    plain("%load_ext streamsan\n%unload_ext streamsan")
    before = state()
    plain("%load_ext streamsan")
    plain(SET_UP + DOWNLOAD)
    with pytest.raises(lablib.LabError, match="%unload_ext streamsan"):
        lablib.trace(print)
    plain("%unload_ext streamsan")
    assert "Import or make these again: cp, cupyx, side." in plain.output.stdout
    assert state() == before and "cp" not in shell.user_ns
    assert type(shell.user_ns["x"]) is np.ndarray and shell.user_ns["x"][7] == 8
    assert plain("host[0]") == "" and lablib.check(lablib.trace(print)).verdict == "incomplete"


def test_torch_keeps_its_models_and_its_pending_work(run):
    torch = pytest.importorskip("torch")
    run("import torch\nnet = torch.nn.Linear(4, 4).cuda()\nt = torch.ones(4, device='cuda')")
    run("h = net(t).detach().to('cpu', non_blocking=True)")
    assert "race" in run("h.sum()", "reads")
    assert run("torch.cuda.synchronize()\nh.sum()", "reads") == ""
    run("%unload_ext streamsan")
    assert run.shell.user_ns["t"].device == torch.device("cpu")
