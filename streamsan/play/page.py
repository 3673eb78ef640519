"""A report with its players and the user's source, as one page that works offline."""

from html import escape
from string import Template

from streamsan.check.fixes.edits import split_lines
from streamsan.check.game.game import Game
from streamsan.check.report import MAX_FINDINGS, Report
from streamsan.check.traced import file_name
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
        f"<h2>{escape(heading)}</h2>\n{element(game, in_words(game))}"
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


def in_words(game: Game) -> str:
    """The losing order as a numbered list, for a reader whose browser runs no script."""
    moves, ending = game.story
    told = (
        f"{lane_name(game, step.lane)}, {step.where}: {game.all_done_by(step)}" for step in moves
    )
    items = "".join(f"<li>{escape(shortened(text, LONGEST_LINE))}</li>" for text in told)
    order = f"<p>CUDA allows this order:</p><ol>{items}</ol>" if moves else ""
    outcome = f"<p><b>{escape(ending or no_win(game))}</b></p>"
    return f"{order}{outcome}<p>The player needs JavaScript.</p>"


def _sources(program: Program, games: list[Game]) -> str:
    """A listing of each file that has a step, or a line that could not be followed."""
    sites = [step.site for game in games for step in game.steps]
    sites += [site for _, site in program.gaps[:MAX_FINDINGS]]
    used: dict[str, set[int]] = {}
    for site in sites:
        for each in (site, *site.callers) if site.line else ():
            used.setdefault(each.file, set()).add(each.line)
    return "\n".join(_listing(program, file, lines) for file, lines in used.items())


def _listing(program: Program, file: str, used: set[int]) -> str:
    lines = split_lines(program.text(file))
    shown = set(range(1, len(lines) + 1))
    if len(lines) > _WHOLE_FILE:
        shown &= {number for line in used for number in range(line - _NEAR, line + _NEAR + 1)}
    if not shown:
        return ""
    rows = []
    for number in sorted(shown):
        gap = ' class="after-gap"' if number > 1 and number - 1 not in shown else ""
        rows.append(f'<li value="{number}"{gap}>{escape(_cut(lines[number - 1]))}</li>')
    name = escape(file_name(file) or file)
    return f'<h2>{name}</h2>\n<ol class="source" data-file="{name}">{"".join(rows)}</ol>'


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_LINE else f"{text[:LONGEST_LINE]}…"
