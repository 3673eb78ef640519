"""The player as a learner uses it: in JupyterLab, and on the page of `lablib check --html`."""

import json
import random
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import lablib
from lablib.cli import main
from streamsan.play.data import game_data
from streamsan.play.element import element, script
from tests.checker.strategies import LIFE, POINTERS, WAITS, WORK, random_program
from tests.play.board import Board

expect = pytest.importorskip("playwright.sync_api").expect
browser = pytest.importorskip("tests.browser")
pytestmark = pytest.mark.slow

RACE = """\
def race():
    import cupy as cp
    side = cp.cuda.Stream(non_blocking=True)
    x = cp.full(8, 3.0)
    cp.cuda.Device().synchronize()
    with side:
        y = x * 2
    x.fill(7)
    side.synchronize()
"""
POOL = RACE.replace("race", "pool").replace("x.fill(7)", "del x\n    z = cp.full(8, 7.0)")
SAFE = RACE.replace("race", "safe").replace("x.fill(7)", "side.synchronize()\n    x.fill(7)")
GRAPH = """\
def graph():
    import cupy as cp
    with cp.cuda.Stream(non_blocking=True) as side:
        x, y = cp.full(8, 3.0), cp.empty(8)
        side.begin_capture()
        cp.multiply(x, 2, out=y)
        double = side.end_capture()
        del x
        z = cp.full(8, 7.0)
        double.launch()
        side.synchronize()
"""
CHECKED_CELLS = [
    "%load_ext streamsan",
    "import cupy as cp, cupyx\nhost, x = cupyx.zeros_pinned(8), cp.empty(8)\ns = cp.cuda.Stream()",
    "host[:] = 1\nx.set(host, stream=s)\nhost[:] = 2\nx.set(host, stream=s)",
    "import torch\nt = torch.zeros(8, device='cuda')\nh = torch.ones(8).pin_memory()",
    "t.copy_(h, non_blocking=True)\nh += 1\nt.copy_(h, non_blocking=True);",
]
WINS_RACE, WINS_POOL = "1211123", "12111123"
"""The keys: 1 is the CPU, 2 the default stream, and 3 is side."""
WRONG = "read [7. 7. 7. ...] from x. It should read [3. 3. 3. ...]."
START = "You are the scheduler."
PLAYER = "streamsan-player"
HAS_FOCUS = "element => element === document.activeElement"
SCROLLS_SIDEWAYS = """player => {
    const boxes = [...player.shadowRoot.querySelectorAll(".player, .lane, .status")];
    for (let box = player; box; box = box.parentElement) {
        boxes.push(box);
        if (box.matches(".jp-Notebook")) break;
    }
    return boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.className);
}"""
IS_ON_TOP = """status => {
    const { left, top, bottom } = status.getBoundingClientRect();
    const at = y => status.getRootNode().elementFromPoint(left + 8, y);
    return [top + 2, bottom - 2].every(y => status.contains(at(y)));
}"""


@pytest.fixture
def page():
    browser.require_chromium()
    with browser.browsing(width=1024, height=768) as page:
        failures = []
        page.on("pageerror", failures.append)
        yield page
        # JupyterLab's own code is loaded from /static, and a player's is part of the page.
        assert not [error for error in failures if "/static/" not in (error.stack or "")]


def playing(source):
    """A cell that prints a function's report, and shows its player."""
    name = re.match(r"def (\w+)", source)[1]
    shows = f"program = lablib.trace({name})\nprint(lablib.check(program))\nlablib.play(program)"
    return new_code_cell(f"{source}\nimport lablib\n{shows}")


def write_notebook(home, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (home / "work").mkdir()
    nbformat.write(new_notebook(cells=list(cells), metadata=kernel), home / "work" / "mine.ipynb")
    browser.draw_every_cell(home)


def serving(home):
    return browser.serving(home, "work", "--no-browser", LABLIB_MODE="recorded")


def status(place):
    return place.locator(PLAYER).get_by_role("status")


def button(place, name):
    return place.locator(PLAYER).get_by_role("button", name=name, exact=True)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(target):
    target.wait_for()
    for _ in range(10):
        target.page.keyboard.press("Tab")
        if target.evaluate("element => element.matches(':focus')"):
            return
    raise AssertionError("Tab does not reach the control")


def run_and_enter(cell):
    """Run the cell that has the focus, and go on to its new player."""
    before = browser.count(cell).inner_text()
    press(cell.page, "Control+Enter")
    expect(browser.count(cell)).to_have_text(re.compile(rf"^(?!{re.escape(before)})\[\d+\]"))
    expect(status(cell)).to_contain_text(START)
    tab_to(button(cell, "Show me"))


def paste_the_fix(cell):
    """Leave the player, and put the printed line where the report says."""
    printed = cell.locator(".jp-OutputArea-output pre", has_text="Fix:").inner_text()
    line, fix = re.search(r"Before line (\d+).*, add:\n(.*\n)", printed).groups()
    press(cell.page, "Escape", "Enter", "ControlOrMeta+Home", *["ArrowDown"] * (int(line) - 1))
    cell.page.keyboard.insert_text(fix)


def test_cells_are_checked_and_a_pasted_fix_quiets_its_cell_in_both_libraries(tmp_path, page):
    pytest.importorskip("torch")
    write_notebook(tmp_path, *map(new_code_cell, CHECKED_CELLS))
    with serving(tmp_path) as server:
        notebook = browser.open_notebook(page, server, "mine.ipynb")
        load, *cells = notebook.locator(".jp-Cell").all()
        browser.run(load)
        expect(load).to_contain_text("come from the CPU")
        for set_up, racy in cells[:2], cells[2:]:
            browser.run(set_up)
            expect(set_up.locator(".jp-OutputArea-output")).to_have_count(0)
            run_and_enter(racy)
            press(page, "Enter")
            expect(status(racy)).to_contain_text("Wrong value")
            paste_the_fix(racy)
            browser.run(racy, key="Control+Enter")
            expect(racy.locator(".jp-OutputArea-output")).to_have_count(0)


def test_by_keyboard_a_fault_is_won_and_mended_and_then_played_with_no_kernel(tmp_path, page):
    write_notebook(tmp_path, *map(playing, [RACE, POOL, GRAPH, POOL]))
    with serving(tmp_path) as server:
        notebook = browser.open_notebook(page, server, "mine.ipynb")
        race, pool, graph, unmended = notebook.locator(".jp-Cell").all()
        for cell, keys in (race, WINS_RACE), (pool, WINS_POOL):
            run_and_enter(cell)
            press(page, *keys)
            expect(status(cell)).to_contain_text(f"You win in {len(keys)} moves.")
            expect(status(cell)).to_contain_text(WRONG)
            paste_the_fix(cell)
            run_and_enter(cell)
            press(page, *keys[:-2], "1", "2")  # The fix is one more move of the CPU.
            expect(status(cell)).to_have_text(
                re.compile(
                    r"Barred\. Line \d makes the default stream wait for the kernel on line 7"
                )
            )
            press(page, "3", "2", "1", "1")
            expect(status(cell)).to_contain_text("every read was right")
            press(page, "Escape", "ArrowDown")

        run_and_enter(graph)
        press(page, *"1111222")
        expect(status(graph)).to_contain_text(WRONG)
        paste_the_fix(graph)
        run_and_enter(graph)
        press(page, *"1111222", "1", "1")
        expect(status(graph)).to_contain_text("every read was right")
        press(page, "Escape", "ArrowDown")

        run_and_enter(unmended)
        press(page, *"abddmxz4", "ArrowUp", "1", "2", "u")
        expect(status(unmended)).to_contain_text("Move 1.")
        tab_to(button(unmended, "Run line 5"))
        press(page, "2", "Enter", "Space")
        expect(status(unmended)).to_contain_text("Move 4.")
        browser.save(page)
        press(page, *["Tab"] * 4)
        assert not unmended.locator(PLAYER).evaluate(HAS_FOCUS)
        expect(notebook.locator(".jp-Cell")).to_have_count(4)
        expect(notebook.locator(".jp-CodeCell")).to_have_count(4)
        page.goto("about:blank")

    settings = tmp_path / "config/lab/user-settings/@jupyterlab/notebook-extension"
    no_kernel = {"windowingMode": "none", "autoStartDefaultKernel": False}
    (settings / "tracker.jupyterlab-settings").write_text(json.dumps(no_kernel))
    with serving(tmp_path) as server:
        page.goto(f"{server.root}/lab?token={server.token}&reset")
        browser.listed(page, "mine.ipynb").click(button="right")
        page.locator(".lm-Menu").get_by_text("Open With").click()
        page.locator(".lm-Menu").get_by_text("Notebook (no kernel)").click()
        expect(page.locator(".jp-Toolbar-kernelName")).to_have_text("No Kernel")
        expect(status(unmended)).to_contain_text(START)
        press(page, *["ArrowDown"] * 3)
        tab_to(button(unmended, "Show me"))
        press(page, *WINS_POOL)
        expect(status(unmended)).to_contain_text(WRONG)
        kernels = page.request.get(f"{server.root}/api/kernels?token={server.token}")
        assert kernels.json() == []


def test_by_mouse_in_a_dark_and_narrow_window(tmp_path, page):
    long_name = "a_name_that_is_far_too_long_to_fit_" * 3
    write_notebook(tmp_path, playing(POOL.replace("y =", f"{long_name} =")), playing(SAFE))
    browser.set_theme(tmp_path, "JupyterLab Dark")
    with serving(tmp_path) as server:
        notebook = browser.open_notebook(page, server, "mine.ipynb")
        browser.run_all(page, notebook)
        expect(page.locator(".jp-DirListing")).to_be_visible()
        pool, safe = notebook.locator(".jp-Cell").nth(0), notebook.locator(".jp-Cell").nth(1)
        player = pool.locator(PLAYER)

        moves = "line 4, the kernel on line 4, line 5, line 7, line 8, line 9, the kernel on line 9"
        for move in [*moves.split(", "), "the kernel on line 7"]:
            button(pool, f"Run {move}").click()
            assert player.evaluate(SCROLLS_SIDEWAYS) == []
        expect(status(pool)).to_contain_text("★ You win")
        expect(player.locator("tr", has_text="✗ wrong")).to_contain_text("[7. 7. 7. ...]")
        expect(player.get_by_role("region", name="side")).to_contain_text("✗ kernel reads x")
        expect(player.locator(".memory")).to_contain_text("in the block that x had")
        expect(status(pool)).to_have_css("color", re.compile(r"rgba?\(255, 255, 255"))

        for name in ".memory", ".lanes":
            player.locator(name).evaluate("part => part.scrollIntoView()")
            page.wait_for_function(IS_ON_TOP, arg=status(pool).element_handle())
        expect(status(pool)).to_have_css("background-color", "rgb(17, 17, 17)")

        button(pool, "Undo").click()
        expect(status(pool)).to_contain_text("Move 7.")
        expect(player.locator("tr", has_text="● changed")).to_contain_text("[7. 7. 7. ...]")
        button(pool, "Start again").click()
        expect(status(pool)).to_contain_text(START)
        button(pool, "Show me").click()
        expect(status(pool)).to_contain_text("This order wins in 8 moves.")

        button(safe, "Show me").click()
        expect(status(safe)).to_contain_text("No order wins: this program is safe.")
        safe.get_by_text("Memory", exact=True).click()
        press(page, "1")  # In the notebook, this key would make the cell a heading.
        expect(status(safe)).to_contain_text("Move 1.")
        expect(safe.locator(".cpu")).to_contain_text("⊘ Line 5 waits for the kernel on line 4")
        expect(safe.locator(".cpu li", has_text="✓")).to_contain_text("x = cp.full")
        expect(safe.locator(".cpu li", has_text="▶")).to_contain_text("synchronize")
        expect(button(safe, "Run line 5")).to_have_css("border-style", "dashed")
        expect(button(safe, "Run the kernel on line 4")).to_have_css("border-style", "solid")
        button(safe, "Run line 5").click(force=True)
        expect(status(safe)).to_contain_text("Barred. Line 5 waits")

        before = browser.count(safe).inner_text()
        press(page, "Shift+Enter")
        expect(browser.count(safe)).not_to_have_text(before)


def test_an_untrusted_notebook_shows_the_still_picture(tmp_path, page, monkeypatch):
    def race():
        import cupy as cp

        x = cp.full(8, 3.0)
        with cp.cuda.Stream(non_blocking=True):
            x.fill(7)

    shown, player = [], lablib.play(lablib.trace(race))
    monkeypatch.setattr("lablib.views.picture.display_bundle", shown.append)
    player._ipython_display_()
    ((data, metadata),) = shown
    output = new_output("display_data", data, metadata=metadata)
    write_notebook(tmp_path, new_code_cell("", outputs=[output]))
    with serving(tmp_path) as server:
        output = browser.open_notebook(page, server, "mine.ipynb").locator(".jp-OutputArea-output")
        image = output.get_by_alt_text(player.report.picture.alt)
        assert image.evaluate("image => image.naturalWidth") > image.bounding_box()["width"] > 400
        assert output.inner_text().strip() == ""
        expect(output.get_by_role("button")).to_have_count(0)


def page_of(folder, source, name="script.py"):
    (folder / name).write_text(source, encoding="utf-8")
    assert main(["check", "--html", str(folder / "page.html"), str(folder / name)]) == 1
    return (folder / "page.html").as_uri()


def test_the_page_asks_for_nothing_and_marks_the_source_beside_each_player(tmp_path, page):
    address, requests = page_of(tmp_path, RACE + POOL + "race()\npool()\n"), []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    first, second = page.locator(PLAYER).all()
    source = page.get_by_label("Source")
    expect(source.locator(".current")).to_have_text(["    x = cp.full(8, 3.0)"])
    expect(source.locator(".current")).to_have_attribute("value", "4")
    box = first.bounding_box()
    assert source.bounding_box()["x"] >= box["x"] + box["width"]

    tab_to(first.get_by_role("button", name="Show me"))
    press(page, *WINS_RACE)
    expect(first.get_by_role("status")).to_contain_text(WRONG)
    expect(source.locator(".current")).to_have_attribute("value", "7")
    expect(second.get_by_role("status")).to_contain_text(START)
    for width in 1024, 400:
        page.set_viewport_size({"width": width, "height": 768})
        assert first.evaluate(SCROLLS_SIDEWAYS) == []
    assert requests == [address]


def test_a_move_of_the_learner_stops_show_me(tmp_path, page):
    page.clock.install()
    page.goto(page_of(tmp_path, RACE + "race()\n"))
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    button(page, "Show me").click()
    press(page, "1")
    page.clock.run_for(60_000)
    expect(status(page)).to_contain_text("Move 1.")


def test_source_text_and_names_stay_text(tmp_path, page):
    markup = "</script></streamsan-player><img src=x>&amp;<!--$script"
    key, name = f"'\"{markup}", "<img src=x>'\"&amp;$name.py"
    source = (
        RACE.replace("x = cp.full(8, 3.0)", f"d = {{{key!r}: cp.full(8, 3.0)}}  # {markup}")
        .replace("x * 2", f"d[{key!r}] * 2")
        .replace("x.fill", f"d[{key!r}].fill")
    ) + "race()\n"
    page.goto(page_of(tmp_path, source, name))
    assert page.title() == f"{name}: lablib check"
    assert page.locator(".source li").all_text_contents() == source.splitlines()
    expect(page.locator(".source .current")).to_contain_text(markup)
    expect(page.locator(".cpu .next")).to_contain_text(markup)
    button(page, "Show me").focus()
    press(page, *WINS_RACE)
    expect(status(page)).to_contain_text("You win")
    expect(status(page)).to_contain_text(f"from d[{key!r}].")
    expect(page.locator(".memory")).to_contain_text(f"d[{key!r}]")
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def test_with_no_javascript_the_page_lists_the_losing_order(tmp_path, page):
    plain = page.context.browser.new_page(java_script_enabled=False)
    plain.goto(page_of(tmp_path, RACE + "race()\n"))
    moves = plain.locator(f"{PLAYER} li")
    expect(moves).to_have_count(len(WINS_RACE))
    expect(moves.last).to_be_visible()
    expect(moves.last).to_contain_text("side, line 7: kernel reads x")
    expect(plain.get_by_text(WRONG)).to_be_visible()


WALK = """([player, moves]) => {
    const all = selector => [...player.shadowRoot.querySelectorAll(selector)];
    const allowed = () => all(".lane button:not([aria-disabled=true])");
    const seen = () => ({
        moves: allowed().map(button => Number(button.value)).sort((a, b) => a - b),
        status: all(".status")[0].textContent,
        memory: all(".memory tr").map(row => row.cells[1].textContent),
        reasons: all(".why").map(why => why.textContent),
    });
    all(".controls button")[1].click();
    const first = seen();
    return [first, ...moves.map(move => {
        allowed().find(button => button.value === String(move))?.click();
        return seen();
    })];
}"""


def assert_shows(seen, board, position):
    assert seen["moves"] == board.moves(position)
    assert seen["status"].startswith("★") == bool(position.win)
    assert seen["status"].endswith(position.win)
    assert "⊘ " not in seen["reasons"], "A move is barred, and no reason is given."
    if not position.win:  # The page keeps the memory as the wrong read found it.
        for row, cell, held in zip(seen["memory"], board.data["cells"], position.held, strict=True):
            assert row.strip().endswith(" ".join(cell["versions"][held]).strip())


def test_the_page_agrees_with_the_board_on_random_moves(page):
    page.set_content(script())
    endings = []
    for seed in range(36):
        rng = random.Random(seed)
        kinds = WORK + WAITS + [[], 2 * LIFE, POINTERS][seed % 3]
        game = lablib.check(random_program(rng, kinds, rounds=1 + seed % 2)).game
        board = Board(game_data(game))
        page.evaluate("html => document.body.innerHTML = html", element(game, ""))
        player = page.locator(PLAYER).element_handle()
        for _ in range(3):
            positions, moves = [board.start], []
            while allowed := board.moves(positions[-1]):
                moves.append(rng.choice(allowed))
                positions.append(board.move(positions[-1], moves[-1]))
            for seen, position in zip(page.evaluate(WALK, [player, moves]), positions, strict=True):
                assert_shows(seen, board, position)
            endings.append(bool(positions[-1].win))
    assert 10 < sum(endings) < len(endings) - 10
