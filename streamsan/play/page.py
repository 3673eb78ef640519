"""A report with its players and the user's source, as one page that works offline."""

import linecache
from html import escape
from pathlib import Path
from string import Template

from streamsan.check.fixes.edits import split_lines
from streamsan.check.game.game import Game
from streamsan.check.report import Report
from streamsan.play.data import LONGEST_LINE, lane_name, no_win
from streamsan.play.element import asset, element, script
from streamsan.program.model import Program
from streamsan.wording import shortened

_WHOLE_FILE = 400
"""Of a file with more lines than this, only those near the players' steps are shown."""
_NEAR = 8


def report_page(report: Report) -> str:
    games = [finding.game for finding in report.findings] or [report.game]
    headings = [f"{finding.verdict}: {finding.problem}" for finding in report.findings]
    players = [
        f"<h2>{escape(heading)}</h2>\n{element(game, _in_words(game))}"
        for heading, game in zip(headings or ["Try to break it"], games, strict=True)
        if game.steps
    ]
    sources = _sources(report.program, games)
    return page(report.program.name, repr(report), "\n".join(players), sources)


def page(name: str, text: str, players: str = "", sources: str = "") -> str:
    """`name` and `text` are plain text, and the others HTML."""
    headline, _, rest = text.partition("\n")
    return Template(asset("page.html")).substitute(
        name=escape(name),
        headline=escape(headline),
        report=escape(rest.strip("\n")),
        players=players,
        sources=sources,
        script=script(),
    )


def _in_words(game: Game) -> str:
    """The losing order as a numbered list, for a reader whose browser runs no script."""
    moves, ending = game.story
    told = (f"{lane_name(game, step.lane)}, {step.where}: {step.does}" for step in moves)
    items = "".join(f"<li>{escape(shortened(text, LONGEST_LINE))}</li>" for text in told)
    return f"<ol>{items}</ol><p><b>{escape(ending or no_win(game))}</b></p>"


def _sources(program: Program, games: list[Game]) -> str:
    used: dict[str, set[int]] = {}
    for site in (step.site for game in games for step in game.steps if step.site.line):
        for each in (site, *site.callers):
            used.setdefault(each.file, set()).add(each.line)
    return "\n".join(_listing(program, file, lines) for file, lines in used.items())


def _listing(program: Program, file: str, used: set[int]) -> str:
    texts = program.retrace or program.origin
    lines = split_lines(texts.text(file) if texts else "".join(linecache.getlines(file)))
    near = {number for line in used for number in range(line - _NEAR, line + _NEAR + 1)}
    rows = [
        f'<li value="{number}">{escape(_cut(text))}</li>'
        for number, text in enumerate(lines, 1)
        if len(lines) <= _WHOLE_FILE or number in near
    ]
    name = escape(Path(file).name)
    return f'<h2>{name}</h2>\n<ol class="source" data-file="{name}">{"".join(rows)}</ol>'


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_LINE else f"{text[:LONGEST_LINE]}…"
