"""An instructor's own labs, through the commands: bare ones, overfull ones and broken ones."""

import base64
import contextlib
import functools
import io
import os
import shutil
from types import SimpleNamespace

import pytest
from PIL import Image

from lablib.classroom import Course
from lablib.classroom.handouts import build
from lablib.classroom.handouts.build import CARD, KEY, SPELLINGS, deck_name, worksheet_name
from lablib.cli import main
from tests import doubles
from tests.courses import code, prose, write_lab

SYNTAX = r'#read("card.typ") $x^2$ *b* _i_ @ref <label> `raw` \ \u{41} ]) // /* -- ~ #panic()'
ESCAPED = "".join(c if c.isalnum() or c == " " else f"\\{c}" for c in SYNTAX)
ALPHABETS = "Привет καλημέρα Việt Łódź"
NO_FONT_HAS = "\N{EGYPTIAN HIEROGLYPH A001}"
WORD = "W" * 150


def table(columns, rows):
    lines = [[f"head{x}" for x in range(columns)], ["---"] * columns]
    lines += [[f"r{y}c{x}end" for x in range(columns)] for y in range(rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def png(size):
    Image.new("RGB", size, "teal").save(file := io.BytesIO(), "png")
    return file.getvalue()


def overfull(folder):
    (folder / "tall one.png").write_bytes(png((300, 3000)))
    (folder / "helpers.py").write_text(
        "import lablib\n\n@lablib.program\ndef imported(cuda):\n"
        '    """It is safe."""\n    cuda.busy(123)\n'
    )
    lead_in = prose(
        f"""Prose {ESCAPED}

- item {ESCAPED}
  1. nested {ALPHABETS} {NO_FONT_HAS}

| cell {ESCAPED} | {WORD} |
|---|---|

``code {SYNTAX}``

It takes $t = \\frac{{n}}{{b}} + t_0$, costs $5 or $6, and $$\\begin{{odd}} y \\end{{odd}}$$

<div class="alert"><b>Bold</b> H<sub>2</sub>O<br>vector<i>s</i></div><!-- a remark -->

A vector<float> and [a link](https://example.org/{WORD}), https://example.org/{WORD}.

<details><summary>Hint</summary>

The folded hint.

</details>

> quoted

![A tall picture](tall%20one.png) ![A wide picture](attachment:wide.png)
![A far picture](https://example.org/far.png)

{table(14, 3)}

{table(2, 25)}

{" ".join(f"word{n}." for n in range(400))}

```
{WORD} fenced
```""",
        "lead-in",
    )
    lead_in.attachments = {"wide.png": {"image/png": base64.b64encode(png((4000, 400))).decode()}}
    steps = "".join(f"    cuda.busy({n})  # {'more ' * (n % 3) * 12}step{n}.\n" for n in range(24))
    write_lab(
        folder,
        prose(f"# Title {ESCAPED} {'and on ' * 20}\n\n**Opening {ESCAPED}**"),
        code(
            "import helpers, lablib\n"
            "from lablib.classroom import CheckerQuestion, Question, explore"
        ),
        code(
            f"@lablib.program\ndef long(cuda):\n    # comment {SYNTAX}\n{steps}"
            f"    {WORD} = 1\nlablib.check(long())"
        ),
        lead_in,
        code(f"""
            options = [{f"option {SYNTAX}"!r}, {WORD!r}, *(f"choice{{n}}." for n in range(14))]
            first = Question({f"text {SYNTAX}"!r}, options, lambda _: 0, {f"why {ESCAPED}"!r})
            second = CheckerQuestion("And the imported one?")
            display(first.ask(), second.ask())
        """),
        code("import asyncio\nawait asyncio.sleep(0)\n%time pass"),
        code("second.reveal(helpers.imported())"),
        code("first.reveal(len(long()))"),
        code("""
            import matplotlib.pyplot as plt
            plt.barh([f"bar {n}" for n in range(24)], range(24))
            plt.gca().set(title="A plot of its own", xlabel="across", ylabel="upwards")
            plt.gcf()
        """),
        code("explore(lambda n: f'only text {n}', n=[1, 2, 3]).present(n=[2, 3])"),
        code("""
            @lablib.experiment
            def never_run():
                return {"ms": 1}
            third = Question("Unrecorded?", ["yes", "no"], lambda result: 0)
            third.reveal(never_run())
        """),
        name="02_overfull.ipynb",
    )


@pytest.fixture(scope="module")
def made(tmp_path_factory, printed):
    """Both commands, on the sample lab and on four others."""
    root = tmp_path_factory.mktemp("own")
    folder = root / "classe préparée"
    assert main(["new", str(folder)]) == 0
    sample = Course(folder).lab("01")
    cells = [*sample.notebook.cells, code("lablib.check(my_refill())")]
    for cell in cells:
        cell.metadata.tags = [tag for tag in cell.metadata.get("tags", []) if tag != "lead-in"]
    write_lab(folder, *cells, name=sample.path.name)
    overfull(folder)
    write_lab(
        folder,
        prose("# Bare"),
        code("!true"),
        code(""),
        name="03_bare.ipynb",
        lablib={"needs": ["torch"]},
    )
    write_lab(folder, prose("# Raises"), code("1 / 0"), name="04_raises.ipynb")
    (folder / "05_cut.ipynb").write_text('{"cells": [')
    (root / "out" / "letter").mkdir(parents=True)
    (root / "out" / "letter" / "notes.pdf").write_bytes(b"mine")
    (root / "out" / "slides-04-raises.pdf").write_bytes(b"old")

    runs = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "has_torch", lambda: False)
        patch.setattr(build, "tasks_of", functools.cache(build.tasks_of))
        for command in (["slides"], ["handouts", "--paper", "letter"]):
            with contextlib.redirect_stderr(io.StringIO()) as errors:
                status = main([*command, "--course", str(folder), "--out", str(root / "out")])
            runs[command[0]] = status, errors.getvalue()
    labs = {lab.number: lab for lab in Course(folder).labs()}
    return SimpleNamespace(
        folder=folder,
        out=root / "out",
        runs=runs,
        deck=lambda number: printed(root / "out" / deck_name(labs[number])),
        sheet=lambda number: printed(root / "out" / "letter" / worksheet_name(labs[number])),
        key=printed(root / "out" / "letter" / KEY),
    )


@pytest.mark.parametrize("command", ["slides", "handouts"])
def test_a_bad_lab_is_named_with_its_cell_and_what_a_page_lacks_is_told(made, command):
    status, errors = made.runs[command]
    assert status == 1
    assert "04_raises.ipynb, cell 2 (1 / 0): it raised ZeroDivisionError" in errors
    assert "05_cut.ipynb cannot be read as a notebook" in errors
    assert "warning: 03_bare.ipynb: its figures lack the checker's verdicts" in errors
    assert "warning: 02_overfull.ipynb, cell 11" in errors and "is not recorded" in errors
    assert f"02_overfull.ipynb: no font on this machine has {NO_FONT_HAS}," in errors


def test_the_good_labs_are_written_and_other_files_are_kept(made):
    stems = ["01-refilling-a-buffer", "02-overfull", "03-bare"]
    decks = {f"slides-{stem}.pdf" for stem in [*stems, "04-raises"]}
    sheets = {f"worksheet-{stem}.pdf" for stem in stems}
    assert {path.name for path in made.out.iterdir()} == {"letter", *decks}
    assert {p.name for p in (made.out / "letter").iterdir()} == {
        "notes.pdf",
        KEY,
        CARD,
        SPELLINGS,
        *sheets,
    }
    assert (made.out / "slides-04-raises.pdf").read_bytes() == b"old"
    assert "Left out, since it failed: 04_raises.ipynb, 05_cut.ipynb." in made.key


def test_nothing_claims_our_name_or_a_machine(made):
    for pdf in (
        made.key,
        *(kind(n) for kind in (made.deck, made.sheet) for n in ("01", "02", "03")),
    ):
        text = " ".join([*pdf.texts, *pdf.reader.metadata.values()]).lower()
        assert [
            word for word in ("memory lab", "h100", "recorded on", "measured:") if word in text
        ] == []


def test_a_lab_with_only_a_heading_gets_a_title_and_room_for_notes(made):
    assert [text.strip() for text in made.deck("03").texts] == ["Bare"]
    assert "Notes" in made.sheet("03") and "Bare" in made.key


def test_the_checkers_answer_follows_the_code_and_the_prediction(made):
    deck = made.deck("01")
    once = ["def refill", "What does CUDA promise about this program?", "unpromised"]
    assert [deck.pages_with(text)[0] for text in once] == deck.pages_with("Question 1") * 3
    (answer,) = deck.pages_with("By CUDA's promises: race")
    assert deck.pages_with(once[1]) == deck.pages_with("Question 1") < [answer]
    assert deck.pages_with("How refill goes wrong: race")[0] > answer
    assert "nothing was measured" in deck.texts[answer] and "nothing was measured" in made.key
    assert "def refill" in made.sheet("01") and "PROMISED race:" in made.key


def test_a_lab_that_chooses_no_prose_gets_all_of_it_once(made):
    for text in ("The CPU fills the buffer, uploads it", "Make the program safe", "A call that"):
        assert len(made.deck("01").pages_with(text)) == 1


@pytest.mark.parametrize(
    "secret",
    ["cuda.event_synchronize(uploaded)", "get_current_stream().synchronize()", "my_refill: safe"],
)
def test_a_solution_and_its_picture_are_only_in_the_key(made, secret):
    assert secret in made.key
    assert secret not in made.deck("01") and secret not in made.sheet("01")


def test_a_picture_waits_for_every_open_question(made):
    deck = made.deck("02")
    order = ["Question 1", "Question 2", "Answer 2", "Answer 1", "The order of long"]
    pages = [deck.pages_with(text)[0] for text in order]
    assert pages == sorted(set(pages))


def test_each_question_has_its_own_code_if_the_notebook_shows_that(made):
    deck = made.deck("02")
    assert set(deck.pages_with("step23.")) <= set(deck.pages_with("Question 1"))
    assert "cuda.busy(123)" not in deck and "cuda.busy(123)" not in made.sheet("02")
    assert "def never_run" in deck and "No answer" in deck


def test_text_stays_text(made):
    for pdf in (made.deck("02"), made.sheet("02")):
        for place in ("Title", "Opening", "comment", "Prose", "item", "code", "text", "option"):
            assert f"{place} {SYNTAX}" in pdf
        assert ALPHABETS in pdf
    assert f"why {SYNTAX}" in made.key and f"why {SYNTAX}" in made.deck("02")


def test_markdown_keeps_its_pictures_its_mathematics_and_its_html(made):
    for pdf in (made.deck("02"), made.sheet("02")):
        assert {"A tall picture", "A wide picture", r"t = \frac{n}{b} + t_0"} <= set(pdf.alt_texts)
        for text in ("costs $5 or $6", r"\begin{odd} y", "Bold H2O vectors", "vector<float>"):
            assert text in pdf
        assert "[Image: A far picture]" in pdf
        assert [text for text in ("<div", "a remark", "folded hint") if text in pdf] == []


def test_figures_of_any_kind_are_shown_at_the_settings_that_are_presented(made):
    for pdf in (made.deck("02"), made.key):
        assert pdf.alt_texts.count("A plot of its own") == 1 and "bar 23" in pdf
        assert [f"only text {n}' Shown with n: {n}" in pdf for n in (1, 2, 3)] == [
            False,
            True,
            True,
        ]


def test_what_is_too_long_goes_on_to_further_pages_whole(made, faults):
    parts = [f"word{n}." for n in range(400)] + [f"step{n}." for n in range(24)]
    parts += [f"r{y}c{x}end" for x in range(14) for y in range(25 if x < 2 else 3)]
    parts += [f"choice{n}." for n in range(14)] + [f"{WORD} fenced", f"{WORD} = 1"]
    for pdf in (made.deck("02"), made.sheet("02")):
        assert [part for part in parts if part not in pdf] == []
    assert all(f"busy {n} ms" in made.deck("02") for n in range(24))
    for number in ("01", "02"):
        assert faults(made.deck(number), smallest=16, body=20) == []
        assert faults(made.sheet(number)) == []
    assert faults(made.key) == []


def test_another_process_makes_the_same_bytes(made, tmp_path):
    (tmp_path / "matplotlibrc").write_text("font.family: serif\nsavefig.bbox: tight\n")
    elsewhere = {
        "PYTHONHASHSEED": "7",
        "TZ": "Asia/Tokyo",
        "SOURCE_DATE_EPOCH": "86400",
        "MATPLOTLIBRC": str(tmp_path / "matplotlibrc"),
    }
    source = """
        import sys
        from lablib.cli import main
        sys.exit(main(["slides", "--lab", "2", "--course", sys.argv[1], "--out", sys.argv[2]]))
    """
    copy = shutil.copytree(made.folder, tmp_path / "copy")
    with doubles.python(source, copy, tmp_path / "out", env=os.environ | elsewhere) as process:
        assert process.wait(120) == 0
    (deck,) = (tmp_path / "out").iterdir()
    assert deck.read_bytes() == (made.out / deck.name).read_bytes()
