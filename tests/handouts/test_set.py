"""The handouts and the decks, as the commands make them from our labs and our recording."""

import functools
import re

import pytest

from lablib.classroom.course import SHIPPED
from lablib.classroom.handouts import build, code, prose
from lablib.classroom.handouts.build import CARD, KEY, SPELLINGS, deck_name, worksheet_name
from lablib.classroom.handouts.card import WAITS
from lablib.classroom.handouts.folklore import FOLKLORE
from lablib.cli import main
from lablib.recordings import store
from streamsan.check.rules import RULES

SIZES = {"a4": (595, 842), "letter": (612, 792)}
LABS = SHIPPED.labs()
each_lab = pytest.mark.parametrize("lab", LABS, ids=lambda lab: lab.number)
each_paper = pytest.mark.parametrize("paper", SIZES)
tasks = functools.cache(build.tasks_of)


@pytest.fixture(scope="module")
def whole_set(tmp_path_factory):
    """The folder that `handouts` fills by default. That of `slides` is beside it."""
    folder = tmp_path_factory.mktemp("classe préparée")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(build, "tasks_of", tasks)
        assert main(["handouts"]) == main(["slides"]) == 0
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


def figures(lab):
    return [figure for shown in tasks(lab).cells for figure in shown.figures]


def to_remember(lab):
    (remember,) = [cell for cell in lab.cells if "remember" in cell.tags]
    return [re.sub("[`*]", "", line) for line in re.findall(r"(?m)^\d\. (.+)", remember.source)]


@each_paper
def test_every_file_is_there_on_the_right_paper(whole_set, printed, paper):
    files = list((whole_set / paper).iterdir())
    cards = {CARD, SPELLINGS} if any("torch" in lab.needs for lab in LABS) else {CARD}
    assert {file.name for file in files} == {KEY, *cards, *map(worksheet_name, LABS)}
    boxes = [page.mediabox for file in files for page in printed(file).pages]
    assert {(round(box.width), round(box.height)) for box in boxes} == {SIZES[paper]}


def test_no_file_has_a_date_or_a_system_font(whole_set, printed):
    for file in whole_set.parent.rglob("*.pdf"):
        pdf = printed(file)
        assert not {"/CreationDate", "/ModDate"} & set(pdf.reader.metadata)
        for page in pdf.pages:
            for font in page["/Resources"]["/Font"].values():
                assert re.search("Libertinus|DejaVuSans|NewCM", font["/BaseFont"])


def test_the_set_is_small_enough_to_ship(whole_set):
    assert sum(file.stat().st_size for file in whole_set.rglob("*.pdf")) < 7e6


@each_lab
def test_a_worksheet_has_a_few_pages_that_each_begin_a_task(sheet):
    first, *others = sheet.texts
    assert 1 <= len(others) <= 5
    assert "Name" in first and "Prediction 1" in first
    assert all(
        re.match(r"Prediction \d|Break |Exercise \d|What runs when", text) for text in others
    )


@each_lab
def test_the_worksheet_and_the_deck_set_every_task(sheet, deck, lab):
    opening = re.search(r"\*\*(.+?)\*\*", lab.notebook.cells[0].source, re.S)[1].replace("`", "")
    asked = sum(cell.source.count(".ask()") for cell in lab.cells if cell.type == "code")
    assert len(tasks(lab).predictions) == asked > 0
    exercises = sum("exercise-statement" in cell.tags for cell in lab.cells)
    titles = [problem.title[:10] for problem in tasks(lab).problems]
    assert titles == [f"Exercise {number}" for number in range(1, max(2, exercises) + 1)]
    wanted = [lab.title, opening]
    for prediction in tasks(lab).predictions:
        wanted += prediction.answer.question, "".join(prediction.answer.options)
    for problem in tasks(lab).problems:
        wanted += problem.title, *paragraphs(problem.statement)
    assert [text for text in wanted if text not in sheet or text not in deck] == []


@each_lab
def test_every_question_has_the_code_that_answers_it(sheet, deck, lab):
    for prediction in tasks(lab).predictions:
        lines = [line.text for listing in prediction.listings for line in listing.lines]
        cells = tasks(lab).cells
        between = cells[cells.index(prediction.asked) : cells.index(prediction.revealed) + 1]
        defined = set(re.findall(r"(?m)^def (\w+)", "\n".join(lines)))
        assert defined and defined >= set().union(*(shown.ran for shown in between))
        (page,) = sheet.pages_with(f"Prediction {prediction.number}")
        slides = set(deck.pages_with(f"Question {prediction.number}"))
        for line in filter(str.strip, lines):
            assert page in sheet.pages_with(line) and slides & set(deck.pages_with(line))


@each_lab
def test_the_blank_timeline_is_on_the_page_of_its_program(sheet, lab):
    (page,) = [text for text in sheet.texts if "Draw one run of" in text]
    (sketched,) = [shown for shown in tasks(lab).cells if shown.timeline]
    lines = [(call.site.line, call.site.text) for call in sketched.timeline.program.calls]
    if "@lablib.program" not in sketched.cell.source:  # Real code, measured as a like program.
        lines = code.listing(sketched.cell.source)
    for number, text in lines:
        assert not text.strip() or re.search(
            rf"{number}\s*{re.escape(text.strip())}", page.replace("\u200b", "")
        )


@each_lab
def test_a_worksheet_gives_nothing_away(sheet, lab):
    secrets = [store.in_use()[0].machine.gpu, "Promised:", "Observed:", "lesson.", "Shown with"]
    for prediction in tasks(lab).predictions:
        secrets += prediction.answer.evidence, *paragraphs(prediction.why)
    cells = tasks(lab).cells
    for shown in cells[cells.index(tasks(lab).predictions[0].revealed) :]:
        is_printed = {"lead-in", "exercise-statement"} & set(shown.cell.tags)
        if shown.cell.type == "markdown" and not is_printed:
            secrets += paragraphs(shown.body)

    assert [secret for secret in secrets if secret.strip() and secret in sheet] == []
    keywords = re.findall(r"(?m)^\s*\d+\s*(def|from|import)\b", "\n".join(sheet.texts))
    assert set(keywords) == {"def"}, "listings have no import lines"
    assert sheet.alt_texts == []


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
    assert len(figures(lab)) >= 2
    for figure in figures(lab):
        assert figure.alt in key.alt_texts
        is_whole_measurement = "recorded on" in figure.source and len(figure.pieces) == 1
        assert is_whole_measurement or "not a measurement" in figure.notes[0]


@each_lab
def test_a_deck_asks_before_it_answers_and_ends_with_what_to_remember(deck, lab):
    for prediction in tasks(lab).predictions:
        answer = prediction.answer
        (choice,) = deck.pages_with(f"Prediction {prediction.number}")
        told = f"Measured: {answer.answer} {answer.evidence} {answer.source}"
        assert deck.pages_with(f"Question {prediction.number}")[-1] == choice - 1
        assert deck.pages_with(told) == [choice + 1]
        assert all(min(deck.pages_with(text)) > choice for text in paragraphs(prediction.why))
    assert deck.alt_texts == [figure.alt for figure in figures(lab)]
    assert all(deck.pages_with(line) == [len(deck.pages) - 1] for line in to_remember(lab))


@each_lab
def test_a_deck_is_large_enough_for_a_hall_and_nothing_is_clipped_or_overlaps(deck, faults):
    assert {(page.mediabox.width, page.mediabox.height) for page in deck.pages} == {(960, 540)}
    assert any(re.search(r"DejaVuSans(?!Mono)", run.font) for runs in deck.runs for run in runs)
    assert faults(deck, smallest=16, body=20) == []


@pytest.mark.parametrize("lab", [SHIPPED.lab("02")], ids=["02"])
def test_the_pipeline_is_shown_with_and_without_overlap(deck, key):
    for setting in ("pageable; streams: 3", "pinned; streams: 1", "pinned; streams: 3"):
        assert f"Shown with memory: {setting}" in deck and f"Shown with memory: {setting}" in key


@each_paper
def test_the_card_is_one_page_with_every_rule(whole_set, printed, paper):
    card = printed(whole_set / paper / CARD)
    assert len(card.pages) == 1
    for rule in RULES:
        assert rule.source in card
        if rule.host_wait is None:
            assert rule.says in card
            continue
        label = rule.situation
        if label.startswith("cudaMemcpy"):
            label = label.partition(", ")[2].replace(" to ", " → ")
        waits = [WAITS[other.host_wait][1] for other in RULES if other.situation == rule.situation]
        assert " ".join([label, *waits]) in card
    for claim in FOLKLORE:
        assert f"“{claim.said}” {claim.found} Lab {claim.lab}" in card
