"""The labs in JupyterLab, under headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect

from lablib.classroom import course
from tests import browser

LAB = next(lab for lab in course.labs() if lab.number == "03")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    if browser.CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(browser.NO_CHROMIUM)
    home = tmp_path_factory.mktemp("home")
    browser.draw_every_cell(home)
    return home


@pytest.fixture(scope="module")
def server(home):
    with browser.serving(home, "--no-browser", LABLIB_MODE="recorded") as server:
        yield server


@pytest.fixture
def page(server):
    with browser.browsing() as page:
        yield page


def test_the_printed_address_opens_the_first_lab_with_its_diagram_and_no_pop_up(server, page):
    page.goto(server.address)
    expect(page.locator(".jp-Notebook h1")).to_contain_text(course.labs()[0].title)
    browser.wait_for_kernel(page)
    expect(page.locator(".jp-RenderedMarkdown img").first).not_to_have_js_property(
        "naturalWidth", 0
    )
    expect(page.locator(".jp-OutputArea-output")).to_have_count(0)
    expect(page.locator(".jp-CodeCell .cm-lineNumbers").first).to_be_visible()
    assert page.locator(".Toastify__toast, .jp-Dialog").count() == 0


def test_a_learner_runs_a_lab_moves_its_controls_and_predicts(server, page):
    notebook = browser.open_notebook(page, server, LAB.path.name)
    browser.run_all(page, notebook)
    assert browser.errors(notebook).all_inner_texts() == []

    explorer = browser.explorers(notebook).filter(has=page.locator(".noUi-handle")).first
    picture, handle = explorer.locator("img"), explorer.locator(".noUi-handle").first
    key = "ArrowLeft" if float(handle.get_attribute("aria-valuenow")) else "ArrowRight"
    for move in (
        lambda: handle.press(key),
        lambda: explorer.locator(".widget-toggle-button").nth(1).click(),
    ):
        before = picture.get_attribute("src")
        move()
        expect(picture).not_to_have_attribute("src", before)
        assert "recorded on" in picture.get_attribute("alt")

    reveal = notebook.locator(".jp-CodeCell", has_text=".reveal(").first
    expect(reveal).to_contain_text("You made no prediction.")
    notebook.locator(".widget-radio-box input").first.check()
    reveal.locator(".cm-content").press("Control+Enter")
    expect(reveal).to_contain_text("You predicted")


def test_a_saved_notebook_shows_its_pictures_before_it_is_run(home, server, page):
    shutil.copy(LAB.path, home / "my-labs" / "saved.ipynb")
    outputs = [output for cell in LAB.notebook.cells for output in cell.get("outputs", [])]
    saved = sum("image/png" in output.get("data", {}) for output in outputs)
    assert saved > 0, "the lab was saved without its pictures"

    notebook = browser.open_notebook(page, server, "saved.ipynb")
    pictures = notebook.locator(".jp-OutputArea .jp-RenderedImage img")
    expect(pictures).to_have_count(saved)
    for picture in pictures.all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)
    assert browser.errors(notebook).all_inner_texts() == []


def test_without_the_token_there_is_only_a_login_page(server, page):
    assert page.request.get(f"{server.root}/api/contents").status == 403
    page.goto(f"{server.root}/lab/tree/{LAB.path.name}")
    assert page.url.startswith(f"{server.root}/login")
