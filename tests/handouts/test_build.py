"""Other recordings, and failures."""

import sys

import pytest

from lablib import progress_bar
from lablib.classroom import course, explore
from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.handouts import prose as markdown
from lablib.classroom.handouts.build import KEY, build, build_decks
from lablib.classroom.handouts.card import card
from lablib.classroom.handouts.reading import Shown
from lablib.classroom.handouts.tasks import arrange
from lablib.classroom.handouts.typeset import typeset
from lablib.cli import main
from lablib.errors import BadRecording, BadValue, LabError
from lablib.recordings import format, store
from tests.courses import code, prose, write_lab


def contents(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_the_key_follows_the_chosen_recording_and_never_measures(tmp_path, monkeypatch, printed):
    recording = format.load(store.DEFAULT)
    shipped_gpu, recording.machine.gpu = recording.machine.gpu, "Another #GPU"
    for key, entry in recording.results.items():
        if entry.name == "find_threshold":
            entry.value["threshold_size"] = 3 * 2**20
            recording.results[key] = entry.sealed(key)
    format.save(recording, tmp_path / "mine.json")
    monkeypatch.setenv("LABLIB_RECORDING", str(tmp_path / "mine.json"))
    monkeypatch.setenv("LABLIB_MODE", "live")
    monkeypatch.setattr(progress_bar, "_PATIENCE_S", -1)
    source = "from lablib.course.pageable import lesson\nlesson.threshold.reveal()"
    lab, shown = write_lab(tmp_path / "labs", code(source)), []

    with progress_bar.shown_by(lambda label, _: shown.append(label)):
        assert not build([lab], tmp_path, ["a4"]).failures

    key = printed(tmp_path / "a4" / KEY)
    assert "Answer key for Another #GPU" in key and "recorded on Another #GPU" in key
    assert "MEASURED The smallest that waited had 3 MiB." in key
    assert shipped_gpu not in key
    assert "def find_threshold" not in printed(tmp_path / "a4" / "worksheet-01-lab.pdf")
    assert "Reading 01_lab.ipynb" in shown


@pytest.mark.parametrize("command", ["handouts", "slides"])
def test_without_the_extra_the_command_says_what_to_install(tmp_path, monkeypatch, capsys, command):
    monkeypatch.setitem(sys.modules, "typst", None)
    assert main([command, "--out", str(tmp_path / "out")]) == 1
    assert "gpu-memory-lab[handouts]" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_lab_that_is_not_there_is_refused(tmp_path, capsys):
    assert main(["slides", "--lab", "3", "77", "--out", str(tmp_path)]) == 1
    assert "There is no lab '77'" in capsys.readouterr().err


@pytest.mark.parametrize("out", ["file", "file/below"])
def test_a_folder_that_cannot_be_written_is_refused_before_any_lab_is_read(tmp_path, out):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(LabError, match=r"cannot be written to .*file.* --out"):
        build_decks([course.Lab(tmp_path / "absent.ipynb")], tmp_path / out)
    assert contents(tmp_path) == {"file": b"mine"}


def test_a_damaged_recording_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    (tmp_path / "cut.json").write_bytes(store.DEFAULT.read_bytes()[:999])
    monkeypatch.setenv("LABLIB_RECORDING", str(tmp_path / "cut.json"))
    with pytest.raises(BadRecording, match=r"cut\.json"):
        build(course.SHIPPED.labs(), tmp_path / "out", ["a4"])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("mark", ["\nx.mark(answer)", ""], ids=["in its cell", "below"])
def test_exercises_of_one_name_each_have_their_own_solution(tmp_path, mark):
    cells = []
    for right in (11, 22):
        solution = f"### BEGIN SOLUTION\nanswer = []\nanswer += [{right}]\n### END SOLUTION{mark}"
        cells += [code("x = Exercise('x', bool)"), code(solution), code("x.mark(answer)")]
    lab = write_lab(tmp_path, *cells)
    problems = arrange(lab, [Shown(cell) for cell in lab.cells]).problems
    solutions = [[line.text for line in problem.solution] for problem in problems]
    assert solutions == [["answer = []", f"answer += [{right}]"] for right in (11, 22)]


def test_a_question_with_no_reveal_is_named_with_its_cell(tmp_path):
    lab = write_lab(tmp_path, prose("# Lab"), code("question.ask()"))
    cells = [Shown(lab.cells[0]), Shown(lab.cells[1], questions=["question"])]
    with pytest.raises(BrokenLab, match=r"01_lab.ipynb, cell 2 .*no cell below it reveals"):
        arrange(lab, cells)


@pytest.mark.parametrize(
    "content", [None, b"", b"not a picture", b"<svg", b'<svg viewBox="0 0 0 0"/>']
)
def test_an_image_that_cannot_be_read_is_named_with_its_cell(tmp_path, content):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    cell = Cell("cell 3", "![](a.png)", "markdown")
    with pytest.raises(BrokenLab, match=r"cell 3: the image a\.png cannot be read"):
        Shown(cell, files=lambda name: (tmp_path / name).read_bytes()).blocks(cell.source)


def test_a_finding_keeps_its_lines_of_code_apart():
    blocks = markdown.report("race: two\n    lines.\n  line 5   reads:  x\n  Rule: one.")
    told = [block.get("text") or markdown.plain(block["spans"]) for block in blocks]
    assert told == ["race: two lines.", "line 5   reads:  x", "Rule: one."]
    assert [block["kind"] for block in blocks] == ["paragraph", "code", "paragraph"]


def test_the_settings_to_present_are_the_first_or_those_that_are_given():
    explorer = explore(lambda a, b: None, a=[1, 2, 3], b=[(1, 2), "y"])
    assert list(explorer.presented()) == [{"a": 1, "b": (1, 2)}]
    explorer.present(a=[3, 2], b=(1, 2)).present(b="y")
    assert [tuple(s.values()) for s in explorer.presented()] == [(3, (1, 2)), (2, (1, 2)), (1, "y")]


@pytest.mark.parametrize("wrong", [{"a": 9}, {"a": [1, 9]}, {"a": []}, {"c": 1}])
def test_a_setting_that_no_control_has_fails_only_when_it_is_presented(wrong):
    explorer = explore(lambda a: None, a=[1, 2]).present(**wrong)
    with pytest.raises(BadValue, match=r"no setting .* Choose from a: 1 \| 2"):
        list(explorer.presented())


def test_a_course_with_none_of_our_labs_gets_a_card_without_their_findings(printed):
    pdf = printed(typeset("card", card(folklore=[])))
    assert "cudaStreamSynchronize" in pdf and "what the labs find" not in pdf
