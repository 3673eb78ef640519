"""The handouts and the decks, as the commands make them from our labs and our recording."""

import functools
import re

import pytest

from lablib.classroom.course import SHIPPED
from lablib.classroom.handouts import build, code, prose
from lablib.classroom.handouts.build import CARD, KEY, SPELLINGS, deck_name, worksheet_name
from lablib.classroom.handouts.card import WAITS, card
from lablib.classroom.handouts.folklore import FOLKLORE
from lablib.classroom.handouts.typeset import PAPERS, typeset
from lablib.cli import main
from lablib.recordings import store
from streamsan.check.rules import RULES

LABS = SHIPPED.labs()
each_lab = pytest.mark.parametrize("lab", LABS, ids=lambda lab: lab.number)
tasks = functools.cache(build.tasks_of)


@pytest.fixture(scope="module")
def whole_set(tmp_path_factory):
    """The folder that `handouts` fills by default. That of `slides` is beside it."""
    folder = tmp_path_factory.mktemp("classe préparée")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(build, "tasks_of", tasks)
        assert main(["handouts", "--paper", "a4"]) == main(["slides"]) == 0
    return folder / "handouts"


@pytest.fixture
def sheet(whole_set, printed, lab):
    return printed(whole_set / "a4" / worksheet_name(lab))


@pytest.fixture
def deck(whole_set, printed, lab):
    return printed(whole_set.parent / "slides" / deck_name(lab))


@pytest.fixture
def key(whole_set, printed):
    return printed(whole_set / "a4" / KEY)


def paragraphs(blocks):
    return [prose.plain(block["spans"]) for block in blocks if block["kind"] == "paragraph"]


def main_path(lab):
    return tasks(lab).part(on_main_path=True)


def figures(part):
    return [figure for shown in part.cells for figure in shown.figures]


def to_remember(lab):
    (remember,) = [cell for cell in lab.cells if "remember" in cell.tags]
    return [re.sub("[`*]", "", line) for line in re.findall(r"(?m)^\d\. (.+)", remember.source)]


def test_every_file_is_there(whole_set):
    cards = {CARD, SPELLINGS} if any("torch" in lab.needs for lab in LABS) else {CARD}
    names = {file.name for file in (whole_set / "a4").iterdir()}
    assert names == {KEY, *cards, *map(worksheet_name, LABS)}


def test_no_file_has_a_date_or_a_system_font(whole_set, printed):
    for file in whole_set.parent.rglob("*.pdf"):
        pdf = printed(file)
        assert not {"/CreationDate", "/ModDate"} & set(pdf.reader.metadata)
        for page in pdf.pages:
            for font in page["/Resources"]["/Font"].values():
                assert re.search("Libertinus|DejaVuSans|NewCM", font["/BaseFont"])


def test_the_set_is_small_enough_to_ship(whole_set):
    assert sum(file.stat().st_size for file in whole_set.rglob("*.pdf")) < 5e6


@each_lab
def test_a_worksheet_has_a_few_pages_and_nothing_is_clipped(sheet, faults):
    assert len(sheet.pages) <= 5 and "Name" in sheet.texts[0]
    assert faults(sheet) == []


@each_lab
def test_the_worksheet_and_the_deck_set_the_main_paths_tasks_and_no_others(sheet, deck, lab):
    opening = re.search(r"\*\*(.+?)\*\*", lab.notebook.cells[0].source, re.S)[1].replace("`", "")
    path, further = main_path(lab), tasks(lab).part(on_main_path=False)
    asked = sum(cell.source.count(".ask()") for cell in lab.main_path if cell.type == "code")
    assert len(path.predictions) == asked > 0 and path.problems
    titles = [problem.title[:10] for problem in tasks(lab).problems]
    assert titles == [f"Exercise {number}" for number in range(1, len(titles) + 1)]
    wanted = [lab.title, opening, *paragraphs(path.introduction(path.cells[0]))]
    for problem in path.problems:
        wanted += problem.title, *paragraphs(problem.statement)
        if problem.wanted:
            assert problem.wanted.alt in set(sheet.alt_texts) & set(deck.alt_texts)
    assert [text for text in wanted if text not in sheet or text not in deck] == []
    unwanted = [p.answer.question for p in further.predictions]
    unwanted += [problem.title for problem in further.problems]
    assert [text for text in unwanted if text in sheet or text in deck] == []


@each_lab
def test_a_question_is_shown_once_with_its_options_and_the_notebooks_code(sheet, deck, lab):
    notebook = "".join(cell.source for cell in lab.main_path)
    for prediction in main_path(lab).predictions:
        lines = [line.text for listing in prediction.listings for line in listing]
        assert all(line in notebook for line in lines if line.lstrip().startswith("def "))
        texts = ["".join(prediction.answer.options), *filter(str.strip, lines)]
        for pdf in (sheet, deck):
            (page,) = pdf.pages_with(prediction.answer.question)
            assert [text for text in texts if page not in pdf.pages_with(text)] == []


@each_lab
def test_a_worksheet_gives_nothing_away(sheet, lab):
    path = main_path(lab)
    secrets = [store.in_use()[0].machine.gpu, "Promised:", "Observed:", "Shown with"]
    for prediction in path.predictions:
        secrets += prediction.answer.evidence, *paragraphs(prediction.why)
    for shown in path.cells[path.cells.index(path.predictions[0].revealed) :]:
        is_printed = path.leads_in(shown) or "exercise-statement" in shown.cell.tags
        if shown.cell.type == "markdown" and not is_printed:
            secrets += paragraphs(shown.body)

    assert [secret for secret in secrets if secret.strip() and secret in sheet] == []
    assert not {figure.alt for figure in figures(path)} & set(sheet.alt_texts)
    keywords = re.findall(r"(?m)^\s*\d+\s*(def|from|import)\b", "\n".join(sheet.texts))
    assert set(keywords) == {"def"}, "listings have no import lines"


@each_lab
def test_only_the_key_has_a_line_of_a_solution(sheet, deck, key, lab):
    notebook = "".join(cell.source for cell in lab.notebook.cells)
    solutions = lab.solutions.read_text(encoding="utf-8")
    names = re.findall(r"(?m)^def (\w+)", solutions)
    lines = [line.text.strip() for name in names for line in code.definition(solutions, name)]
    own = [line for line in lines if line not in notebook]
    assert own
    assert [line for line in own if line in sheet or line in deck or line not in key] == []


@each_lab
def test_the_key_has_the_answers_the_figures_and_the_lines_to_remember(key, lab):
    for prediction in tasks(lab).predictions:
        why = paragraphs(prediction.why)
        assert f"MEASURED {prediction.answer.evidence} WHY {why[0]}" in key
        assert all(paragraph in key for paragraph in why)
    assert all(shown.timeline.observed in key for shown in tasks(lab).cells if shown.timeline)
    assert len(to_remember(lab)) == 3 and all(line in key for line in to_remember(lab))
    assert len(figures(tasks(lab))) >= 2
    for figure in figures(tasks(lab)):
        assert figure.alt in key.alt_texts
        is_whole_measurement = "recorded on" in figure.source and len(figure.pieces) == 1
        assert is_whole_measurement or "not a measurement" in figure.notes[0]


@each_lab
def test_a_deck_asks_before_it_answers_and_ends_with_what_to_remember(deck, lab):
    for prediction in main_path(lab).predictions:
        answer = prediction.answer
        (asked,) = deck.pages_with(answer.question)
        (answered,) = deck.pages_with(f"Answer {prediction.number}")
        told = [f"Measured: {answer.answer} {answer.evidence}", *paragraphs(prediction.why)]
        assert asked < answered and all(answered in deck.pages_with(text) for text in told)
    assert {figure.alt for figure in figures(main_path(lab))} <= set(deck.alt_texts)
    assert all(deck.pages_with(line) == [len(deck.pages) - 1] for line in to_remember(lab))


@each_lab
def test_a_deck_is_large_enough_for_a_hall_and_nothing_is_clipped_or_overlaps(deck, faults):
    assert {(page.mediabox.width, page.mediabox.height) for page in deck.pages} == {(960, 540)}
    assert faults(deck, smallest=16, body=20) == []


@pytest.mark.parametrize("lab", [SHIPPED.lab("02")], ids=["02"])
def test_the_pipeline_is_shown_with_and_without_overlap(deck, key):
    for setting in ("pageable; streams: 3", "pinned; streams: 1", "pinned; streams: 3"):
        assert f"Shown with memory: {setting}" in deck and f"Shown with memory: {setting}" in key


@pytest.mark.parametrize("paper", PAPERS)
def test_the_card_is_one_page_with_every_rule(printed, paper):
    page = printed(typeset("card", card(), paper))
    assert len(page.pages) == 1
    for rule in RULES:
        assert rule.source in page
        if rule.host_wait is None:
            assert rule.says in page
            continue
        label = rule.situation
        if label.startswith("cudaMemcpy"):
            label = label.partition(", ")[2].replace(" to ", " → ")
        waits = [WAITS[other.host_wait][1] for other in RULES if other.situation == rule.situation]
        assert " ".join([label, *waits]) in page
    for claim in FOLKLORE:
        assert f"“{claim.said}” {claim.found} Lab {claim.lab}" in page
