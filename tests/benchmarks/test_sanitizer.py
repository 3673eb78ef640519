import subprocess

import pytest

import lablib
from lablib.errors import BadValue
from streamsan.program.calls import Action
from tools.bench import sanitizer, torch_timing


def test_a_crash_counts_neither_as_a_finding_nor_as_a_pass(monkeypatch, tmp_path):
    race, crash = (1, "CSAN detected a possible data race"), (1, "ZeroDivisionError")
    ends = {
        "torch_a_bad": {"lablib": (1, ""), "sanitizer": crash},
        "torch_b_bad": {"lablib": (2, ""), "sanitizer": race},
        "torch_c_good": {"lablib": (0, ""), "sanitizer": race},
        "torch_d_good": {"lablib": (0, ""), "sanitizer": (0, "")},
    }

    def python(tool, *arguments):
        status, errors = ends[arguments[-1].stem][tool]
        return subprocess.CompletedProcess(arguments, status, "", errors)

    monkeypatch.setattr(sanitizer, "_python", python)
    for name in [*ends, "cupy_e_bad"]:
        (tmp_path / f"{name}.py").touch()
    answers = list(map(sanitizer.answer, sanitizer.find_scripts(tmp_path)))
    assert [list(sanitizer.totals(answers, tool).values()) for tool in sanitizer.TOOLS] == [
        ["lablib", "1 of 2", "0 of 2", 1],
        ["sanitizer", "1 of 2", "1 of 2", 1],
    ]


def test_only_the_sanitizers_process_has_its_variable(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_SANITIZER", "0")
    code = "import os; print(os.getenv('TORCH_CUDA_SANITIZER'))"
    seen = [sanitizer._python(tool, "-c", code).stdout.strip() for tool in sanitizer.TOOLS]
    assert seen == ["None", "1"]


def test_a_folder_without_scripts_is_refused(tmp_path):
    with pytest.raises(BadValue, match="--scripts"):
        next(sanitizer.beside_sanitizer(tmp_path))


def test_the_timed_programs_are_safe_and_as_long_as_they_claim():
    pytest.importorskip("torch")
    programs = [lablib.trace(torch_timing.arithmetic, count) for count in (10, 30)]
    short, long = (sum(call.row.action is Action.KERNEL for call in p.calls) for p in programs)
    assert long - short == 20
    programs.append(lablib.trace(torch_timing.transformer, 2))
    assert {lablib.check(program).verdict for program in programs} == {"safe"}
