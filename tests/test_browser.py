"""The labs in JupyterLab, under headless Chromium."""

import re
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from lablib.classroom.course import SHIPPED
from lablib.course.clocks import lesson as clocks
from tests import browser
from tests.browser import CONTROLS, PICTURE

LAB = next(lab for lab in SHIPPED.labs() if lab.number == "03")
BACKGROUND = "element => getComputedStyle(element.closest('[style*=background]')).backgroundColor"
SHORT_LAB = [
    'from lablib.classroom import Question, explore\nQuestion("Colour?", ["red", "blue"], str)',
    'Question("Drink?", ["tea", "milk"], str)',
    'explore(lambda shade: len(shade), shade=["light", "dark"])',
]


def source_of(number, text):
    return next(c.source for c in SHIPPED.labs([number])[0].notebook.cells if text in c.source)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    browser.require_chromium()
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
    expect(page.locator(".jp-Notebook h1")).to_contain_text(SHIPPED.labs()[0].title)
    browser.wait_for_kernel(page)
    expect(page.locator(".jp-RenderedMarkdown img").first).not_to_have_js_property(
        "naturalWidth", 0
    )
    expect(page.locator(".jp-OutputArea-output")).to_have_count(0)
    expect(page.locator(".jp-CodeCell .cm-lineNumbers").first).to_be_visible()
    assert page.locator(".Toastify__toast, .jp-Dialog").count() == 0


@pytest.fixture
def open_copy(home, server, page, request):
    """Opens a blank copy of a lab, which no other test has touched, and runs its first cell."""

    def opened(number):
        name = f"{number} {request.node.name[:40]}.ipynb"
        shutil.copy(home / "my-labs" / SHIPPED.labs([number])[0].path.name, home / "my-labs" / name)
        notebook = browser.open_notebook(page, server, name)
        browser.run(browser.cell(notebook, "import lablib"))
        return notebook

    return opened


def test_a_pick_and_a_setting_survive_a_rerun_a_restart_and_run_all(open_copy, page):
    notebook = open_copy("00")
    question, reveal = (browser.cell(notebook, f"reachable.{call}") for call in ("ask", "reveal"))
    browser.run(question)
    question.get_by_label("three").click()
    browser.run(question)
    expect(question.get_by_label("three")).to_be_checked()

    controls = browser.explorers(notebook).first
    browser.run(controls)
    controls.locator(".noUi-handle").press("ArrowRight")
    expect(controls).to_contain_text("size: 16 MiB")
    browser.run(controls)
    expect(controls.locator(".widget-readout")).to_have_text("16 MiB")

    browser.restart_kernel(page)
    expect(notebook.locator(f"{CONTROLS} >> visible=true")).to_have_count(0)
    expect(controls.get_by_text("Run All Above Selected Cell")).to_be_visible()
    browser.run_all(page, notebook)
    assert browser.errors(notebook).all_inner_texts() == []
    expect(reveal).to_contain_text("You predicted it.")
    expect(question.get_by_label("three")).to_be_checked()
    expect(question.get_by_label("two")).to_be_disabled()
    expect(controls.locator(".widget-readout")).to_have_text("16 MiB")


def test_with_no_kernel_a_control_gives_way_to_advice_that_brings_it_back(open_copy, server, page):
    notebook = open_copy("00")
    name = browser.current_tab(page).inner_text()
    question, controls = browser.cell(notebook, "reachable.ask"), browser.explorers(notebook).first
    browser.run(question)
    expect(question.get_by_label("three")).to_be_visible()
    browser.run(controls)
    controls.locator(".noUi-handle").press("ArrowRight")
    expect(controls).to_contain_text("size: 16 MiB")
    picture = controls.locator(PICTURE).get_attribute("src")
    browser.choose(page, "Kernel", "kernelmenu:shutdown")
    expect(notebook.locator(f"{CONTROLS} >> visible=true")).to_have_count(0)
    expect(question.get_by_text("how many kinds").locator("visible=true")).to_have_count(1)
    browser.save(page)
    browser.close_notebook(page, server)

    browser.switch_to(page, name)
    advice = controls.get_by_text("To use this again, click here")
    advice.click()
    for item in advice.locator("b").inner_text().split(" > "):
        page.get_by_role("menuitem", name=item, exact=True).click()
    expect(browser.cell(notebook, "cpu_read.reveal")).to_contain_text("Measured")
    browser.run(controls)
    expect(controls.locator(".widget-readout")).to_have_text("16 MiB")
    expect(controls.locator(PICTURE)).to_have_attribute("src", picture)
    assert browser.errors(notebook).all_inner_texts() == []
    expect(browser.count(browser.cell(notebook, "kernel_read.reveal"))).to_have_text("[ ]:")


def test_a_prediction_is_judged_by_the_question_and_explained_only_by_its_reveal(open_copy):
    notebook = open_copy("01")
    experiment = browser.cell(notebook, "def time_set")
    source = source_of("01", "def time_set")
    explanation = clocks.returns.explanation("under a tenth").split()[:5]
    explained = notebook.get_by_text(" ".join(explanation).replace("*", "").replace("`", ""))

    browser.run(browser.cell(notebook, "returns.ask"))
    notebook.get_by_label("under a tenth").click()
    expect(notebook).to_contain_text("Your prediction: under a tenth.")
    browser.run(experiment, source.replace("cupyx.empty_pinned", "np.empty"))
    expect(explained).to_have_count(0)
    browser.run(reveal := browser.cell(notebook, "returns.reveal"))
    expect(reveal).to_contain_text("Your edit of it gave: nearly all.")
    expect(explained).to_be_visible()

    browser.run(browser.cell(notebook, "pinning.ask"), 'lesson.pinning.ask("much less")')
    browser.run(browser.cell(notebook, "pinning.reveal"))
    right, wrong = notebook.get_by_text("You predicted it."), notebook.get_by_text("You predicted:")
    assert right.inner_text()[0] != wrong.inner_text()[0]
    assert right.evaluate(BACKGROUND) != wrong.evaluate(BACKGROUND)


def test_the_learners_own_repair_is_drawn_beside_the_recorded_ones(open_copy, page):
    notebook = open_copy("08")
    solved = SHIPPED.lab("08").solutions.read_text()
    own = solved[solved.index("def my_pipeline") : solved.index("marks = ")]
    own = own.replace("down.synchronize()", "cp.cuda.Device().synchronize()")
    own += "lesson.repair.mark(my_pipeline)"
    browser.run(answer := browser.cell(notebook, "def my_pipeline"), own)
    expect(answer).to_contain_text("Solved")
    expect(answer.locator(PICTURE).last).to_have_attribute("alt", re.compile("not a measurement"))

    browser.run_all(page, notebook)
    assert browser.errors(notebook).all_inner_texts() == []
    versions = browser.explorers(notebook).last
    expect(versions.locator(PICTURE)).to_have_attribute("alt", re.compile("not a measurement"))
    versions.get_by_role("button", name="before", exact=True).press("Space")
    expect(versions.locator(PICTURE)).to_have_attribute("alt", re.compile("race.*recorded on"))


def test_a_saved_notebook_shows_its_pictures_before_it_is_run(home, server, page):
    shutil.copy(LAB.path, home / "my-labs" / "saved.ipynb")
    outputs = [output for cell in LAB.notebook.cells for output in cell.get("outputs", [])]
    saved = sum("image/png" in output.get("data", {}) for output in outputs)
    assert saved > 0, "the lab was saved without its pictures"

    notebook = browser.open_notebook(page, server, "saved.ipynb")
    pictures = notebook.locator(PICTURE)
    expect(pictures).to_have_count(saved)
    for picture in pictures.all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)
        assert picture.get_attribute("alt")
    assert browser.errors(notebook).all_inner_texts() == []


@pytest.fixture
def folder(home, server, page, request):
    """A folder with the short `lab.ipynb` and an empty `done`. Its kernels end with the test."""
    folder = home / "my-labs" / request.node.name[5:30]
    (folder / "done").mkdir(parents=True)
    fresh_copy(folder)
    yield folder
    browser.shut_kernels_down(page, server)


def fresh_copy(folder):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = new_notebook(cells=[new_code_cell(code) for code in SHORT_LAB], metadata=kernel)
    nbformat.write(notebook, folder / "lab.ipynb")


def state(notebook):
    """Clear and run the short lab, and give its picks and its setting."""
    browser.choose(notebook.page, "Edit", "editmenu:clear-all")
    expect(notebook.locator(".jp-OutputArea-output")).to_have_count(0)
    browser.run_all(notebook.page, notebook)
    expect(notebook.locator(".widget-toggle-button.mod-active")).to_be_visible()
    assert browser.errors(notebook).all_inner_texts() == []
    text = notebook.inner_text()
    return re.findall(r"(?:Your prediction: |\nshade: )(\w+)", text)


def pick(notebook, option):
    notebook.get_by_label(option, exact=True).click()
    expect(notebook).to_contain_text(f"Your prediction: {option}.")


def darken(notebook):
    notebook.get_by_role("button", name="dark").click()
    expect(notebook).to_contain_text("shade: dark")


def test_unsaved_picks_follow_a_duplicate_a_rename_a_move_and_save_as(folder, server, page):
    notebook = browser.open_notebook(page, server, f"{folder.name}/lab.ipynb")
    assert state(notebook) == ["light"]
    pick(notebook, "red")
    darken(notebook)

    browser.in_file_browser(page, "lab.ipynb", "filebrowser:duplicate")
    browser.switch_to(page, "lab-Copy1.ipynb")
    notebook = browser.give_name(page, "docmanager:rename", "mine.ipynb")
    assert state(notebook) == ["red", "dark"]
    pick(notebook, "blue")

    browser.drag_into(page, "mine.ipynb", "done")
    pick(notebook, "tea")
    browser.save(page)
    browser.restart_kernel(page)
    assert state(notebook) == ["blue", "tea", "dark"]

    notebook = browser.give_name(page, "docmanager:save-as", f"{folder.name}/other.ipynb")
    assert state(notebook) == ["blue", "tea", "dark"]
    pick(notebook, "milk")
    assert state(browser.switch_to(page, "lab.ipynb")) == ["red", "dark"]
    browser.listed(page, "done").dblclick()
    assert state(browser.switch_to(page, "mine.ipynb")) == ["blue", "tea", "dark"]


def test_a_fresh_copy_is_blank_while_the_renamed_lab_is_picked_in(folder, server, page):
    notebook = browser.open_notebook(page, server, f"{folder.name}/lab.ipynb")
    state(notebook)
    pick(notebook, "red")
    notebook = browser.give_name(page, "docmanager:rename", "old.ipynb")
    fresh_copy(folder)
    pick(notebook, "tea")
    notebook = browser.switch_to(page, "lab.ipynb")
    assert state(notebook) == ["light"]

    # Outside Jupyter, a rename leaves the kernel with the old name, so the next copy gets it.
    pick(notebook, "blue")
    (folder / "lab.ipynb").rename(folder / "done" / "moved.ipynb")
    fresh_copy(folder)
    darken(notebook)
    assert state(browser.switch_to(page, "old.ipynb")) == ["red", "tea", "light"]
    assert state(browser.open_notebook(page, server, f"{folder.name}/lab.ipynb")) == ["light"]
    browser.listed(page, "done").dblclick()
    assert state(browser.switch_to(page, "moved.ipynb")) == ["blue", "dark"]


def test_the_first_releases_file_follows_its_notebook_and_goes_with_it(folder, server, page):
    def ask_server(method, name, **body):
        address = f"{server.root}/api/contents/{folder.name}/{name}".rstrip("/")
        token = {"Authorization": f"token {server.token}"}
        assert page.request.fetch(address, method=method, data=body, headers=token).ok

    (folder / ".lablib").mkdir()
    (folder / ".lablib/lab.ipynb.json").write_text('[{"name": "Colour?", "pick": "blue"}]')
    ask_server("PATCH", "lab.ipynb", path=f"{folder.name}/done/moved.ipynb")
    ask_server("POST", "", copy_from=f"{folder.name}/done/moved.ipynb")
    without_outputs = nbformat.read(folder / "moved.ipynb", 4)
    ask_server("PUT", "moved.ipynb", type="notebook", content=without_outputs)
    notebook = browser.open_notebook(page, server, f"{folder.name}/moved.ipynb")
    assert state(notebook) == ["blue", "light"]

    fresh_copy(folder)
    (folder / ".lablib/lab.ipynb.json").write_text('[{"name": "Colour?", "pick": "red"}]')
    ask_server("DELETE", "lab.ipynb")
    ask_server("GET", "done")  # The server tidies up just after it has answered.
    assert list(folder.glob("**/.lablib/*")) == []


def test_without_the_token_there_is_only_a_login_page(server, page):
    assert page.request.get(f"{server.root}/api/contents").status == 403
    page.goto(f"{server.root}/lab/tree/{LAB.path.name}")
    assert page.url.startswith(f"{server.root}/login")
