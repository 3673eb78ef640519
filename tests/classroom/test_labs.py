"""What every shipped lab must have. Only the default recording need be complete."""

import gc
import re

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
from streamsan.check.fixes import traced_fixer
from streamsan.check.report import Report
from streamsan.program.model import Program
from tests.courses import marks_in, requests_of

# For each lab, the verdict and the second line of each finding that gets only advice.
ADVICE = {
    # One exercise is to add a download, and a fix adds no work. The race is with the marker's read.
    "00": {("error", "cuda.host_read(result)"), ("race", "return result")},
    # This read is the marker's, after the return, and no line of the starter makes it.
    "10": {("race", "return results")},
}
WITHOUT_FINDINGS = {"01"}


@pytest.fixture(scope="module", params=SHIPPED.labs(), ids=lambda lab: lab.number)
def lab(request):
    return request.param


@pytest.fixture(scope="module")
def kernel(lab):
    """All tests of a lab share this kernel, in which its cells have run."""

    def keep_what_the_cells_made(observer):
        observer.values = observer.take_shown()
        observer.programs = [value for value in gc.get_objects() if type(value) is Program]

    with kernel_for(lab, lookup.look_up) as running:
        for cell in lab.cells:
            if cell.type == "code":
                running.run(cell)
        running.call(keep_what_the_cells_made)
        yield running


@pytest.fixture(scope="module")
def asked(lab, kernel):
    """The requests of every cell, control, edit, starter and solution."""
    return visit_everything(lab, kernel)


@pytest.fixture
def each(kernel):
    """`each(sort, look)` calls `look` in the kernel, on each value of that type that was shown."""
    return lambda sort, look: kernel.call(
        lambda observer: [look(value) for value in observer.values if isinstance(value, sort)]
    )


def test_each_title_begins_with_its_labs_own_number():
    labs = SHIPPED.labs()
    assert [lab.title.split()[0] for lab in labs] == sorted({lab.number for lab in labs})


@pytest.mark.sweep(every=3)
def test_every_finding_has_a_checked_fix(lab, kernel):
    """Those of every program that is still held, by a variable, a control, a mark or a lesson."""

    def findings_in(observer):
        traced_fixer.SECONDS = 300
        return [
            (found.verdict, program.calls[found.second.call].site.text, bool(found.checked_fix))
            for program in observer.programs
            if program.origin or program.retrace
            for found in Report(program).findings
        ]

    findings = kernel.call(findings_in)
    assert bool(findings) == (lab.number not in WITHOUT_FINDINGS)
    unfixed = {(verdict, line) for verdict, line, is_checked in findings if not is_checked}
    assert unfixed == ADVICE.get(lab.number, set())


def test_the_default_recording_has_every_control_edit_starter_and_solution(asked):
    assert [r.name for r in asked if recorder.is_absent(r, store.default())] == []


@pytest.mark.slow
@pytest.mark.sweep(every=6, rest="thorough")
def test_the_recorder_finds_every_request_without_a_recording(lab, asked):
    assert {r.key for r in asked} == set(requests_of(lab))


def test_the_default_recording_comes_from_todays_measuring_code(asked):
    stale = sorted({r.name for r in asked if not recorder.is_current(r, store.default())})
    assert not stale, (
        f"The code that measures {', '.join(stale)} has changed. On a GPU, run: "
        f"lablib record --missing --out lablib/recordings/data/{store.DEFAULT.name}"
    )


def test_no_shipped_result_was_measured_beside_other_work(asked):
    shipped = [format.load(path) for path in store.SHIPPED.glob("*.json")]
    found = [lookup.find(r, each) for r in asked for each in shipped]
    assert [entry.name for entry in found if entry and entry.shared] == []


@pytest.mark.slow
def test_a_lab_that_the_chosen_recording_lacks_shows_the_default_and_says_so(tmp_path, monkeypatch):
    lab, other = SHIPPED.lab("01"), format.load(store.SHIPPED / "h200.json")
    other.machine.gpu = "Another GPU"
    other.results = {key: e for key, e in other.results.items() if key not in requests_of(lab)}
    format.save(other, tmp_path / "other.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABLIB_RECORDING", "other.json")

    outputs = [output for cell in executed(lab).cells for output in cell.get("outputs", [])]

    alts = [o.metadata["image/png"].alt for o in outputs if "image/png" in o.get("data", {})]
    measured = [alt for alt in alts if "not a measurement" not in alt]
    *own, comparison, default = *measured, store.default().machine.gpu
    assert own and all(f"recorded on {default}" in alt for alt in own)
    assert f"pinned upload: {default.removeprefix('NVIDIA ')}" in comparison
    assert "mapped read: Another GPU" in comparison or "file ring: Another GPU" in comparison
    assert "pinned upload: Another GPU" not in comparison


def test_doctor_knows_what_a_lab_needs(lab, asked):
    needs = {need for request in asked for need in request.needs}
    assert sorted(needs) == lab.needs


@pytest.mark.sweep(every=11)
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
    solved = marks_in(lab.solutions)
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
