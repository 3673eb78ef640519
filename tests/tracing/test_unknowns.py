"""A kernel's unknown values leave a gap only where they can change what the run does."""

import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import pytest

import lablib
from streamsan.trace.run import trace_function, trace_script

START = """import json, logging, math, sys
import cupy as cp, cupyx, numpy as np
p = cupyx.zeros_pinned(8, "f")
x = cp.ElementwiseKernel("T x", "T y", "y = 2 * x")(cp.ones(8, "f"))
h, v, n = x.get(), float(x.mean()), int(x[0])
"""
RACE = "cp.ones(8, 'f').get(out=p, blocking=False)\np[0]\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def traced(source):
    Path("job.py").write_text(source)
    return trace_script(Path("job.py"), []).program


HARMLESS = """
print(x, h, v, [v], {'v': v}, *h, x.sum().item(), x.tolist(), cp.asnumpy(x)[2:4], file=sys.stderr)
print(f'{v:.2f} {h!r} {n:{4}d} {x[0]}', '%f %d' % (x[0], n), '{:.1f}'.format(v), 'a' + str(v))
text = ', '.join(f'{item}'.strip() for item in h); logging.info(text); sys.stdout.write(text)
print(1 / v, math.log(v), round(v, 2), max(v, 1), sorted([v, 2.0]), -h, json.dumps({'v': v}))
print(np.abs(h - np.ones(8)).max(), np.linalg.norm(h) / 2, np.mean([v, v]), h.astype(int), sum(h))
def mean(a): return {'mean': a.get().mean()}|rows = [mean(x) for _ in h]|print(rows[0]['mean'])
class Row:|    def __repr__(self): return f'{self.v}'|row = Row(); row.v = v; row.v += 1; print(row)
total = 0|for item, other in zip(h, range(8)): total += item * other|total += h; print(total)
out = np.zeros(16); out[:8] = h; out[8] = v; out += 1; out *= v; print(out)
x.get(out=p); print(p[0], p.sum(), p * 2)
print(x / v, v * x, cp.asarray(h), cp.array([v])); cp.RawKernel('', 'k')((1,), (1,), (x, v, n))
for i in range(len(h * 2) + h.shape[0]): cp.ones(h.size)
assert isinstance(v, float) and type(n) is int and h[0].dtype == 'f'
assert (x == 2).all(); assert v == 2 and not n < 1, v; assert 1.9 < x.mean() < 2.1; assert h[0]
assert np.allclose(h, 2); assert all(item == 2 for item in h); assert h.tolist() == [2] * 8
import pytest; assert v == pytest.approx(2); assert h == pytest.approx(2)
import unittest; unittest.TestCase().assertAlmostEqual(v, 2)
cp.testing.assert_allclose(x, 2); np.testing.assert_array_equal(h, 2); np.testing.assert_equal(v, 2)
def check(ok):|    if not ok: raise ValueError|check(v == 2)
if abs(v - 2) > 0.1 or n != 2:|    print('wrong', h.max())|    sys.exit(1)
if v == 2: print('right')|else: print(f'off by {v - 2}')
print('right' if (h == 2).all() else 'wrong')
try: assert v == 2|finally: print(v)
import zmq; print(v, not v)
import dataclasses; print(dataclasses.make_dataclass('Row', ['v', 'h'])(v, h))
if np.allclose(h, 2): print('right')|else: print('off by', np.abs(h - 2).max())
"""
DECIDING = """
if v > 1: cp.ones(1)
if x[0] > 1: cp.ones(1)
if (h * 2).any(): cp.ones(1)
if v: print(x)
if x.get(out=p, blocking=False).size + v: print(p)
while v > 1: v -= 1
for _ in range(n): pass
p[n]
p[:n]
p[h > 0]
p[h.argmax()] = 1
x[:n]
x[x > 0]
[1, 2][n]
{0: 1}.get(n)
[0] * n
np.zeros(n)
cp.zeros(n)
np.ones((2, 2)).sum(n)
np.nonzero(h)
np.where(h)
h.sort()
(bool(v) is True) and 1
v > 0 or cp.ones(1)
assert v > 0 or p[0] == 0
any(item > 0 for item in h)
max([(v, p), (1.0, h)])
min([1, 2], key=lambda i: i * v)
f'{v}' in 'abc'
f'{v}'.split()
'0.0'.startswith(f'{v}')
cp.ones(len(str(h)))
cp.ones(1 + int(float('%f' % v)))
cp.ones(1) if ('a' if v else 'b') == 'a' else 0
out = np.zeros(2); out[0] = v; out += 1; out[0] and 1
out = np.zeros(8); np.add(h, 1, out); out[0] and 1
h[:] += 1; h[0] and 1
h[:] = h[::-1]; h[0] and 1
(cp.ones(1) * v)[0] and 1
cp.asarray(h)[0] and 1
cp.full(1, v)
x.get(out=np.frombuffer(bytearray(32), 'f'))
np.putmask(h, [0] * 8, 1); h[0] and 1
np.add(1, 1, out=h, where=False); h[0] and 1
import zmq; v and 1
import io; print(v, file=io.StringIO())
import difflib; difflib.SequenceMatcher(None, h, h)
import pickle; pickle.dumps(v)
try: assert v == 2|except AssertionError: cp.ones(1)
try: cp.testing.assert_allclose(x, 2)|except Exception: cp.ones(1)
try: 1 / v|except ZeroDivisionError: cp.ones(1)
def check(): assert v == 2|import contextlib|with contextlib.suppress(AssertionError): check()
"""


@pytest.mark.parametrize("case", HARMLESS.strip().splitlines())
def test_values_that_are_only_shown_or_tested_leave_no_gap(case):
    program = traced(START + case.replace("|", "\n") + "\n" + RACE)
    assert not program.gaps and program.made_up.line == 4
    assert lablib.check(program).verdict == "race"


@pytest.mark.parametrize("case", DECIDING.strip().splitlines())
def test_the_line_that_decides_by_them_is_named_and_the_run_goes_on(case):
    program = traced(START + case.replace("|", "\n") + "\n" + RACE)
    assert {gap.site.line for gap in program.gaps} == {6}
    assert "kernel on line 4" in program.gaps[0].reason
    assert lablib.check(program).verdict == "race"


@pytest.mark.parametrize(
    "test",
    ["assert v == 2 and h.size == 7", "cp.testing.assert_allclose(p, 2)", "h + p[:3]"],
)
def test_a_failure_that_does_not_come_from_them_still_ends_the_run(test):
    assert "The code raised" in traced(f"{START}{test}\n").gaps[0].reason


@pytest.mark.parametrize(("first", "has_gap"), [("7", False), ("x.data.ptr", True)])
def test_a_structure_is_passed_by_value_but_its_pointers_are_not_followed(first, has_gap):
    source = f"cp.RawKernel('', 'k')((1,), (1,), (np.array([({first}, 8)], 'u8, i4'),))"
    assert bool(traced(START + source).gaps) == has_gap


def test_a_returned_number_is_plain_and_leaves_a_gap_only_if_it_is_read():
    def mean():
        import cupy as cp

        return float(cp.ElementwiseKernel("T x", "T y", "y = x")(cp.ones(2)).mean())

    program = trace_function(mean, (), {}).program
    assert type(program.value) is float and not program.gaps
    assert trace_function(mean, (), {}, read_result=True).program.gaps


def test_a_self_test_still_reads_its_memory():
    source = "x.get(out=p, blocking=False)\nnp.testing.assert_allclose(p, 2)\n"
    assert lablib.check(traced(START + source)).verdict == "race"


def test_they_may_be_plotted_but_the_plot_is_not_saved():
    source = f"from matplotlib.figure import Figure\n{START}axes = Figure().subplots()\n"
    source += "axes.plot(h); axes.set_title(f'{v}'); counts, *_ = axes.hist(h, 2)\n"
    assert not traced(source).gaps
    decides, saves = traced(f"{source}counts[0] and 1\naxes.figure.savefig('h.svg')\n").gaps
    assert "depends on values" in decides.reason and "must not leave" in saves.reason
    assert not Path("h.svg").exists()


@pytest.mark.parametrize("value", ["h", "v", "str(v)", "Row(h)", "1 if v else 2"])
def test_a_package_that_acts_unseen_never_gets_them(value, monkeypatch):
    store, written = ModuleType("store"), []
    exec("def write(value): written.append(value)", vars(store))
    store.written, store.__file__ = written, sysconfig.get_path("purelib") + "/store.py"
    store.write.__code__ = store.write.__code__.replace(co_filename=store.__file__)
    monkeypatch.setitem(sys.modules, "store", store)
    row = "class Row:\n    def __init__(self, h): self.h = h\n"
    program = traced(f"import store\n{START}{row}store.write(1)\nstore.write({value})\n")
    assert written == [1] and "because the code uses store" in program.gaps[-1].reason
    program = traced(f"import store\n{START}{row}store.write({value})\n")
    assert written == [1] and "because the code uses store" in program.gaps[-1].reason


PENDING = """import runpy, cupy as cp, cupyx
p = cupyx.zeros_pinned(8, "f")
cp.ones(8, "f").get(out=p, blocking=False)
"""


@pytest.mark.parametrize(
    "run",
    [
        "exec('rows = TEXT')",
        "(lambda p: eval(' TEXT'))(p)",
        "eval(compile('TEXT', 'settings', 'eval'), {'p': p, '__builtins__': {}})",
        "exec(b'def first(): return TEXT'); first()",
        "runpy.run_path('settings.py', {'p': p})",
    ],
)
@pytest.mark.parametrize(("text", "verdict"), [("p.size", "safe"), ("p[0]", "race")])
def test_text_that_is_run_is_followed_like_any_other_source(run, text, verdict):
    Path("settings.py").write_text(text)
    assert lablib.check(traced(PENDING + run.replace("TEXT", text))).verdict == verdict


TRITON = """import functools
def cdiv(a, b): return -(-a // b)
class jit:
    def __init__(self, function): functools.update_wrapper(self, function)
    def __getitem__(self, grid): return lambda *args: None
    def __call__(self, *args): pass
def grad(function): return functools.wraps(function)(lambda *args: None)
"""


@pytest.mark.parametrize(
    ("use", "is_safe"),
    [("triton.cdiv(8, 2)", True), ("kernel[1]()", False), ("kernel()", False), ("slope()", False)],
)
def test_another_gpu_library_leaves_a_gap_only_when_it_is_used(use, is_safe, monkeypatch):
    triton = ModuleType("triton")
    exec(compile(TRITON, sysconfig.get_path("purelib") + "/triton.py", "exec"), vars(triton))
    monkeypatch.setitem(sys.modules, "triton", triton)
    source = "import triton\n@triton.jit\ndef kernel(): pass\n@triton.grad\ndef slope(): pass\n"
    gaps = traced(f"{PENDING}{source}{use}\n").gaps
    assert [gap.reason[:11] for gap in gaps] == ([] if is_safe else ["What triton"])
