"""`lablib check --html`: what the file holds. test_in_browser.py plays it."""

import json
from html.parser import HTMLParser

import pytest

from lablib.cli import main
from tests.play.board import Board

SET_UP = """\
import cupy as cp
side = cp.cuda.Stream(non_blocking=True)
x = cp.full(8, 3.0)
cp.cuda.Device().synchronize()
"""
READ = "with side:\n    y = x * 2\n"
WRITE = "x.fill(7)\n"
RACE = SET_UP + READ + WRITE
SAFE = SET_UP + READ + "side.synchronize()\n" + WRITE
MANY_CALLS = "n = cp.zeros(8)\nfor _ in range(100_000):\n    n += 1\n"


class Page(HTMLParser):
    """The games, the listed lines by their numbers, and the text that shows with no script."""

    def __init__(self, path):
        super().__init__()
        self.games, self.source, self.text, self._line = [], {}, "", None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "streamsan-player":
            self.games.append(json.loads(attributes["data-game"]))
        self._line = attributes.get("value")

    def handle_endtag(self, tag):
        self._line = None

    def handle_data(self, data):
        if self._line:
            self.source[int(self._line)] = data
        elif not self.cdata_elem:
            self.text += data

    @property
    def wins(self):
        return [Board(game).play(game["losingOrder"]).win for game in self.games]


@pytest.fixture
def script(tmp_path):
    return tmp_path / "script.py"


@pytest.fixture
def check(tmp_path, script):
    def run(source, *options):
        if source is not None:
            script.write_bytes(source if isinstance(source, bytes) else source.encode())
        status = main(["check", "--html", str(tmp_path / "page.html"), *options, str(script)])
        return status, Page(tmp_path / "page.html")

    return run


def test_a_page_has_the_report_the_source_and_the_losing_order_in_words(check):
    status, page = check(RACE)
    assert status == 1
    assert list(page.source.values()) == RACE.splitlines()
    assert "Example: Could read [7. 7. 7. ...] where program order gives [3. 3. 3." in page.text
    (win,) = page.wins
    assert (
        f"default stream, line 7: kernel writes xside, line 6: kernel reads x, writes y{win}"
        in (page.text)
    )


def test_each_finding_has_a_player_that_shows_it(check):
    second = "w = cp.full(8, 4.0)\ncp.cuda.Device().synchronize()\nwith side:\n    v = w + 1\n"
    _, page = check(RACE + second + "w.fill(9)\n")
    first, second = page.wins
    assert "read [7. 7. 7. ...] from x" in first
    assert "read [9. 9. 9. ...] from w" in second


def test_a_safe_script_has_a_player_that_cannot_be_won(check):
    status, page = check(SAFE)
    (game,) = page.games
    assert (status, Board(game).fewest_moves_to_win()) == (0, None)
    assert "No order wins: this program is safe." in page.text


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (SET_UP + "raise ValueError('<b>no</b>')\n", "ValueError (<b>no</b>)"),
        ("x = 1\nif (:\n", "SyntaxError"),
    ],
    ids=["raises", "does not parse"],
)
def test_a_failing_script_is_listed_with_the_reason_and_never_called_safe(check, source, reason):
    status, page = check(source)
    assert (status, list(page.source.values())) == (3, source.splitlines())
    assert reason in page.text
    assert "is safe" not in page.text


@pytest.mark.parametrize(
    ("source", "reason", "expected"),
    [(None, "cannot be read", 2), ("import os\nos._exit(7)", "with status 7", 3)],
)
def test_a_script_that_was_not_checked_leaves_no_older_page(
    check, tmp_path, source, reason, expected
):
    (tmp_path / "page.html").write_text("An older page.")
    status, page = check(source)
    assert (status, page.games) == (expected, [])
    assert reason in page.text
    assert "older" not in page.text.replace(str(tmp_path), "")


@pytest.mark.parametrize("target", ["script.py", "link.py", "answer.json"])
def test_the_page_never_replaces_the_script_or_the_json(tmp_path, script, capfd, target):
    script.write_text(RACE)
    (tmp_path / "link.py").hardlink_to(script)
    answer = tmp_path / "answer.json"
    assert (
        main(["check", "--json", str(answer), "--html", str(tmp_path / target), str(script)]) == 2
    )
    assert "--html names the" in capfd.readouterr().err
    assert script.read_text() == RACE
    assert not answer.exists()


@pytest.mark.parametrize("target", [".", "script.py/page.html"])
def test_a_page_that_cannot_be_written_fails_after_the_report(tmp_path, script, capfd, target):
    script.write_text(SAFE)
    assert main(["check", "--html", str(tmp_path / target), str(script)]) == 2
    printed = capfd.readouterr()
    assert "safe" in printed.out
    assert "cannot be written" in printed.err
    assert "Traceback" not in printed.err


@pytest.mark.parametrize(("encoding", "ending"), [("latin-1", "\n"), ("utf-8-sig", "\r\n")])
def test_the_source_is_listed_as_python_reads_it(check, encoding, ending):
    first = "# coding: latin-1\n" if encoding == "latin-1" else "# a form feed \f ends no line\n"
    source = first + RACE.replace("x", "é")
    _, page = check(source.replace("\n", ending).encode(encoding))
    assert list(page.source.values()) == source.split("\n")[:-1]
    assert "on line 7 read [7. 7. 7. ...] from é" in page.wins[0]


def test_of_a_long_file_only_the_lines_near_the_steps_are_listed(check):
    _, page = check(SET_UP + READ + "# nothing\n" * 1000 + WRITE)
    assert (page.source[6], page.source[1007]) == ("    y = x * 2", "x.fill(7)")
    assert len(page.source) < 30


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [SET_UP + MANY_CALLS + READ + WRITE, SET_UP + READ + MANY_CALLS + WRITE],
    ids=["near the end", "far apart"],
)
def test_a_finding_in_100_000_calls_gives_a_small_page_that_can_be_won(check, tmp_path, source):
    status, page = check(source, "--seconds", "600")
    assert status == 1
    assert (tmp_path / "page.html").stat().st_size < 1_000_000
    assert "read [7. 7. 7. ...] from x" in page.wins[0]
