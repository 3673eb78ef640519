"""`lablib record` and `lablib doctor`, on a small lab and a pretend GPU."""

import dataclasses
from pathlib import Path

import pytest

from lablib import MiB, cli
from lablib.classroom import Course, recorder
from lablib.classroom.kernel import kernel_for
from lablib.classroom.neighbours import usual_values
from lablib.errors import Unavailable
from lablib.recordings import measuring, store
from lablib.recordings.format import load, save
from tests import doubles
from tests.courses import code, prose, write_lab
from tests.shell import shell_for

CODE = """
import lablib
from lablib.classroom import explore

@lablib.experiment
def square(n):
    return 1 // (n - 13) * 0 + n * n

@lablib.experiment(needs=["vmm"])
def special():
    return "vmm"

special()
"""


def main(arguments):
    return cli.main(arguments, Course("labs"))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Five results: three from a control, one from an edit, and one that needs a feature."""
    cells = [
        prose("# 00 Small"),
        code(CODE),
        code("explore(square, n=[1, 2, 3])"),
        prose("Now change `3]` to `4]`."),
    ]
    small = write_lab(tmp_path / "labs", *cells, name="00_small.ipynb", lablib={"needs": ["vmm"]})
    measure = measuring.measure
    monkeypatch.setattr(
        measuring,
        "measure",
        lambda asked: measure(dataclasses.replace(asked, job=asked.job._replace(on_gpu=False))),
    )
    monkeypatch.setattr(recorder, "kernel_for", shell_for)
    monkeypatch.chdir(tmp_path)
    doubles.ship(monkeypatch, tmp_path)
    doubles.pretend_gpu(monkeypatch, tmp_path, mode="auto")
    return small.path


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(measuring, "_probe", lambda: Unavailable("No driver.", "Install one."))


def values(path):
    return {entry.value for entry in load(path).results.values()}


def test_it_records_controls_and_edits_into_a_file_named_after_the_gpu(
    lab, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(recorder, "kernel_for", kernel_for)
    assert main(["record"]) == 0
    assert values(tmp_path / "live-double.json") == {1, 4, 9, 16, "vmm"}
    assert f"LABLIB_RECORDING={tmp_path / 'live-double.json'}" in capsys.readouterr().out


def test_an_interrupt_keeps_what_was_measured_and_missing_finishes(lab, tmp_path, monkeypatch):
    measure, measured = measuring.measure, []

    def interrupted_once(request):
        measured.append(request.key)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return measure(request)

    monkeypatch.setattr(measuring, "measure", interrupted_once)
    assert main(["record", "--out", "mine.json"]) == 130
    assert values(tmp_path / "mine.json") == {"vmm", 1}
    assert main(["record", "--missing", "--out", "mine.json"]) == 0
    assert len(measured) == 6
    assert len(values(tmp_path / "mine.json")) == 5


def test_missing_measures_stale_results_again(lab, tmp_path, capsys):
    main(["record", "--out", "mine.json"])
    mine = load(tmp_path / "mine.json")
    by_value = {entry.value: entry for entry in mine.results.values()}
    by_value[4].fingerprint, by_value[9].fingerprint = "other code", None
    save(mine, tmp_path / "mine.json")
    capsys.readouterr()
    main(["record", "--missing", "--out", "mine.json"])
    measured = capsys.readouterr().out.splitlines()[:-1]
    assert measured == ["[1/2] 00 square(n=2)", "[2/2] 00 square(n=3)"]


def test_a_failure_loses_nothing_and_only_prune_drops_results(lab, tmp_path, capsys):
    main(["record", "--out", "mine.json"])
    lab.write_text(lab.read_text().replace("[1, 2, 3]", "[13, 5, 3]"))
    assert main(["record", "--out", "mine.json"]) == 1
    assert "FAILED. ZeroDivisionError" in capsys.readouterr().out
    assert values(tmp_path / "mine.json") == {1, 4, 9, 16, 25, "vmm"}
    main(["record", "--missing", "--prune", "--out", "mine.json"])
    assert values(tmp_path / "mine.json") == {9, 16, 25, "vmm"}


def test_prune_needs_no_gpu_and_leaves_the_rest_as_it_was(lab, request, capsys):
    main(["record", "--out", "mine.json"])
    expected = load(Path("mine.json"))
    expected.results = {key: e for key, e in expected.results.items() if e.value != 4}
    lab.write_text(lab.read_text().replace("[1, 2, 3]", "[1, 3]"))
    request.getfixturevalue("no_gpu")
    assert main(["record", "--prune", "--out", "mine.json"]) == 0
    assert "Dropped square(n=2)\nmine.json held 1 result(s)" in capsys.readouterr().out
    assert load(Path("mine.json")) == expected


@pytest.mark.parametrize(
    ("options", "said"), [([], "Name one with --out"), (["--out", "a.json"], "cannot be read")]
)
def test_with_no_gpu_prune_needs_a_recording_that_exists(lab, no_gpu, capsys, options, said):
    assert main(["record", "--prune", *options]) == 1
    assert said in capsys.readouterr().err
    assert not Path("a.json").exists()


def test_nothing_is_pruned_while_a_lab_lacks_pytorch(lab, monkeypatch, capsys):
    main(["record", "--out", "mine.json"])
    write_lab(lab.parent, code("pass"), name=lab.name, lablib={"needs": ["torch"]})
    monkeypatch.setattr(recorder, "has_torch", lambda: False)
    assert main(["record", "--prune", "--out", "mine.json"]) == 1
    assert "Install PyTorch" in capsys.readouterr().err
    assert values(Path("mine.json")) == {1, 4, 9, 16, "vmm"}


@pytest.mark.parametrize("number", ["01", "1"])
def test_one_lab_is_measured_again_and_the_others_are_kept(lab, tmp_path, capsys, number):
    lab.with_name("01_other.ipynb").write_text(lab.read_text().replace("[1, 2, 3]", "[7, 3]"))
    main(["record", "--out", "mine.json"])
    capsys.readouterr()
    assert main(["record", "--lab", number, "--out", "mine.json"]) == 0
    out = capsys.readouterr().out
    assert "square(n=7)" in out
    assert "square(n=2)" not in out
    assert values(tmp_path / "mine.json") == {1, 4, 9, 16, 49, "vmm"}


@pytest.mark.parametrize("number", ["42", "small", ""])
def test_an_unknown_lab_is_named_before_anything_is_written(lab, tmp_path, capsys, number):
    assert main(["record", "--lab", number, "--out", "mine.json"]) == 1
    assert f"There is no lab {number!r}.\nChoose from 00." in capsys.readouterr().err
    assert not (tmp_path / "mine.json").exists()


def test_prune_cannot_be_narrowed_to_one_lab(lab, capsys):
    with pytest.raises(SystemExit):
        main(["record", "--lab", "00", "--prune"])
    assert "not allowed with" in capsys.readouterr().err


@pytest.mark.usefixtures("quick_doctor")
def test_what_the_machine_lacks_is_skipped(lab, tmp_path, monkeypatch, capsys):
    doubles.pretend_gpu(monkeypatch, tmp_path, mode="auto", features=["linux"])
    assert main(["record", "--out", "mine.json"]) == 0
    assert "special(): skipped" in capsys.readouterr().out
    assert main(["doctor"]) == 0
    assert "live, but recorded where it needs virtual memory" in capsys.readouterr().out


@pytest.mark.parametrize("damage", [False, True])
def test_another_machines_file_or_a_damaged_one_is_left_alone(lab, tmp_path, capsys, damage):
    path = tmp_path / "other.json"
    save(doubles.recording(gpu="Another"), path)
    path.write_bytes(before := path.read_bytes()[: 50 if damage else None])
    assert main(["record", "--out", str(path)]) == 1
    assert "other.json" in capsys.readouterr().err
    assert path.read_bytes() == before


@pytest.mark.parametrize("runner", [shell_for, pytest.param(kernel_for, marks=pytest.mark.slow)])
def test_a_courses_recording_is_made_in_its_folder_and_found_in_a_copy(
    lab, runner, tmp_path, monkeypatch
):
    """The second request is known only from the first one's result."""
    monkeypatch.setattr(recorder, "kernel_for", runner)
    experiment = """
        import lablib

        @lablib.experiment
        def scaled(text):
            import helpers
            return text * helpers.factor()
    """
    cells = map(code, [experiment, "first = scaled('a').value", "scaled(first)"])
    own = write_lab(tmp_path / "my course", *cells)
    (own.folder / "helpers.py").write_text("def factor(): return int(open('factor.txt').read())")
    (own.folder / "factor.txt").write_text("2")
    assert cli.main(["record", "--course", "my course"]) == 0
    monkeypatch.setattr(measuring, "_probe", lambda: Unavailable("No driver.", "Install one."))
    assert cli.main(["record", "--prune", "--course", "my course"]) == 0
    assert cli.main(["start", "--no-server", "--course", "my course"]) == 0
    monkeypatch.chdir("my course-labs")
    assert sorted(entry.value for entry in store.chosen().results.values()) == ["aa", "aaaa"]


def test_without_a_gpu_missing_lists_what_is_absent(lab, no_gpu, capsys):
    assert main(["record", "--missing"]) == 0
    out = capsys.readouterr().out
    assert "00 square(n=4)" in out
    assert "lacks 5 of the 5" in out


@pytest.mark.parametrize("command", ["record", "bench", "verify"])
def test_commands_that_need_a_gpu_say_so(lab, no_gpu, capsys, command):
    assert main([command]) == 1
    error = capsys.readouterr().err
    assert "No driver." in error
    assert "Install one." in error


@pytest.mark.usefixtures("quick_doctor")
def test_doctor_gives_the_remedy_and_fails_only_on_real_trouble(lab, no_gpu, monkeypatch, capsys):
    assert main(["doctor"]) == 0
    out = capsys.readouterr().out
    assert "Install one." in out
    assert "00 Small  recorded" in out
    monkeypatch.setenv("LABLIB_RECORDING", "absent.json")
    assert main(["doctor"]) == 1
    assert "absent.json" in capsys.readouterr().out


def test_only_the_default_recording_takes_neighbours_and_one_that_fails_is_skipped(lab, capsys):
    cell = code(CODE.replace("special()\n", "square(26)\n"), "experiment")
    write_lab(lab.parent, cell, name=lab.name)
    assert main(["record", "--out", "mine.json"]) == 0
    assert values(Path("mine.json")) == {26 * 26}
    store.DEFAULT.unlink()
    assert main(["record", "--prune", "--out", str(store.DEFAULT)]) == 0
    assert values(store.DEFAULT) == {1, 4, 26 * 26, 52 * 52}
    assert "square(n=13): skipped" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "value", "usual"),
    [
        ("size", 128 * MiB, {32 * MiB, 64 * MiB, 256 * MiB}),
        ("piece", 32 * MiB, {16 * MiB, 64 * MiB}),
        ("trials", 1000, {100}),
        ("launches", 8, {1, 2, 4, 16}),
        ("delay_ms", 20, set()),
    ],
)
def test_the_usual_neighbours(name, value, usual):
    assert usual_values(name, value) == usual
