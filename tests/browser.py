"""Runs `lablib start` as a learner would, and drives it with the Chromium that is on PATH."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect, sync_playwright

PATIENCE_S = 120
CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
NO_CHROMIUM = "needs Chromium or Chrome on PATH"
CONTROLS = ".jp-OutputArea :is(input, .widget-toggle-button, .noUi-handle)"
PICTURE = ".jp-OutputArea img"
EDITOR, INDEX = ".cm-content", "data-windowed-list-index"

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-smooth-scrolling",
    "--disable-sync",
    "--no-first-run",
]


@dataclass(frozen=True)
class Server:
    """`address` is the one that the command printed, and `root` its scheme, host and port."""

    process: subprocess.Popen[bytes]
    address: str
    root: str
    token: str


def require_chromium() -> None:
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(NO_CHROMIUM)


@contextmanager
def serving(home: Path, *arguments: str, **variables: str) -> Iterator[Server]:
    """`lablib start` on a free port, run in `home`, which also holds all of Jupyter's settings."""
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "IPYTHONDIR": str(home / "ipython"),
        **variables,
    }
    command = [sys.executable, "-m", "lablib", "start", "--port=0", *arguments]
    log = home / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=home, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        deadline = time.monotonic() + PATIENCE_S
        pattern = re.compile(r"JupyterLab is at ((http://[^/]+)\S+token=(\S+))\s")
        while not (found := pattern.search(printed := log.read_text(errors="replace"))):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start:\n{printed}")
            time.sleep(0.1)
        yield Server(process, found[1], found[2], found[3])
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_S)
        finally:
            process.kill()


def draw_every_cell(home: Path) -> None:
    """JupyterLab otherwise draws only the cells that are in view."""
    settings = home / "config/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "tracker.jupyterlab-settings").write_text(json.dumps({"windowingMode": "none"}))


@contextmanager
def browsing(width: int = 1280, height: int = 1000, scale: float = 1) -> Iterator[Page]:
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
        try:
            page = browser.new_page(
                viewport={"width": width, "height": height}, device_scale_factor=scale
            )
            page.set_default_timeout(PATIENCE_S * 1000)
            yield page
        finally:
            browser.close()


def wait_for_kernel(page: Page) -> None:
    """Until the status bar names a kernel, JupyterLab drops the cells that it is asked to run."""
    expect(page.locator("#jp-main-statusbar")).to_contain_text("(ipykernel) | Idle")


def choose(page: Page, menu: str, command: str) -> None:
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(f".lm-Menu [data-command='{command}']").click()
    expect(page.locator(".lm-Menu")).to_have_count(0)


def open_notebook(page: Page, server: Server, name: str) -> Locator:
    """The notebook, alone in the window, once its kernel is ready."""
    page.goto(f"{server.root}/lab/tree/{name}?token={server.token}&reset")
    wait_for_kernel(page)
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    return page.locator(".jp-Notebook:visible")


def go_on_to(page: Page, server: Server, name: str) -> Locator:
    """The same, but a window whose last notebook has been closed is not loaded again."""
    if page.url == "about:blank" or page.locator(".jp-Notebook").count():
        return open_notebook(page, server, name)
    page.locator(".jp-DirListing-item", has_text=name).dblclick()
    notebook = page.locator(".jp-Notebook:visible")
    expect(notebook.locator(".jp-mod-active")).to_be_visible()
    wait_for_kernel(page)
    return notebook


def close_notebook(page: Page, server: Server) -> None:
    """Discards what was not saved."""
    choose(page, "File", "application:close")
    discard, launcher = page.locator(".jp-Dialog .jp-mod-warn"), page.locator(".jp-Launcher")
    expect(discard.or_(launcher).first).to_be_visible()
    if discard.count():
        discard.click()
    expect(page.locator(".jp-Notebook")).to_have_count(0)
    shut_kernels_down(page, server)


def run_all(page: Page, notebook: Locator) -> None:
    """Return once every cell has run, or one has failed, and the widgets are drawn."""
    choose(page, "Run", "runmenu:run-all")
    with_code = notebook.locator(
        ".jp-CodeCell", has=page.locator(EDITOR, has_text=re.compile(r"\w"))
    )
    finished = count(with_code.last).filter(has_text=re.compile(r"\d"))
    expect(finished.or_(errors(notebook)).first).to_be_attached()
    expect(notebook.get_by_text("Loading widget...")).to_have_count(0)


def errors(notebook: Locator) -> Locator:
    """Tracebacks, warnings, and widgets that failed to draw."""
    kinds = ["application/vnd.jupyter.stderr", "application/vnd.jupyter.error"]
    printed = notebook.locator(", ".join(f"[data-mime-type='{kind}']" for kind in kinds))
    return printed.or_(notebook.get_by_text(re.compile("model not found|Error displaying widget")))


def cell(notebook: Locator, code: str) -> Locator:
    """The first code cell that holds this text."""
    return notebook.locator(".jp-CodeCell", has=notebook.page.locator(EDITOR, has_text=code)).first


def explorers(notebook: Locator) -> Locator:
    """Each cell that has controls."""
    return notebook.locator(".jp-CodeCell", has=notebook.page.locator(EDITOR, has_text="explore("))


def count(cell: Locator) -> Locator:
    """A code cell's prompt, such as [7]."""
    return cell.locator(".jp-InputPrompt")


def run(cell: Locator, source: str | None = None, key: str = "Shift+Enter") -> None:
    """Run a cell by keyboard, after typing over its code if `source` is given."""
    before = count(cell).inner_text()
    panel = cell.evaluate("cell => cell.closest('.jp-NotebookPanel').id")
    pinned = cell.page.locator(f"[id='{panel}'] [{INDEX}='{cell.get_attribute(INDEX)}']:visible")
    cell.locator(EDITOR).focus()
    if source is not None:
        cell.page.keyboard.press("ControlOrMeta+a")
        cell.page.keyboard.insert_text(source)
    cell.page.keyboard.press(key)
    expect(count(pinned)).to_have_text(re.compile(rf"^(?!{re.escape(before)})\[\d+\]"))


def tab_back_to(target: Locator) -> None:
    """Press Shift+Tab until this element has the focus."""
    target.wait_for()
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        target.page.keyboard.press("Shift+Tab")
    raise AssertionError("Shift+Tab does not reach the control")


def restart_kernel(page: Page) -> None:
    choose(page, "Kernel", "kernelmenu:restart")
    with page.expect_response(re.compile("/restart")):
        page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.locator(".jp-Dialog")).to_have_count(0)
    wait_for_kernel(page)


def save(page: Page) -> None:
    def is_the_save(response):
        return response.request.method == "PUT" and "/api/contents/" in response.url

    with page.expect_response(is_the_save):
        page.keyboard.press("ControlOrMeta+s")


def in_file_browser(page: Page, name: str, command: str) -> None:
    """Choose from the menu of a file."""
    listed(page, name).click(button="right")
    page.locator(f".lm-Menu [data-command='{command}']").click()


def listed(page: Page, name: str) -> Locator:
    return page.locator(".jp-DirListing-item", has=page.get_by_text(name, exact=True))


def drag_into(page: Page, name: str, folder: str) -> None:
    listed(page, name).click()
    page.mouse.down()
    box = listed(page, folder).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 3, box["y"] + box["height"] / 2, steps=8)
    expect(listed(page, folder)).to_have_class(re.compile("jp-mod-dropTarget"))
    page.mouse.up()
    expect(listed(page, name)).to_have_count(0)


def switch_to(page: Page, name: str) -> Locator:
    """Open a notebook from the file browser, beside those that are open already."""
    page.locator("[data-command='filebrowser:refresh']").first.click()
    listed(page, name).dblclick()
    expect(current_tab(page)).to_have_text(name)
    return ready_notebook(page)


def current_tab(page: Page) -> Locator:
    return page.locator("#jp-main-dock-panel .lm-TabBar-tab.lm-mod-current")


def ready_notebook(page: Page) -> Locator:
    """The current tab's notebook. To Playwright, those behind it are visible too."""
    panel = page.locator(f"[id='{current_tab(page).get_attribute('data-id')}']")
    panel.locator(".jp-InputPrompt").first.click()
    expect(panel.locator(".jp-Toolbar-kernelName")).to_contain_text("ipykernel")
    wait_for_kernel(page)
    return panel.locator(".jp-Notebook")


def give_name(page: Page, command: str, name: str) -> Locator:
    """Rename the current notebook, or Save As and discard the original's unsaved changes."""
    choose(page, "File", command)
    page.locator(".jp-Dialog input[type=text], .jp-Dialog input:not([type])").fill(name)
    page.locator(".jp-Dialog .jp-mod-accept").click()
    if command == "docmanager:save-as":
        page.locator(".jp-Dialog .jp-mod-warn").click()
    expect(current_tab(page)).to_have_text(Path(name).name)
    return ready_notebook(page)


def set_theme(home: Path, theme: str) -> None:
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "themes.jupyterlab-settings").write_text(json.dumps({"theme": theme}))


def shut_kernels_down(page: Page, server: Server) -> None:
    sessions, token = f"{server.root}/api/sessions", {"Authorization": f"token {server.token}"}
    for session in page.request.get(sessions, headers=token).json():
        page.request.delete(f"{sessions}/{session['id']}", headers=token)
