"""What an edited experiment gives with no GPU and no recording of it."""

from pathlib import Path

import pytest

from lablib import MiB
from lablib.classroom.course import SHIPPED
from lablib.classroom.originals import as_written
from lablib.course.stale import experiments, figures, lesson
from lablib.recordings import preview, store
from lablib.views.unrecorded import order_of
from tests import doubles, shell

HERE = Path(__file__).parent
NEAR = "Nearest recorded, NOT the result of this call: "
WAIT = "# room for one more call", "gpu.check(rt.cudaDeviceSynchronize())"
SYNCHRONIZE = "blocking=False)", "blocking=False); stream.synchronize()"


@pytest.fixture(autouse=True)
def no_neighbours_and_no_hurry(monkeypatch):
    monkeypatch.setattr(store, "DEFAULT", HERE / "format-1.json")
    monkeypatch.setattr(preview, "SECONDS", 15)


def edited(number, old, new):
    lab = SHIPPED.lab(number)
    cell = next(c for c in lab.notebook.cells if "@lablib.exp" in c.source and old in c.source)
    cell.source = cell.source.replace(old, new)
    set_up = next(each for each in lab.cells if each.type == "code")
    return shell.values([set_up, *(each for each in lab.cells if each.source == cell.source)])[0]


def own(*lines):
    source = "import lablib\n@lablib.experiment\ndef mine():\n    import cupy as cp\n    "
    return doubles.cell(source + "\n    ".join(lines))["mine"]()


@pytest.mark.parametrize(
    ("number", "edit", "verdict", "nearest"),
    [
        ("01", ('", size=128', '", size=64'), "safe", "time_upload(memory='pinned', size=128 MiB)"),
        ("02", ("=8 * MiB", "=4 * MiB"), "safe", "upload_behind_a_kernel(size=8 MiB)"),
        ("03", WAIT, "safe", "trials=1000) as it was before your edit"),
        ("03", ("size=MiB", "size=MiB, trials=100"), "race", "(size=1 MiB, trials=1000)"),
        (
            "05",
            ("race(size=64 * MiB, launches=8", "race(size=64 * MiB, launches=2"),
            "safe",
            "race(size=64 MiB, launches=1)",
        ),
        ("08", SYNCHRONIZE, "safe", "earlier_work_ms=20) as it was before your edit"),
    ],
)
@pytest.mark.sweep(every=3)
def test_an_edit_gets_a_verdict_an_order_and_the_nearest_result(number, edit, verdict, nearest):
    result = edited(number, *edit)
    text = repr(result)
    assert not result
    assert "is not recorded" in text and f"promises: {verdict}." in text
    first = text.split(NEAR)[1]
    assert first.splitlines()[0].endswith(nearest) and "[recorded on NVIDIA" in first
    heading = f"The order of {result.name}: safe. What CUDA allows"
    if verdict != "safe":
        heading = f"How {result.name} goes wrong: {verdict}. An order that CUDA allows"
    assert heading in order_of(result).alt


def test_a_reveal_traces_the_edit_only_when_it_is_shown(monkeypatch):
    traced = []
    monkeypatch.setattr(
        "lablib.recordings.unrecorded.preview",
        lambda job: traced.append(job) or preview.Preview("Its verdict."),
    )
    original = as_written("03", "read_after_copy(size=MiB)")
    monkeypatch.setattr(lesson.async_copy, "_experiment", original)
    reveal = lesson.async_copy.reveal(edited("03", *WAIT))
    assert reveal.answer == "nearly all" and not traced
    assert "Its verdict." in repr(reveal) and "stale   1,000" in repr(reveal).split(NEAR)[1]
    assert len(traced) == 1


def test_a_figure_names_the_nearest():
    alt = figures.spellings(experiments.stale_by_spelling(2 * MiB), 2 * MiB).alt
    assert "Nearest recorded: stale_by_spelling(size=1 MiB" in alt


def test_the_learners_error_is_theirs_and_what_the_stand_in_computed_is_not_shown(capfd):
    text = repr(own("print(cp.arange(3).sum() * 1111)", "misspelt()"))
    assert "Your code raised NameError" in text and "line 6: misspelt()" in text
    assert "3333" not in text + capfd.readouterr().out


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("while True: cp.cuda.Device().synchronize()", "incomplete."),
        ("from lablib import gpu; gpu.buffer('pinned', 1 << 40)", "its limit of 4 GiB"),
        ("import os; os._exit(1)", "There is no verdict"),
    ],
)
def test_code_that_cannot_be_traced_to_its_end_harms_nothing(line, told):
    assert told in repr(own(line))
