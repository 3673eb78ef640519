"""What a notebook is sent for a picture and its text."""

import html
import io
import re

import numpy as np
import pytest
from PIL import Image

from lablib import MiB
from lablib.course.stale import experiments as stale
from lablib.course.stale.figures import spellings
from lablib.views.picture import DPI, Picture, bundle, notice
from streamsan.play.text import as_html, html_if_long


def test_a_picture_carries_its_alt_text_in_html_below_the_text():
    data, metadata = bundle("a < b", Picture(lambda: notice('The "alt" text')))
    image = f'<img src="data:image/png;base64,{data["image/png"]}" alt="The &quot;alt&quot; text"'
    assert data["text/html"].index("a &lt; b") < data["text/html"].index(image)
    assert data["text/plain"] == 'a < b\nThe "alt" text'
    assert metadata["image/png"]["alt"] == 'The "alt" text'


def test_a_palette_makes_a_picture_smaller_and_leaves_its_look():
    picture, full = spellings(stale.stale_by_spelling(MiB), MiB), io.BytesIO()
    picture.drawing[0].savefig(full, dpi=DPI)
    small = picture.png()
    ours, exact = (np.array(Image.open(f).convert("RGB"), int) for f in (io.BytesIO(small), full))
    assert len(small) < len(full.getvalue()) / 2
    assert np.abs(ours - exact).mean() < 1
    assert (ours[0, 0] == 255).all()


def test_long_lines_keep_their_own_spaces_and_gain_no_breaks():
    lines = ["Fix: " + "memory " * 40, "        cuda.launch(reads=[a < b])"]
    shown = re.findall(r"<span[^>]*>(.*?)</span>", as_html("\n".join(lines)))
    assert list(map(html.unescape, shown)) == lines
    assert html_if_long(lines[0]) and not html_if_long(lines[1])


@pytest.mark.parametrize("part", [r"<b>(.)", r"background-color:(#\w+)"])
def test_the_tones_differ_by_symbol_and_by_colour(part):
    banners = [as_html("Title\nmore", tone) for tone in ("right", "wrong", "neutral")]
    assert len({re.search(part, banner)[1] for banner in banners}) == 3
