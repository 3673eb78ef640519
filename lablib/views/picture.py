"""A figure with its alt text and source, drawn only when somebody looks at it."""

import base64
import functools
import html
import inspect
import io
import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, cast

from IPython import display

from lablib.errors import BadType
from lablib.recordings.result import Result
from lablib.recordings.runs import Run
from lablib.recordings.unrecorded import Unrecorded
from streamsan.play.text import as_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

P = ParamSpec("P")
Drawing = tuple["Figure", str]
"""A figure and its alt text."""
Bundle = tuple[dict[str, Any], dict[str, Any]]
"""A notebook output's data and metadata."""

DPI = 120
SHOWN_WIDTH = 860
COLUMNS = 100
_SOURCE_COLUMNS = 155


class Picture:
    def __init__(self, draw: Callable[[], Drawing]) -> None:
        self.draw = draw

    @functools.cached_property
    def drawing(self) -> Drawing:
        return self.draw()

    @property
    def alt(self) -> str:
        return self.drawing[1]

    def png(self, dpi: int = DPI) -> bytes:
        """With a palette of 256 colours, which makes the file about a third of the size."""
        import numpy as np
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from PIL import Image

        figure = self.drawing[0]
        figure.set_dpi(dpi)
        pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
        colours = np.array(Image.frombytes("RGBA", size, pixels).convert("RGB"))
        # White gets an entry of its own, or it would be averaged with the pale colours.
        white = colours.min(axis=2) == 255
        colours[white] = 0
        image = Image.fromarray(colours).quantize(255, Image.Quantize.FASTOCTREE)
        palette = bytes(image.getpalette() or ()).ljust(3 * 255, b"\0")[: 3 * 255]
        image.putpalette(palette + b"\xff" * 3)
        image.paste(255, mask=Image.fromarray(white))
        file = io.BytesIO()
        image.save(file, "png", dpi=(dpi, dpi))
        return file.getvalue()

    def base64(self) -> str:
        return base64.b64encode(self.png()).decode()

    def metadata(self) -> dict[str, Any]:
        return {"image/png": {"width": SHOWN_WIDTH, "alt": self.alt}}

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        return bundle("", self)

    def __repr__(self) -> str:
        return self.alt


def view(draw: Callable[P, Drawing]) -> Callable[P, Picture]:
    """Make a drawing function lazy, and sign its figure with the results' sources.

    Absent results are taken out of the lists and dicts that it is given, and named on the figure.
    A notice takes the figure's place only where nothing is left of the first argument.
    """

    @functools.wraps(draw)
    def make(*args: P.args, **kwargs: P.kwargs) -> Picture:
        given = inspect.signature(draw).bind(*args, **kwargs).arguments

        def signed() -> Drawing:
            main = [result for _, result in _results(next(iter(given.values())))]
            if main and all(map(_absent, main)):
                return notice(_told(main[0]))
            try:
                figure, alt = cast(Any, draw)(**_present(given))
            except (LookupError, TypeError, StopIteration) as error:
                raise BadType(
                    f"{draw.__name__} cannot draw this ({type(error).__name__}: {error}).",
                    "Pass what the lab gives it, not empty and with the same names.",
                ) from error
            return _sign(figure, alt, [pair for v in given.values() for pair in _results(v)])

        return Picture(signed)

    return make


def _sign(figure: "Figure", alt: str, results: list[tuple[str, Result | Run]]) -> Drawing:
    from lablib.views.style import ALARM, subtitle

    if missing := [label or result.name for label, result in results if _absent(result)]:
        nearest = [r.nearest_named for _, r in results if isinstance(r, Unrecorded)]
        note = " ".join(
            [f"Not recorded, so not drawn: {'; '.join(missing)}.", *nearest[:1]]
        ).strip()
        subtitle(figure, wrapped(note, 130), colour=ALARM)
        alt = f"{alt} {note}"
    sources = " | ".join(dict.fromkeys(str(r.source) for _, r in results if not _absent(r)))
    corner = wrapped(sources, _SOURCE_COLUMNS)
    look = {"size": 7, "color": "0.35", "parse_math": False, "gid": "source"}
    figure.text(0.995, 0.012, corner, None, ha="right", **look)
    return figure, f"{alt} [{sources}]" if sources else alt


def _told(absent: Result | Run) -> str:
    if isinstance(absent, Unrecorded):
        return f"{absent.headline}\n{absent.nearest_named}".rstrip()
    return repr(absent)


def _absent(value: object) -> bool:
    return isinstance(value, Result | Run) and value.source.machine is None


def _results(value: Any, label: str = "") -> Iterator[tuple[str, Result | Run]]:
    """The results in a value, each labelled with its place there."""
    if isinstance(value, Result | Run):
        yield label, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _results(item, f"{label}, {key}" if label else str(key))
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value, 1):
            yield from _results(item, f"{label} result {place} of {len(value)}".lstrip())


def _present(arguments: dict[str, Any]) -> dict[str, Any]:
    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: kept(item) for key, item in value.items() if not _absent(item)}
        if isinstance(value, list | tuple):
            return [kept(item) for item in value if not _absent(item)]
        return value

    return {name: kept(value) for name, value in arguments.items()}


def notice(text: str) -> Drawing:
    from lablib.views.style import blank

    figure = blank(height=max(1.2, 0.2 * len(wrapped(text).splitlines())))
    look = {"color": "0.25", "parse_math": False, "gid": "note"}
    figure.text(0.5, 0.5, wrapped(text), None, ha="center", va="center", **look)
    return figure, text


def wrapped(text: str, columns: int = COLUMNS) -> str:
    """Long lines broken at spaces, for text inside a figure."""
    lines = text.splitlines()
    return "\n".join(textwrap.fill(line, columns, break_on_hyphens=False) for line in lines)


def bundle(text: str, picture: Picture | None = None, tone: str | None = None) -> Bundle:
    """One output, with the text above the picture.

    A `tone` of "right", "wrong" or "neutral" makes the first line a banner. The HTML holds the
    picture too, because JupyterLab gives a plain image no alt text.
    """
    data = {"text/plain": text, "text/html": as_html(text, tone)}
    if picture is None:
        return data, {}
    data["image/png"] = picture.base64()
    data["text/plain"] = f"{text}\n{picture.alt}" if text else picture.alt
    data["text/html"] += (
        f'<img src="data:image/png;base64,{data["image/png"]}" alt="{html.escape(picture.alt)}" '
        f'width="{SHOWN_WIDTH}" style="display:block;max-width:100%;margin-top:6px">'
    )
    return data, picture.metadata()


def show(text: str, picture: Picture | None = None, tone: str | None = None) -> None:
    """Put text, and a picture below it, into a notebook."""
    display_bundle(bundle(text, picture, tone))


def display_bundle(output: Bundle) -> None:
    data, metadata = output
    display.display(data, metadata=metadata, raw=True)
