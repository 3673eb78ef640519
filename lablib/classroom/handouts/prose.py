"""A notebook's Markdown, and the HTML in it, as plain data: blocks of styled spans."""

import base64
import html
import io
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from bs4 import BeautifulSoup
from bs4.element import NavigableString
from markdown_it import MarkdownIt
from matplotlib.mathtext import math_to_image
from PIL import Image

from lablib.classroom.cells import BrokenLab
from lablib.classroom.handouts.typeset import is_svg

Span = dict[str, Any]
"""`text` and its `styles`. It may have a `link`, or an `image` that the text describes."""
Block = dict[str, Any]
"""A `kind`, and the fields that `prose` in common.typ reads for that kind."""
Files = Callable[[str], bytes]
"""Gives the content of an image, by its address."""

_TAGS_BY_STYLE = {
    "strong": "strong b th dt summary",
    "em": "em i cite var",
    "code": "code kbd tt samp",
    "strike": "s del strike",
    "sub": "sub",
    "super": "sup",
}
_STYLES = {tag: style for style, tags in _TAGS_BY_STYLE.items() for tag in tags.split()}
_HEADINGS = "h1 h2 h3 h4 h5 h6"
_BLOCKS = f"{_HEADINGS} p div ul ol li dl dt dd table pre blockquote details center figure hr"
_UNPRINTED = "script style iframe video audio svg"
_OTHERS = "a br img span font u ins mark small big abbr tex thead tbody tr td caption figcaption"
_KNOWN = " ".join([*_STYLES, _BLOCKS, _UNPRINTED, _OTHERS]).split()
_MATH = re.compile(r"\$\$(.+?)\$\$|\$(?!\s)([^$]+?)(?<![\s\\])\$(?!\d)", re.DOTALL)
_QUOTED = re.compile(r" +.*\bline \d+(:| +\w+:)| {5}")
_WIDEST_FORMULA = 30
"""In ems. A wider one is printed as its source, which can wrap."""


def blocks(markdown: str, files: Files | None = None) -> list[Block]:
    """Markdown as blocks. An image's description replaces it without `files`, or on the web."""
    page = BeautifulSoup(_MARKDOWN.render(markdown), "html.parser")
    folded = "details:not([open])"  # It may hold a hint, or the answer.
    for hidden in page.select(", ".join([*_UNPRINTED.split(), "[hidden]", folded])):
        hidden.extract()
    for image in page.select("img"):
        image.attrs["picture"] = _picture(image, files)
    return list(_blocks(page))


def spans(markdown: str) -> list[Span]:
    return _line(BeautifulSoup(_MARKDOWN.renderInline(markdown), "html.parser").children)


def report(text: str) -> list[Block]:
    """Plain text, such as a finding: the lines that quote code stay as they are."""
    found: list[Block] = []
    for is_code, run in itertools.groupby(text.splitlines(), lambda s: bool(_QUOTED.match(s))):
        if is_code:
            found.append({"kind": "code", "text": textwrap.dedent("\n".join(run))})
        else:
            lines = re.sub(r"\n {4}", " ", "\n".join(run)).splitlines()
            parts = ([{"text": line.strip(), "styles": []}] for line in lines if line.strip())
            found += [{"kind": "paragraph", "spans": each} for each in parts]
    return found


def plain(parts: list[Span]) -> str:
    return "".join(part["text"] for part in parts)


def _math(state: Any, silent: bool) -> bool:
    """A rule for markdown-it, which wraps a formula in a tag of our own, <tex>."""
    if found := _MATH.match(state.src, state.pos, state.posMax):
        if not silent:
            state.push("html_inline", "", 0).content = f"<tex>{html.escape(found[0])}</tex>"
        state.pos = found.end()
    return bool(found)


def _html(_: Any, tokens: Any, index: int, *__: Any) -> str:
    """What only looks like a tag, as in vector<float>, is text."""
    content: str = tokens[index].content
    name = re.match(r"</?(\w+)", content)
    return html.escape(content) if name and name[1].lower() not in _KNOWN else content


_MARKDOWN = MarkdownIt("commonmark", {"maxNesting": 60}).enable(["table", "strikethrough"])
_MARKDOWN.inline.ruler.before("escape", "math", _math)
_MARKDOWN.add_render_rule("html_inline", _html)


def _blocks(parent: Any) -> Iterator[Block]:
    for is_block, nodes in itertools.groupby(parent.children, lambda n: n.name in _BLOCKS.split()):
        if is_block:
            for node in nodes:
                yield from _block(node)
        elif parts := _line(nodes):
            yield {"kind": "paragraph", "spans": parts}


def _block(node: Any) -> Iterator[Block]:
    if node.name in _HEADINGS.split():
        yield {"kind": "heading", "spans": _line(node.children)}
    elif node.name in ("ul", "ol"):
        items = [list(_blocks(item)) for item in node.find_all("li", recursive=False)]
        start = int(node["start"]) if node.get("start", "").isdecimal() else 1
        yield {"kind": "list", "start": start if node.name == "ol" else None, "items": items}
    elif node.name == "table":
        rows = [_row(row) for row in node.find_all("tr") if row.find_parent("table") is node]
        if width := max(map(len, rows), default=0):
            rows = [row + [[]] * (width - len(row)) for row in rows]
            yield {"kind": "table", "rows": rows, "headed": bool(node.tr.th)}
    elif node.name == "pre":
        yield {"kind": "code", "text": node.get_text().rstrip().expandtabs(4)}
    elif node.name == "blockquote":
        yield {"kind": "quote", "blocks": list(_blocks(node))}
    else:
        yield from _blocks(node)


def _row(row: Any) -> list[list[Span]]:
    cells: list[list[Span]] = []
    for cell in row.find_all(["th", "td"], recursive=False):
        span = int(cell["colspan"]) if cell.get("colspan", "").isdecimal() else 1
        cells += [_line([cell]), *[[]] * (span - 1)]
    return cells


def _line(nodes: Iterable[Any]) -> list[Span]:
    return trimmed([part for node in nodes for part in _spans(node, {"styles": []})])


def trimmed(parts: list[Span]) -> list[Span]:
    """The spans, with the white space taken off both ends."""
    for end, trim in ((0, str.lstrip), (-1, str.rstrip)):
        while parts and "image" not in parts[end] and not parts[end]["text"].strip():
            del parts[end]
        if parts:
            parts[end]["text"] = trim(parts[end]["text"])
    return parts


def _spans(node: Any, look: Span) -> Iterator[Span]:
    if type(node) is NavigableString:  # Comments are of a subclass.
        yield look | {"text": re.sub(r"[ \t\n]+", " ", node)}
    elif node.name == "br":
        yield look | {"text": "\n"}
    elif node.name == "img":
        yield look | node["picture"]
    elif node.name == "tex":
        yield look | _formula(node.get_text())
    elif node.name:
        if node.name in _STYLES:
            look = look | {"styles": [*look["styles"], _STYLES[node.name]]}
        if node.name == "a" and re.match(r"https?://.", node.get("href", "")):
            look = look | {"link": node["href"]}
        for child in node.children:
            yield from _spans(child, look)
        if node.name in _BLOCKS.split():
            yield look | {"text": "\n"}


def _formula(source: str) -> Span:
    """matplotlib sets most of TeX's mathematics. The rest is printed as it was typed."""
    file, formula = io.BytesIO(), " ".join(source.strip("$").split())
    as_typed = {"text": formula, "styles": ["code"]}
    style: Any = ["default", {"mathtext.fontset": "stix", "svg.hashsalt": "lablib"}]
    with matplotlib.style.context([*style, {"savefig.transparent": True}]):
        try:
            depth = math_to_image(f"${formula}$", file, format="svg")
        except ValueError:
            return as_typed
    svg = re.sub(rb"(?s)<metadata>.*</metadata>", b"", file.getvalue())
    width, height = (size / 10 for size in _svg_size(svg))
    drawn = {"text": formula, "image": svg, "ems": (width, height), "depth": float(depth) / 10}
    return drawn if 0 < width < _WIDEST_FORMULA and height else as_typed


def _picture(node: Any, files: Files | None) -> Any:
    address, text = node.get("src", ""), node.get("alt", "")
    if files is None or re.match(r"(https?:)?//", address):
        return {"text": f"[Image: {text or address}]", "styles": ["em"]}
    try:
        is_inline = address.startswith("data:")
        content = base64.b64decode(address.partition(",")[2]) if is_inline else files(address)
        if is_svg(content):
            width, height = _svg_size(content)
        else:
            with Image.open(io.BytesIO(content)) as image, io.BytesIO() as file:
                image.convert("RGBA").save(file, "png")
                content, (width, height) = file.getvalue(), image.size
        shape = 1 / (width / height)
    except (OSError, ValueError, LookupError, SyntaxError, ZeroDivisionError) as error:
        cause = getattr(error, "strerror", None) or "it is missing or damaged"
        raise BrokenLab(
            f"the image {address[:60]} cannot be read: {cause}.",
            "Give the path of a picture, from the notebook's folder.",
        ) from None
    wanted = re.fullmatch(r"([1-9]\d*)(px)?", node.get("width", ""))
    ems = (int(wanted[1]) if wanted else width) / 14  # JupyterLab's text is 14 pixels high.
    return {"text": text, "image": content, "ems": (ems, ems * shape)}


def _svg_size(svg: bytes) -> tuple[float, float]:
    root = ElementTree.fromstring(svg)
    given = root.get("viewBox") or f"{root.get('width', 300)} {root.get('height', 150)}"
    width, height = map(float, re.findall(r"[\d.]+", given)[-2:])
    return width, height
