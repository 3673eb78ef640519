"""Run the labs in JupyterLab, save them as page-sized screenshots, and rebuild jupyterlab.png.

From the project folder: uv run python -m images.screenshots [--out DIR] [NUMBER ...]
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from lablib.classroom.course import SHIPPED
from tests import browser

README_LAB = "09"
README_PICTURE = Path(__file__).with_name("jupyterlab.png")
_OVERLAP = 60


def save_pages(page: Page, notebook: Locator, stem: Path) -> None:
    scroller = notebook.locator(".jp-WindowedPanel-outer")
    height = scroller.evaluate("view => view.clientHeight")
    end = notebook.locator(".jp-Cell").last.evaluate("cell => cell.offsetTop + cell.offsetHeight")
    for number, top in enumerate(range(0, end, height - _OVERLAP), 1):
        scroller.evaluate("(view, top) => view.scrollTo(0, top)", top)
        page.wait_for_timeout(300)  # Editors colour their code once they are in view.
        scroller.screenshot(path=f"{stem}-{number:02}.png")


def save_readme_picture(page: Page, notebook: Locator) -> None:
    """The notebook's tab, from the prose above its first player to that player, won."""
    cell = notebook.locator(".jp-CodeCell", has=page.locator("streamsan-player")).first
    player = cell.locator("streamsan-player").first
    for move in json.loads(player.get_attribute("data-game") or "")["losingOrder"]:
        player.locator(f".lane button[value='{move}']").click()
    expect(player.get_by_role("status")).to_contain_text("You win")
    prose = cell.locator("xpath=preceding-sibling::*[contains(@class, 'jp-MarkdownCell')][1]")
    bottom = cell.evaluate("cell => cell.offsetTop + cell.offsetHeight")
    height = bottom - prose.evaluate("cell => cell.offsetTop")
    scroller = notebook.locator(".jp-WindowedPanel-outer")
    frame = scroller.evaluate("view => innerHeight - view.clientHeight")
    page.set_viewport_size({"width": 1280, "height": height + frame + 10})
    page.wait_for_timeout(500)
    prose.evaluate("cell => cell.scrollIntoView()")
    page.mouse.move(0, 0)
    page.wait_for_timeout(500)
    page.locator("#jp-main-dock-panel").screenshot(path=README_PICTURE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", metavar="NUMBER", help="default: every lab")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a temporary folder")
    options = parser.parse_args()
    if browser.CHROMIUM is None:
        parser.error(browser.NO_CHROMIUM)
    if unknown := set(options.numbers) - {lab.number for lab in SHIPPED.labs()}:
        parser.error(f"there is no lab {min(unknown)}")
    out = options.out or Path(tempfile.mkdtemp(prefix="screenshots-"))
    out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("LABLIB_MODE", "recorded")

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        browser.draw_every_cell(Path(folder))
        with browser.serving(Path(folder), "--no-browser") as server, browser.browsing() as page:
            for lab in SHIPPED.labs():
                if options.numbers and lab.number not in options.numbers:
                    continue
                page.set_viewport_size({"width": 1280, "height": 1700})
                notebook = browser.open_notebook(page, server, lab.path.name)
                browser.run_all(page, notebook)
                errors = browser.errors(notebook).all_inner_texts()
                failed |= bool(errors)
                save_pages(page, notebook, out / lab.number)
                if lab.number == README_LAB and not errors:
                    save_readme_picture(page, notebook)
                print(f"{out / lab.number}-*.png", *errors, sep="\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
