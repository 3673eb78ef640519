"""`cupyx`'s libraries, and runs that go on past a function with no stand-in."""

import sys
from pathlib import Path

import numpy as np
import pytest

import lablib
from streamsan.trace.run import trace_script

SET_UP, *CASES = (Path(__file__).parent / "cupyx_cases.txt").read_text().split("\n\n")


def traced(folder, code):
    path = folder / "case.py"
    path.write_text(f"{SET_UP}\n{code}\n")
    program, error, _ = trace_script(path, [])
    assert error is None
    return program


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_verdict_and_lines(tmp_path, case):
    title, _, code = case.partition("\n")
    program = traced(tmp_path, code)
    report = lablib.check(program)
    lines = list(enumerate(f"{SET_UP}\n{code}".splitlines(), 1))
    found = {line for finding in report.findings for line in finding.lines}
    assert report.verdict == title.partition(":")[0], report
    assert found == {number for number, line in lines if "  # !" in line}, report
    gaps = {gap.site.line for gap in program.gaps}
    assert gaps == {number for number, line in lines if line.endswith("# ?")}, program.gaps


@pytest.mark.parametrize(
    "expression",
    [
        "ndimage.gaussian_filter(a, 1, output='f')",
        "ndimage.label(a % 3 > 1)[0] * ndimage.label(a > 99)[1] + ndimage.mean(a)",
        "fft.irfft2(fft.rfft2(a), s=a.shape) + fft.dct(a, norm='ortho')",
        "fft.fft(a + 0j, overwrite_x=True)",
        "linalg.lu_solve(linalg.lu_factor(a + xp.eye(4)), a[0])",
        "special.erf(a / 9, xp.empty((4, 4))) + special.logsumexp(a)",
    ],
)
def test_values_are_those_of_scipy(expression):
    def compute(arrays, scipy):
        xp = __import__(arrays)
        parts = "ndimage", "fft", "linalg", "special"
        scope = vars(__import__(scipy, fromlist=parts))
        return eval(expression, scope | {"xp": xp, "a": xp.arange(16.0).reshape(4, 4)})

    program = lablib.trace(compute, "cupy", "cupyx.scipy")
    np.testing.assert_allclose(program.value, compute("numpy", "scipy"))


def test_without_scipy_the_gap_names_the_remedy_and_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.ndimage", None)
    program = traced(tmp_path, "ndimage.sobel(d)\nd.get(out=p, blocking=False)\np[0]")
    assert "pip install scipy" in program.gaps[0].reason
    assert lablib.check(program).verdict == "race"


@pytest.mark.parametrize(
    "code",
    [
        "text = str(cp.roots(d))",
        "text = '%f' % cp.roots(d).sum()",
        "cp.roots(d); text = str(d.get())",
        "cupyx.lapack.gesv(d, h); text = str(h)",
        "with cupyx.errstate(linalg='raise'): text = str(d.get())",
        "text = str(cupyx.profiler.benchmark(cp.sum, (d,)).gpu_times)",
    ],
)
def test_what_a_skipped_call_would_have_changed_is_not_saved(tmp_path, code):
    file = tmp_path / "saved"
    assert traced(tmp_path, f"{code}\nopen({str(file)!r}, 'w').write(text)").gaps
    assert not file.exists()
