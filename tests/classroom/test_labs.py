"""What every shipped lab must have. Only the default recording need be complete."""

import contextlib
import io
import re
import runpy

import pytest

from lablib.api import Observed
from lablib.classroom import recorder
from lablib.classroom.course import SHIPPED
from lablib.classroom.exercises import Mark
from lablib.classroom.kernel import kernel_for
from lablib.classroom.predictions import Question, Reveal
from lablib.classroom.refresh import executed
from lablib.classroom.traced import TracedMark
from lablib.classroom.walk import visit_everything
from lablib.recordings import format, lookup, store
from lablib.views.explorer import Explorer
from tests.courses import requests_of


@pytest.fixture(scope="module", params=SHIPPED.labs(), ids=lambda lab: lab.number)
def lab(request):
    return request.param


@pytest.fixture(scope="module")
def kernel(lab):
    with kernel_for(lab, lookup.look_up) as running:
        for cell in lab.cells:
            if cell.type == "code":
                running.run(cell)
        running.call(lambda observer: setattr(observer, "values", observer.take_shown()))
        yield running


@pytest.fixture
def each(kernel):
    """`each(sort, look)` calls `look` in the kernel, on each value of that type that was shown."""
    return lambda sort, look: kernel.call(
        lambda observer: [look(value) for value in observer.values if isinstance(value, sort)]
    )


def test_each_title_begins_with_its_labs_own_number():
    labs = SHIPPED.labs()
    assert [lab.title.split()[0] for lab in labs] == sorted({lab.number for lab in labs})


def test_the_default_recording_has_every_control_edit_starter_and_solution(lab, kernel):
    asked = visit_everything(lab, kernel)
    assert [r.name for r in asked if recorder.is_absent(r, store.default())] == []
    assert {r.key for r in asked} == set(requests_of(lab)), "the recorder would miss some"


def test_the_default_recording_comes_from_todays_measuring_code(lab):
    wanted = requests_of(lab).values()
    stale = sorted({r.name for r in wanted if not recorder.is_current(r, store.default())})
    assert not stale, (
        f"The code that measures {', '.join(stale)} has changed. On a GPU, run: "
        f"lablib record --missing --out lablib/recordings/data/{store.DEFAULT.name}"
    )


def test_no_shipped_result_was_measured_beside_other_work(lab):
    shipped = [format.load(path) for path in store.SHIPPED.glob("*.json")]
    found = [lookup.find(r, each) for r in requests_of(lab).values() for each in shipped]
    assert [entry.name for entry in found if entry and entry.shared] == []


def test_a_lab_that_the_chosen_recording_lacks_shows_the_default_and_says_so(tmp_path, monkeypatch):
    lab, other = SHIPPED.lab("01"), format.load(store.SHIPPED / "h200.json")
    other.machine.gpu = "Another GPU"
    other.results = {key: e for key, e in other.results.items() if key not in requests_of(lab)}
    format.save(other, tmp_path / "other.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABLIB_RECORDING", "other.json")

    outputs = [output for cell in executed(lab).cells for output in cell.get("outputs", [])]

    alts = [o.metadata["image/png"].alt for o in outputs if "image/png" in o.get("data", {})]
    *own, comparison, default = *alts, store.default().machine.gpu
    assert own and all(f"recorded on {default}" in alt for alt in own)
    assert f"pinned upload: {default.removeprefix('NVIDIA ')}" in comparison
    assert "mapped read: Another GPU" in comparison or "file ring: Another GPU" in comparison
    assert "pinned upload: Another GPU" not in comparison


def test_doctor_knows_what_a_lab_needs(lab):
    needs = {need for request in requests_of(lab).values() for need in request.needs}
    assert sorted(needs) == lab.needs


def test_every_setting_of_the_controls_draws_its_own_picture(each):
    explorers = each(Explorer, lambda e: [e.drawn(setting)[0] for setting in e.combinations()])
    assert explorers
    for outputs in explorers:
        assert all(re.search("recorded on|not a measurement", o["text/plain"]) for o in outputs)
        assert len({output["image/png"] for output in outputs}) == len(outputs)


def test_each_prediction_comes_before_its_reveal(each):
    order = each(Question | Reveal, lambda v: (type(v), id(getattr(v, "question", v))))
    assert len(order) >= 4
    assert order == [(sort, asked) for _, asked in order[::2] for sort in (Question, Reveal)]


def test_each_reveal_answers_from_the_questions_own_experiment(each):
    assert set(each(Reveal, lambda r: r.answer in r.question.options)) == {True}
    assert set(each(Reveal, lambda r: r.edit)) == {""}
    assert each(Question, lambda q: q.reveal().evidence) == each(Reveal, lambda r: r.evidence)


def test_each_question_is_named_after_the_labs_own_lesson(lab, each):
    topic = re.search(r"lablib\.course\.(\w+) import lesson", lab.solutions.read_text("utf-8"))[1]
    names = each(Question, lambda question: question.name)
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(rf"{topic}\.\w+", name) for name in names)


def test_the_starters_fail_with_a_hint_and_their_solutions_pass(lab, each):
    starters = each(Mark, lambda mark: (mark.exercise.title, mark.hint))
    with contextlib.redirect_stdout(io.StringIO()):
        solved = runpy.run_path(str(lab.solutions))["marks"]
    assert len(starters) == sum("exercise" in cell.tags for cell in lab.cells) >= 2
    assert [mark.exercise.title for mark in solved] == [title for title, _ in starters]
    assert all(hint and "Fix:" not in hint for _, hint in starters)
    assert [mark.hint for mark in solved] == [None] * len(starters)
    assert all(mark.observed.wrong == 0 < mark.observed.trials for mark in solved if mark.observed)
    real_runs = [mark.real_run for mark in solved if isinstance(mark, TracedMark)]
    assert all(run["wrong"] == 0 < run["trials"] for run in real_runs)


def test_a_run_shows_promised_beside_observed(each):
    runs = each(Observed, repr) + each(Mark, lambda mark: mark.observed and repr(mark.observed))
    real_runs = each(TracedMark, lambda mark: mark.real_run and repr(mark))
    assert any(runs + real_runs)
    assert all("; safe: " in run and "On a real GPU" in run for run in real_runs if run)
    assert all("promises:" in run and "Observed:" in run for run in runs if run)


def test_the_saved_notebook_has_pictures_and_no_widgets(lab):
    outputs = [output for cell in lab.notebook.cells for output in cell.get("outputs", [])]
    pictures = [output for output in outputs if "image/png" in output.get("data", {})]
    assert len(pictures) >= 3
    assert all(picture.metadata["image/png"]["alt"] for picture in pictures)
    assert "jupyter.widget" not in lab.path.read_text(encoding="utf-8")
    assert not any(output.output_type == "error" for output in outputs)
