"""`lablib.trace` finds the user's code wherever it is, and leaves the process as it was."""

import builtins
import functools
import importlib
import importlib.machinery
import signal
import sys
import textwrap
import time
from types import ModuleType

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import lablib
from streamsan.trace.limits import limits


def download(wait):
    import cupy as cp
    import cupyx

    out = cupyx.empty_pinned(4, "int32")
    cp.arange(4, dtype="int32").get(out=out, blocking=wait)
    return out


def verdict(function, *args, **kwargs):
    return lablib.check(lablib.trace(function, *args, **kwargs)).verdict


class Reader:
    def __init__(self, wait):
        self.out = download(wait)

    @property
    def first(self):
        return self.out[0]

    def __iter__(self):
        yield self.out[1]

    def read(self, wait):
        return download(wait)[0]


@functools.lru_cache(maxsize=0)
def cached(wait):
    return download(wait)[0]


@lablib.experiment
def experiment(wait):
    return int(download(wait)[0])


STEPS = {"read": lambda out: out[0], "keep": lambda out: out}
EARLY_READS = [
    lambda wait: download(wait)[0],
    lambda wait: Reader(wait).first,
    lambda wait: list(Reader(wait)),
    lambda wait: list(map(STEPS["read"], [download(wait)])),
    Reader.__new__(Reader).read,
    functools.partial(cached),
    experiment,
]


@pytest.mark.parametrize("function", EARLY_READS)
def test_an_early_read_is_seen_in_every_kind_of_function(function):
    assert (verdict(function, False), verdict(function, wait=True)) == ("race", "safe")


def test_an_operand_is_read_after_the_other_one_has_waited():
    def compare():
        import cupy as cp

        return download(False) == cp.arange(4).get()

    assert verdict(compare) == "safe"


def test_the_value_has_numpy_arrays():
    def compute(n):
        import cupy as cp

        return {"squares": [cp.arange(n) ** 2], "n": n}

    value = lablib.trace(compute, 3).value
    assert type(value["squares"][0]) is np.ndarray
    assert (value["squares"][0].tolist(), value["n"]) == ([0, 1, 4], 3)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module of the user's own, and imports it if asked to."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source, load=False):
        (tmp_path / "own_module.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module("own_module") if load else None

    yield write
    sys.modules.pop("own_module", None)


@pytest.fixture
def real(monkeypatch):
    """A CuPy that was imported before the trace, and must not be used."""
    cupy = ModuleType("cupy")
    exec("class ndarray: pass\ndef arange(n): raise SystemError", vars(cupy))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    lazy = type("Lazy", (ModuleType,), {"__getattribute__": lambda *_: pytest.fail("It loaded.")})
    cupy.testing = lazy("cupy.testing")
    monkeypatch.setitem(sys.modules, "cupy.testing", cupy.testing)
    return cupy


def state():
    loader = importlib.machinery.SourceFileLoader
    modules = {
        n: id(m) for n, m in sys.modules.items() if n.startswith(("cu", "own_", "lablib.gpu"))
    }
    shared = [sys.meta_path, sys.path, vars(builtins), vars(loader), vars(lablib)]
    return modules, list(map(list, shared)), download.__code__, signal.getsignal(signal.SIGINT)


@pytest.mark.parametrize("ending", [None, ValueError, KeyboardInterrupt, SystemExit])
def test_the_process_is_left_as_it_was(ending, module, real):
    module("import cupy as cp\ndef first(x): return x[0]")

    def work():
        import own_module

        own_module.first(download(False))
        if ending:
            raise ending

    lablib.trace(download, True)
    before = state()
    if ending:
        with pytest.raises(ending):
            lablib.trace(work)
    else:
        assert verdict(work) == "race"
    assert state() == before


def test_globals_of_the_real_library_are_replaced_for_the_run(module, real):
    source = """
        import cupy as cp
        from cupy import arange
        def total(given, default=cp):
            return int((cp.arange(3) + arange(3) + given.arange(3) + default.arange(3)).sum())
    """
    own = module(source, load=True)
    assert lablib.trace(own.total, real).value == 12
    assert (own.cp, own.arange, own.total.__defaults__) == (real, real.arange, (real,))


def test_a_real_array_from_outside_is_refused(real):
    array = real.ndarray()
    for function, args in [(lambda: array, ()), (lambda x: x, (array,)), (len, ([array],))]:
        with pytest.raises(lablib.LabError, match=r"a real cupy\.ndarray"):
            lablib.trace(function, *args)


def test_the_cells_of_a_notebook_are_followed():
    shell = InteractiveShell()
    shell.user_ns |= {"download": download, "lablib": lablib}
    shell.run_cell("%config Completer.greedy = False\ndef first(x):\n    return x[0]", True)
    shell.run_cell("import numpy as np\ndef work():\n    np.sum(1)\n    first(download(0))", True)
    report = shell.run_cell("lablib.check(lablib.trace(work))", True).result
    assert report.verdict == "race" and report.findings[0].lines[1] == 3


def test_code_without_its_source_is_incomplete(module, tmp_path):
    typed = {"download": download}
    exec("def work(): return download(False)[0]", typed)
    own = module("def first(x): return x[0]", load=True)
    module("def first(x): return x[:0]")
    for function in (typed["work"], lambda: own.first(download(False))):
        assert "no source" in lablib.trace(function).gaps[0].reason


def test_both_answers_of_a_poll_are_tried_and_only_one_prints(capsys):
    def poll(loop, notes):
        import cupy as cp

        out = download(False)
        event = cp.cuda.get_current_stream().record()
        while not event.done and loop:
            pass
        print("read")
        notes.append(out[3])
        return len(notes)

    notes = []
    program = lablib.trace(poll, False, notes)
    assert (lablib.check(program).verdict, program.value, notes) == ("race", 1, [3])
    assert capsys.readouterr().out == "read\n"
    assert verdict(poll, True, []) == "safe"


def test_an_exception_has_the_users_lines_only():
    with pytest.raises(IndexError) as raised:
        lablib.trace(lambda: download(True)[9])
    assert [entry.name for entry in raised.traceback][1:] == ["trace", "<lambda>"]


def stubborn():
    while True:
        try:  # noqa: SIM105
            [download(True) for _ in iter(int, 1)]
        except BaseException:
            pass


@pytest.mark.parametrize("function", [stubborn, lambda: time.sleep(3)])
def test_code_that_does_not_end_meets_the_limit(function, monkeypatch):
    monkeypatch.setattr(limits, "seconds", 0.1)
    if function is not stubborn and sys.platform == "win32":
        pytest.skip("Windows cannot interrupt a sleep.")
    (gap,) = lablib.trace(function).gaps
    assert "limit of 0.1 s" in gap.reason and gap.site.file == __file__


def test_a_huge_allocation_meets_the_limit():
    def allocate(library):
        return importlib.import_module(library).empty(5 * lablib.GiB, "uint8")

    for library in ["cupy", "numpy"] if sys.platform == "linux" else ["cupy"]:
        (gap,) = lablib.trace(allocate, library).gaps
        assert "limit of 4 GiB" in gap.reason


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("x = 1", "no CUDA call"),
        ("import cupy, subprocess; cupy.ones(1); subprocess.getoutput('exit')", "another process"),
    ],
)
def test_work_that_is_not_cupys_is_never_safe(source, reason, module):
    module(source)
    (gap,) = lablib.trace(lambda: __import__("own_module")).gaps
    assert reason in gap.reason
