"""Every lab is done by keyboard in a narrow window, saved, and reopened on another server."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from lablib.classroom.cells import read_notebook
from lablib.classroom.course import SHIPPED
from lablib.views import choices
from tests import browser
from tests.browser import CONTROLS, PICTURE

WIDTH = 1024
BROKEN_WORDS = """notebook => {
  const broken = [], range = document.createRange();
  for (const output of notebook.querySelectorAll(".jp-OutputArea-output")) {
    const texts = document.createTreeWalker(output, NodeFilter.SHOW_TEXT);
    while (texts.nextNode())
      for (const word of texts.currentNode.data.matchAll(/\\w{2,}/g)) {
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
      }
  }
  return broken;
}"""


def shown(notebook):
    """What the learner has to come back to: picks, reveals, marks and pictures."""
    text = "\n".join(notebook.locator(".jp-OutputArea").all_inner_texts())
    pictures = notebook.locator(PICTURE).evaluate_all("all => all.map(i => [i.alt, i.src])")
    return re.findall(
        r"(?:Predict\.|Your prediction|You predicted|Solved|Not yet).*", text
    ), pictures


def do_by_keyboard(page, notebook, lab):
    """Shift+Enter through the lab. Pick each second option, and move each cell's last control."""
    for index, source in enumerate(lab.notebook.cells):
        page.keyboard.press("Shift+Enter")
        if source.cell_type != "code":
            continue
        cell = notebook.locator(f"[{browser.INDEX}='{index}']")
        expect(browser.count(cell)).to_have_text(re.compile(r"\d"))
        if ".ask(" in source.source:
            browser.tab_back_to(cell.locator("input").nth(1))
            page.keyboard.press("Space")
            expect(cell).to_contain_text("Your prediction:")
        elif "explore(" in source.source:
            before = cell.locator(PICTURE).get_attribute("src")
            browser.tab_back_to(control := cell.locator(CONTROLS).last)
            place = control.get_attribute("aria-valuenow")
            page.keyboard.press({None: "Space", "0.0": "ArrowRight"}.get(place, "ArrowLeft"))
            expect(cell.locator(PICTURE)).not_to_have_attribute("src", before)
        else:
            continue
        first_run = browser.count(cell).inner_text()
        page.keyboard.press("Shift+Enter")  # The focus is in the cell, so it runs again.
        expect(browser.count(cell)).to_have_text(re.compile(rf"^(?!{re.escape(first_run)})\[\d"))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Today's window and server, and tomorrow's, which get nothing but the saved notebook."""
    browser.require_chromium()
    today, tomorrow = homes = [tmp_path_factory.mktemp("home") for _ in range(2)]
    for home in homes:
        browser.draw_every_cell(home)
    with (
        browser.serving(today, "--no-browser", LABLIB_MODE="recorded") as first,
        browser.serving(tomorrow, "--no-browser", LABLIB_MODE="recorded") as second,
        browser.browsing(WIDTH) as page,
    ):
        other_page = page.context.browser.new_page(viewport=page.viewport_size)
        other_page.set_default_timeout(browser.PATIENCE_S * 1000)
        yield (page, first, today / "my-labs"), (other_page, second, tomorrow / "my-labs")


@pytest.mark.parametrize("lab", SHIPPED.labs(), ids=lambda lab: lab.number)
@pytest.mark.sweep(every=9, rest="thorough")
def test_a_lab_is_done_by_keyboard_and_reopens_whole(servers, lab):
    (page, today, folder), (other_page, tomorrow, other_folder) = servers
    name = lab.path.name
    questions = sum(".ask(" in cell.source for cell in lab.notebook.cells if "outputs" in cell)
    notebook = browser.go_on_to(page, today, name)
    do_by_keyboard(page, notebook, lab)
    assert browser.errors(notebook).all_inner_texts() == []
    assert notebook.evaluate(BROKEN_WORDS) == []
    lines, pictures = left = shown(notebook)
    assert sum(line.startswith("You predicted") for line in lines) == questions > 0
    assert pictures and all(alt for alt, _ in pictures)
    browser.save(page)
    browser.close_notebook(page, today)

    saved = choices.saved_in(read_notebook(folder / name)).values()
    picks = [choice["options"].index(choice["pick"]) for choice in saved if "pick" in choice]
    assert picks == [1] * questions

    shutil.copy(folder / name, other_folder / name)
    notebook = browser.go_on_to(other_page, tomorrow, name)
    expect(notebook.locator(PICTURE)).to_have_count(len(pictures))
    assert shown(notebook) == left
    assert browser.errors(notebook).all_inner_texts() == []
    assert notebook.locator(CONTROLS).count() == 0
    if lab == SHIPPED.labs()[0]:
        browser.run_all(other_page, notebook)
        expect(notebook.locator(PICTURE)).to_have_count(len(pictures))
        assert shown(notebook) == left
    browser.close_notebook(other_page, tomorrow)
