"""What traced code does outside its process happens once, and never with made-up values."""

import json
import os
import queue
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import lablib
from lablib.cli import check as check_command
from streamsan.trace import imports, session
from streamsan.trace.limits import limits
from streamsan.trace.run import trace_script
from tests.checker.learner import run_cell

START = """import os, time
from pathlib import Path
import cupy as cp, cupyx, numpy as np
out = cupyx.empty_pinned(8, "int64")
cp.arange(8).get(out=out, blocking=False)
event = cp.cuda.Stream.null.record()
"""
RACE = "total = out.sum()\n"
POLL = "if not event.done:\n    cp.cuda.Device().synchronize()\ntotal = out.sum()\n"
KERNEL = """event.synchronize()
weights = cp.ones(8)
cp.ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")(weights, weights)
"""
COUNT = "with open('runs', 'a') as file: file.write('x')\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(source):
    Path("job.py").write_text(START + source)
    report = lablib.check(trace_script(Path("job.py"), []).program)
    repr(report)
    return report


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_job_that_uses_up_its_inputs_keeps_its_results_and_gets_lines_to_paste():
    for name in "abc":
        Path(f"{name}.in").write_text(name)
    source = RACE + (
        "rows = [path.read_text() for path in sorted(Path().glob('*.in'))]\n"
        "for path in Path().glob('*.in'): path.unlink()\n"
        "Path('results.txt').write_text(''.join(rows))\n"
    )
    report = checked(source)
    assert Path("results.txt").read_text() == "abc"
    assert "Checked" not in repr(report) and "Not tried, because the code removes" in repr(report)
    data = report.as_data()["findings"][0]["fix"]
    assert data["edits"] and not data["checked"]
    assert checked(report.findings[0].fix.apply(START + source)[len(START) :]).verdict == "safe"


@pytest.mark.parametrize(
    "effect",
    [
        COUNT,
        "np.save(f'{time.time_ns()}.npy', np.ones(1))\n",
        "os.mkdir(str(time.time_ns()))\n",
        "import tempfile; os.close(tempfile.mkstemp(dir='.')[0])\n",
        "import sqlite3\nwith sqlite3.connect(f'{time.time_ns()}.db') as d: d.execute('create table t(x)')\n",  # noqa: E501
        "import threading\nthreading.Thread(target=np.save, args=(str(time.time_ns()), 1)).start()\n",  # noqa: E501
        "class Log:\n    def __del__(self): Path(str(time.time_ns())).touch()\nlog = Log()\n",
        "import torch; torch.save(torch.ones(1), f'{time.time_ns()}.pt')\n",
    ],
)
def test_each_kind_of_effect_happens_once(effect):
    if "torch" in effect:
        pytest.importorskip("torch")
    report = checked(RACE + effect)
    (made,) = set(Path().iterdir()) - {Path("job.py")}
    assert made.name != "runs" or made.read_text() == "x"
    assert report.findings[0].fix.edits and not report.findings[0].fix.checked


def test_code_that_uses_an_extension_is_not_run_again():
    report = checked(RACE + "import zmq\n")
    assert "the code uses zmq, whose effects cannot be seen" in " ".join(repr(report).split())


@pytest.mark.parametrize(
    "harmless",
    [
        "Path('job.py').read_text()\n",
        "import tempfile\nwith tempfile.TemporaryDirectory() as d: np.save(d + '/x', out[:0])\n",
        "import tempfile\nwith tempfile.NamedTemporaryFile() as f: open(f.name, 'w').close()\n",
        "os.makedirs('.', exist_ok=True); open(os.devnull, 'w').close()\n",
    ],
)
def test_what_leaves_nothing_behind_keeps_its_checked_fix(harmless):
    assert checked(RACE + harmless).findings[0].fix.checked


@pytest.mark.parametrize(
    "wait",
    [
        "while not event.done: time.sleep(0.001)",
        "spins = 0\nwhile not event.done:\n    spins += 1\nprint(spins)",
        "while True:\n    if event.done: break\n    time.sleep(0.001)",
        "if not event.done: event.synchronize()",
        "print(event.done); event.synchronize()",
    ],
)
def test_a_poll_that_only_waits_needs_no_second_run(wait):
    assert checked(f"{wait}\n{RACE}{COUNT}").verdict == "safe"
    assert Path("runs").read_text() == "x"


def test_a_poll_that_is_only_printed_orders_nothing():
    assert checked(f"print(event.done)\n{RACE}{COUNT}").verdict == "race"


def test_a_poll_whose_other_answer_was_not_tried_is_incomplete(monkeypatch):
    report = checked(POLL + COUNT)
    assert (report.verdict, Path("runs").read_text()) == ("incomplete", "x")
    assert "limits.repeat" in repr(report)
    monkeypatch.setattr(limits, "repeat", True)
    assert checked(POLL + COUNT).verdict == "safe"


@pytest.mark.parametrize("repeat", [False, True])
def test_a_cache_cannot_hide_a_polls_other_answer(repeat, monkeypatch):
    monkeypatch.setattr(limits, "repeat", repeat)
    source = "if not os.path.exists('cache.npy'):\n"
    source += "    ready = event.done\n    np.save('cache', out if ready else -out)\n"
    assert checked(source).verdict == "incomplete"


def test_a_repeat_is_stopped_before_its_first_effect():
    report = checked(f"if not event.done:\n    {COUNT}event.synchronize()\n")
    assert report.verdict == "incomplete" and not Path("runs").exists()


@pytest.mark.parametrize(
    ("loop", "verdict"),
    [
        ("for _ in range(5000):\n    if event.done: break", "race"),
        ("n = 0\nwhile not event.done and n < 1000:\n    n += 1", "race"),
        (
            "end = time.time() + 600\nwhile time.time() < end and not event.done: time.sleep(1)",
            "race",
        ),
        ("for pause in [0.01] * 20:\n    if event.done: break", "race"),
        ("left = [event]\nwhile left:\n    left = [e for e in left if not e.done]", "safe"),
        ("for _ in range(99):\n    if event.done: break\nelse:\n    raise TimeoutError", "safe"),
    ],
)
def test_a_poll_says_not_yet_for_as_long_as_the_code_has_a_way_on(loop, verdict):
    assert checked(f"{loop}\n{RACE}").verdict == verdict


@pytest.mark.parametrize(
    "save",
    [
        "np.save('weights.npy', weights.get())",
        "cp.save('weights.npy', weights)",
        "with open('weights.npy', 'wb') as file: np.save(file, weights.get())",
        "got = weights.get(); os.remove('weights.npy'); np.save('weights.npy', got)",
        "Path('new.txt').write_text(str(float(weights.sum())))",
        "np.load('weights.npy', mmap_mode='r+')[:] = weights.get()",
        "weights.get(out=np.load('weights.npy', mmap_mode='r+'))",
        "import atexit; atexit.register(np.save, 'weights.npy', weights.get())",
        "try: np.save('weights.npy', weights.get())\nfinally: os.remove('weights.npy')",
    ],
)
def test_the_values_of_a_kernel_that_was_not_run_stay_inside(save):
    np.save("weights.npy", np.full(8, 7.0))
    before = files()
    report = checked(f"{KERNEL}{save}\n")
    assert files() == before | {"job.py": Path("job.py").read_bytes()}
    assert report.verdict == "incomplete" and "must not leave the process" in repr(report)


@pytest.mark.parametrize(
    ("use", "is_saved"),
    [("print(f'{ms:.1f}')\nnp.save('x', 1)", True), ("np.save('x', ms)", False)],
)
def test_a_time_may_be_printed_but_not_saved(use, is_saved):
    timing = "event.synchronize()\nms = cp.cuda.get_elapsed_time(event, event)\n"
    report = checked(f"{timing}{use}\n")
    assert (Path("x.npy").exists(), report.verdict == "safe") == (is_saved, is_saved)


TIME = "event.synchronize()\nvalue = cp.cuda.get_elapsed_time(event, event)\n"
NAME = "event.synchronize()\nvalue = cp.cuda.runtime.getDeviceProperties(0)['name']\n"


@pytest.mark.parametrize("made_up", [TIME, NAME, f"{KERNEL}value = weights.get()\n"])
@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("file = open('out/old', 'w')", "file.write(str(value))"),
        ("import shutil; shutil.rmtree('out'); os.mkdir('out')", "np.save('out/new', value)"),
        ("os.remove('out/old')", "np.save('out/new', value)"),
        ("import atexit; atexit.register(lambda: open('out/old', 'w').write(str(value)))", ""),
    ],
)
def test_a_run_that_is_stopped_leaves_the_old_results(first, made_up, last):
    Path("out").mkdir()
    Path("out/old").write_text("real")
    assert checked(f"{first}\n{made_up}{last}\n").verdict == "incomplete"
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"old": "real"}


def test_a_repeat_leaves_the_environment_and_copies_a_generator(monkeypatch):
    monkeypatch.setenv("RUNS", "")
    worker, draw = run_cell(WORKER)["worker"], np.random.default_rng(0)
    assert "Checked" in repr(lablib.check(lablib.trace(worker, lambda: draw.random())))
    assert "Checked" in repr(checked(f"os.environ['RUNS'] += 'x'\n{RACE}"))
    assert os.environ["RUNS"] == "x"


WORKER = """
def worker(take):
    import cupy as cp, cupyx
    job = take()
    out = cupyx.empty_pinned(8, "int64")
    cp.arange(8).get(out=out, blocking=False)
    return job, out.sum()
"""


def test_a_function_takes_one_job_and_changes_a_large_array_once():
    worker, jobs, counts = run_cell(WORKER)["worker"], queue.Queue(), np.zeros(1 << 20)
    jobs.put(1), jobs.put(2)
    assert "Not tried, because the code uses a" in repr(
        lablib.check(lablib.trace(worker, jobs.get))
    )
    assert jobs.qsize() == 1
    assert "Checked" in repr(lablib.check(lablib.trace(worker, lambda: np.add(counts, 1, counts))))
    assert counts[0] == 1


def test_a_program_is_built_once_and_still_gets_lines_to_paste():
    text = "def main(cuda):\n    h, s = cuda.host_alloc(8), cuda.stream()\n"
    text += f"    cuda.launch(writes=[h], stream=s)\n    cuda.host_read(h)\n    {COUNT}"
    report = lablib.check(lablib.program(run_cell(text)["main"])())
    assert "Not tried" in repr(report) and Path("runs").read_text() == "x"
    mended = run_cell(report.findings[0].fix.apply(text))["main"]
    assert lablib.check(lablib.program(mended)()).verdict == "safe"


def command(*arguments):
    return [sys.executable, "-m", "lablib", "check", *arguments]


def test_repeat_allows_more_runs():
    Path("job.py").write_text(START + RACE + COUNT)
    subprocess.run(command("--repeat", "--json", "report.json", "job.py"), check=False)
    assert json.loads(Path("report.json").read_text())["findings"][0]["fix"]["checked"]
    assert json.loads(Path("report.json").read_text())["findings"][0]["example"]["expected"]
    assert Path("runs").read_text() == "xxx", "the trace, the fix and the example"


def test_what_a_script_leaves_for_its_exit_happens_once():
    end = "import atexit\nrows = 'x'.split()\n"
    end += "atexit.register(lambda: open('runs', 'a').write(rows[0]))\n"
    Path("job.py").write_text(START + RACE + end)
    subprocess.run(command("job.py"), check=False)
    assert Path("runs").read_text() == "x"


def has_ended(process):
    for _ in range(100):
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.05)
    process.kill()
    return False


def test_the_script_ends_when_the_command_is_killed():
    Path("job.py").write_text("import os\nprint(os.getpid(), flush=True)\nsum(range(10**12))\n")
    with subprocess.Popen(command("job.py"), stdout=subprocess.PIPE) as parent:
        script = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert has_ended(script)


def test_the_watch_for_other_systems_ends_its_process_too():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        code = f"from {check_command.__name__} import _watch; _watch({parent.pid})"
        with subprocess.Popen([sys.executable, "-c", code]) as watcher:
            time.sleep(1)
            assert watcher.poll() is None
            parent.kill()
            assert has_ended(psutil.Process(watcher.pid))


@pytest.mark.parametrize(
    ("module", "owner", "step"),
    [
        (session, session.Session, "install"),
        (imports, imports.Imports, "_restore"),
        (imports, imports.Imports, "libraries_that_use_cuda"),
    ],
)
def test_an_interrupt_waits_until_the_imports_are_whole(module, owner, step, monkeypatch):
    worker, plain = run_cell(WORKER)["worker"], getattr(owner, step)
    lablib.trace(worker, int)
    interrupt = run_cell("def interrupt(*args):\n    kill(); return plain(*args)\n")["interrupt"]
    scope = vars(module) | {"kill": partial(signal.raise_signal, signal.SIGINT), "plain": plain}
    monkeypatch.setattr(owner, step, type(interrupt)(interrupt.__code__, scope))
    before = dict(sys.modules)
    with pytest.raises(KeyboardInterrupt):
        lablib.trace(worker, int)
    assert sys.modules == before
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
