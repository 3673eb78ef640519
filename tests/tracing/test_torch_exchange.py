"""DLPack and `__cuda_array_interface__` between CuPy and PyTorch."""

import os

import pytest

from tests.tracing import cases

torch = pytest.importorskip("torch")
SET_UP, CASES = cases.table("exchange_cases.txt")


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("title", CASES)
def test_verdict_and_lines(tmp_path, monkeypatch, title):
    if "bare pointer" in title and not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this PyTorch frees the bytes under the array")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    cases.assert_verdict_and_lines(tmp_path, title, f"{SET_UP}\n{CASES[title]}")


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("race: PyTorch's capsule carries no stream", "Stream.from_external(side).record())"),
        ("race: nor does CuPy's", "wait_stream(torch.cuda.get_stream_from_external(own.ptr))"),
    ],
)
def test_a_fix_joins_the_streams_of_the_two_libraries(tmp_path, title, expected):
    (finding,) = cases.report_of(tmp_path, f"{SET_UP}\n{CASES[title]}").findings
    assert expected in str(finding.fix) and finding.fix.checked


def test_a_hidden_wait_names_the_library_that_makes_it(tmp_path):
    report = cases.report_of(tmp_path, f"{SET_UP}\nfloat(a.sum())\nt.sum().item()")
    in_cupy, in_torch = report.hidden_waits.values()
    assert "CuPy downloads" in in_cupy and "PyTorch downloads" in in_torch
