import functools
import io
import re
from typing import NamedTuple

import pytest
from pypdf import PdfReader
from pypdf.generic import ContentStream, NameObject, StreamObject


class Run(NamedTuple):
    """A piece of text as it is set: its size, and its box from the top left, in points."""

    size: float
    font: str
    left: float
    top: float
    right: float
    bottom: float


class Printed:
    """A PDF's pages. `in` ignores white space, which the typesetter is free to change."""

    def __init__(self, source):
        self.reader = PdfReader(io.BytesIO(source) if isinstance(source, bytes) else source)
        self.pages = self.reader.pages

    @functools.cached_property
    def _parsed(self):
        """Each page without its lines and curves, which pypdf is slow to read."""
        for page in self.pages:
            stream = StreamObject()
            stream.set_data(PATHS.sub(b"", page.get_contents().get_data()))
            page[NameObject("/Contents")] = ContentStream(stream, self.reader, "bytes")
        return self.pages

    @functools.cached_property
    def texts(self):
        return [page.extract_text() for page in self._parsed]

    @functools.cached_property
    def _squeezed(self):
        return [squeezed(text) for text in self.texts]

    def __contains__(self, text):
        return squeezed(text) in "".join(self._squeezed)

    def pages_with(self, text):
        return [index for index, page in enumerate(self._squeezed) if squeezed(text) in page]

    @functools.cached_property
    def runs(self):
        return [
            list(_runs(page, page["/Contents"], IDENTITY, page.mediabox.height))
            for page in self._parsed
        ]

    @functools.cached_property
    def alt_texts(self):
        return _alt_texts(self.reader.trailer["/Root"]["/StructTreeRoot"])


PATHS = re.compile(rb"(?<=\s)(?:(?:-?[\d.]+ )+(?:[mlcwjJM]|re|scn|SCN)|[hWnSfB])\s")
IDENTITY = (1, 0, 0, 1, 0, 0)


def squeezed(text):
    return "".join(text.replace("\u200b", "").split())


def _times(m, n):
    a, b, c, d, e, f = map(float, m)
    linear = [x * n[i] + y * n[i + 2] for x, y in ((a, b), (c, d), (e, f)) for i in (0, 1)]
    return (*linear[:4], linear[4] + n[4], linear[5] + n[5])


def _widths(font):
    entries, widths = list(font["/DescendantFonts"][0].get_object().get("/W", [])), {}
    while entries:
        first, second = entries.pop(0), entries.pop(0)
        given = second if isinstance(second, list) else [entries.pop(0)] * (second - first + 1)
        widths |= dict(enumerate(map(float, given), first))
    return widths


def _runs(owner, content, matrix, height):
    """pypdf gives no widths, so this follows the few operators with which typst sets text."""
    saved, resources = [], owner["/Resources"]
    for operands, operator in content.operations:
        if operator == b"q":
            saved.append(matrix)
        elif operator == b"Q":
            matrix = saved.pop()
        elif operator == b"cm":
            matrix = _times(operands, matrix)
        elif (
            operator == b"Do"
            and (form := resources["/XObject"][operands[0]])["/Subtype"] == "/Form"
        ):
            inner = _times(form.get("/Matrix", IDENTITY), matrix)
            yield from _runs(form, ContentStream(form, None), inner, height)
        elif operator == b"Tf":
            font, size = resources["/Font"][operands[0]], float(operands[1])
            widths = _widths(font) if "/DescendantFonts" in font else {}
        elif operator == b"Tm":
            line = operands
        elif operator in (b"Tj", b"TJ"):
            width = 0
            for part in operands[0] if operator == b"TJ" else operands:
                if isinstance(part, int | float):
                    width -= part
                else:
                    codes = part.original_bytes
                    pairs = zip(codes[::2], codes[1::2], strict=False)
                    width += sum(widths.get(256 * high + low, 0) for high, low in pairs)
            a, b, c, d, e, f = _times(line, matrix)
            corners = [(x, y * size) for x in (0, width * size / 1000) for y in (0, 0.68)]
            xs = [a * x + c * y + e for x, y in corners]
            ys = [float(height) - (b * x + d * y + f) for x, y in corners]
            name = font.get("/BaseFont", "")
            yield Run(size * abs(complex(c, d)), name, min(xs), min(ys), max(xs), max(ys))


def _alt_texts(node):
    node = node.get_object()
    if isinstance(node, list):
        return [alt for child in node for alt in _alt_texts(child)]
    if not isinstance(node, dict):
        return []
    own = [node["/Alt"]] if "/Alt" in node else []
    return own + (_alt_texts(node["/K"]) if "/K" in node else [])


@pytest.fixture(scope="session")
def printed():
    return functools.cache(Printed)


@pytest.fixture(scope="session")
def faults():
    """What lies outside a page's margins or over other text, and type that is too small."""

    def find(pdf, smallest=0, body=0):
        for number, (page, runs) in enumerate(zip(pdf.pages, pdf.runs, strict=True), 1):
            width, height = page.mediabox.width, page.mediabox.height
            assert runs, f"page {number} is empty"
            runs = sorted(runs, key=lambda run: run.top)
            for index, run in enumerate(runs):
                is_body = "Libertinus" in run.font and run.top < height - 30
                least = body if is_body and run.size != smallest else smallest
                if "Mono" in run.font:  # A question's code may shrink, to stay on its slide.
                    least -= 2
                if run.size < least - 0.1:
                    yield number, "small", run
                if min(run.left, width - run.right) < 24 or min(run.top, height - run.bottom) < 10:
                    yield number, "outside", run
                for other in runs[index + 1 :]:
                    if other.top > run.bottom - 0.5:
                        break
                    if (
                        min(run.right, other.right) - max(run.left, other.left) > run.size / 4
                    ):  # Kerning.
                        yield number, "overlap", run, other

    return lambda *args, **sizes: list(find(*args, **sizes))
