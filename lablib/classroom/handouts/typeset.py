"""Data and a template, to the bytes of a PDF."""

import contextlib
import functools
import hashlib
import json
import shutil
import tempfile
import unicodedata
from pathlib import Path
from types import ModuleType
from typing import Any

from lablib.errors import LabError

TEMPLATES = Path(__file__).parent / "templates"
PAPERS = {"a4": "a4", "letter": "us-letter"}
"""Our name for each paper, and typst's."""


def typesetter() -> ModuleType:
    try:
        import markdown_it  # noqa: F401
        import typst
    except ImportError as error:
        raise LabError(
            f"Handouts and slides need the typesetter typst, and a package is missing ({error}).",
            "Install the extra: pip install 'gpu-memory-lab[handouts]'.",
        ) from None
    return typst


def typeset(template: str, data: Any, paper: str = "a4") -> bytes:
    """The PDF. typst sees only the templates, and `data` as JSON, where bytes become a file."""
    typst = typesetter()
    try:
        with tempfile.TemporaryDirectory(prefix="lablib-") as folder:
            root = Path(folder)

            def filed(content: bytes) -> str:
                name = hashlib.sha256(content).hexdigest() + (".svg" if is_svg(content) else "")
                (root / name).write_bytes(content)
                return name

            for source in [*filter(Path.is_file, TEMPLATES.iterdir()), *fonts_for(data)[0]]:
                shutil.copyfile(source, root / source.name)
            pdf: bytes = typst.compile(
                str(root / f"{template}.typ"),
                root=folder,
                font_paths=[folder],
                ignore_system_fonts=True,
                sys_inputs={"paper": PAPERS[paper], "data": json.dumps(data, default=filed)},
            )
    except OSError as error:
        raise LabError(
            f"The typesetter's temporary files cannot be written: {error.strerror}.",
            "Free some space, or point TMPDIR at another folder.",
        ) from None
    except RuntimeError as error:
        raise LabError(
            f"typst cannot lay out the {template}: {error}.",
            "Upgrade typst, and undo any change to the templates.",
        ) from None
    return pdf


def fonts_for(data: Any) -> tuple[list[Path], str]:
    """The fonts to add to typst's own, and the characters of `data` that none of them has.

    The figures' font has most alphabets. The machine's fonts are used only for what it lacks.
    """
    import matplotlib

    ours = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ours / f"DejaVuSans{style}.ttf" for style in ("", "-Bold", "-Oblique")]
    text = json.dumps(data, ensure_ascii=False, default=_text_of_svg)
    wanted = {c for c in set(text) if unicodedata.category(c)[0] in "LNPS"} - _characters(fonts[0])
    if wanted:
        from matplotlib.font_manager import findSystemFonts

        for font in sorted(map(Path, findSystemFonts()), key=_plainest_first):
            if found := wanted and wanted & _characters(font):
                fonts.append(font)
                wanted -= found
    return fonts, "".join(sorted(wanted))


def is_svg(content: bytes) -> bool:
    return b"<svg" in content[:2000]


def _text_of_svg(content: bytes) -> str:
    return content.decode(errors="ignore") if is_svg(content) else ""


def _plainest_first(font: Path) -> tuple[int, str]:
    return len(font.stem.replace("-Regular", "")), str(font)


@functools.lru_cache(maxsize=4)
def _characters(font: Path) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    with contextlib.suppress(OSError, RuntimeError):
        return frozenset(map(chr, FT2Font(str(font)).get_charmap()))
    return frozenset()  # The file is damaged, or is no font.
