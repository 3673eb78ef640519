"""The stand-ins: verdicts for many styles of CuPy, their values, and what the log says."""

import os
from pathlib import Path

import numpy as np
import pytest

import lablib
from lablib.errors import LabError
from streamsan.trace import cupy as stand_ins
from streamsan.trace.log import Log
from tests.tracing.cases import program_of

SET_UP, *CASES = (Path(__file__).parent / "cupy_cases.txt").read_text().split("\n\n")


@pytest.fixture
def traced(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def trace(code, set_up=SET_UP):
        return program_of(tmp_path, f"{set_up}\n{code}")

    return trace


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_verdict_and_lines(traced, case):
    title, _, code = case.partition("\n")
    program = traced(code)
    report = lablib.check(program)
    lines = enumerate(f"{SET_UP}\n{code}".splitlines(), 1)
    named = {line for finding in report.findings for line in finding.lines}
    assert report.verdict == title.partition(":")[0], report
    assert (named or {gap.site.line for gap in program.gaps}) == {
        number for number, line in lines if line.endswith("# !")
    }, report


def test_the_log_says_what_was_called_and_by_which_names(traced):
    program = traced(
        "def fetch(array):\n    return array[:, 3].get(stream=s)\n"
        "fetch(m)\nready = s.record()\nready.synchronize()"
    )
    kernel, download, hidden, _, asked = program.calls[-5:]
    assert {call.api for call in (kernel, download, hidden)} == {"ndarray.get"}
    assert (hidden.hidden, asked.hidden) == (True, False)
    assert [site.text for site in kernel.site.callers] == ["fetch(m)"]
    assert kernel.reads[0].layout == (12, (128,), (512,), 4, np.dtype("f"))
    assert program.allocations[kernel.reads[0].allocation].name in ("d", "m")
    assert (program.streams[kernel.stream].name, program.events[asked.event]) == ("s", "ready")


def test_a_traced_program_is_not_run_or_exported(traced):
    program = traced("")
    for refuse in (program.to_cuda, lambda: lablib.run(program)):
        with pytest.raises(LabError, match="A traced program"):
            refuse()


@pytest.mark.parametrize("count", [12, 80])
def test_views_race_exactly_if_they_share_an_element(traced, count):
    """Many earlier views are searched in another way than a few."""
    rng, shape = np.random.default_rng(count), (6, 7, 40)

    def view():
        ends = rng.integers(0, shape), rng.integers(0, shape), rng.choice([-3, 2, 5, 11], 3)
        return tuple(
            slice(int(a), None, int(c)) if b % 2 else int(a) for a, b, c in np.transpose(ends)
        )

    verdicts = set()
    for _ in range(8):
        *earlier, last = (view() for _ in range(count))
        used = np.zeros(shape, bool)
        for index in earlier:
            used[index] = True
        code = f"x = cp.empty({shape})\nfor i in {earlier}: x[i] = 1\nwith s: x[{last}] + 1"
        verdicts.add(verdict := lablib.check(traced(code)).verdict)
        assert verdict == ("race" if used[last].any() else "safe")
    assert verdicts == {"race", "safe"}


@pytest.mark.parametrize(
    "expression",
    [
        "xp.linalg.solve(a @ a.T + xp.eye(4), a[0])",
        "xp.fft.irfft(xp.fft.rfft(a, axis=1) * 2)",
        "xp.einsum('ij,kj->ik', a, a).cumsum(1)[::-1].std(axis=0)",
        "xp.where(a > 5, a, -a).astype('i').clip(-3, 9).ravel()[[1, 7]]",
        "xp.stack(xp.unique(a // 3, return_counts=True))",
        "xp.add.reduce(xp.concatenate(xp.split(a, 2)[::-1])) % 7",
        "xp.linalg.eigh(a + a.T)[0] + xp.full_like(a, 2)[0] + xp.mgrid[0:4]",
        "xp.array([a[1], a[2]], dtype='f', ndmin=3) ** 2",
    ],
)
def test_values_are_those_of_numpy(expression):
    def compute(name):
        xp = __import__(name)
        return eval(expression, {"xp": xp, "a": xp.arange(16.0).reshape(4, 4)})

    np.testing.assert_allclose(lablib.trace(compute, "cupy").value, compute("numpy"), atol=1e-12)


def test_the_labs_helpers_take_no_memory_for_their_size():
    def upload(size):
        from lablib import gpu

        copy, verify = gpu.transfer("pinned", "upload", size)
        gpu.time_call(copy)
        verify()

    assert lablib.check(lablib.trace(upload, 16 * lablib.GiB)).verdict == "safe"


def test_an_array_of_an_earlier_trace_is_not_followed():
    kept = []
    lablib.trace(lambda: kept.append(__import__("cupy").ones(4)))
    (gap,) = lablib.trace(lambda: kept[0] + 1).gaps
    assert "earlier trace" in gap.reason


def test_the_names_are_those_of_the_installed_cupy():
    cupy = pytest.importorskip("cupy")
    real = {"cupy": cupy, **{f"cupy.{n}": getattr(cupy, n) for n in ("linalg", "fft", "random")}}
    ours = stand_ins.modules(Log("names", lambda file: False))
    for name, module in real.items():
        numpy = getattr(np, name[5:], np)
        names = {n for n in dir(module) + dir(numpy) if n[0] != "_"} - {"annotations", "Generator"}
        assert {n for n in names if hasattr(module, n) != hasattr(ours[name], n)} == set()
