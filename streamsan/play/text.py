"""Plain text as HTML that wraps between words; JupyterLab breaks plain text in mid-word.

An untrusted notebook keeps only inline styles with literal values, so no others are used.
"""

import html

_ALWAYS_FITS = 72
"""Characters in a line of output, in a window of 1,024 pixels with the file browser open."""
_CHARACTER_EM = 0.6
_BLOCK = "margin:0;font-size:93%;white-space:pre-wrap;word-break:normal;overflow-wrap:break-word"
_BANNERS = {"right": ("✓", "#1b6e3c"), "wrong": ("✗", "#b2182b"), "neutral": ("•", "#5a6270")}
"""Each tone's symbol, and a background under which white reads well in either theme."""


def as_html(text: str, tone: str | None = None) -> str:
    """With a `tone`, the first line is a banner."""
    lines = text.splitlines()
    banner = _banner(lines.pop(0), tone) if tone and lines else ""
    return banner + (f'<pre style="{_BLOCK}">{"".join(map(_line, lines))}</pre>' if lines else "")


def html_if_long(value: object) -> str | None:
    text = repr(value)
    return as_html(text) if any(len(line) > _ALWAYS_FITS for line in text.splitlines()) else None


def _line(line: str) -> str:
    """A hanging indent, made of styles so that a copy of the line has its own spaces only."""
    hang = f"{(len(line) - len(line.lstrip()) + 2) * _CHARACTER_EM:.1f}em"
    style = f"display:block;padding-left:{hang};text-indent:-{hang}"
    return f'<span style="{style}">{html.escape(line, quote=False) or "<br>"}</span>'


def _banner(line: str, tone: str) -> str:
    symbol, colour = _BANNERS[tone]
    look = f"margin-bottom:6px;padding:5px 10px;color:#ffffff;background-color:{colour}"
    words = html.escape(line, quote=False)
    return f'<pre style="{_BLOCK};{look}"><b>{symbol} {words}</b></pre>'
