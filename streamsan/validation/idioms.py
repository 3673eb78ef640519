"""The idioms of `cupy_idioms.txt` and `torch_idioms.txt`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Idiom:
    library: str
    topic: str
    code: str
    before: str
    after: str

    @property
    def name(self) -> str:
        return f"{self.topic}: {self.code}"


def idioms(library: str) -> list[Idiom]:
    text = Path(__file__).with_name(f"{library}_idioms.txt").read_text(encoding="utf-8")
    setup, *paragraphs = text.split("\n\n")
    found = []
    for paragraph in paragraphs:
        title, *lines = paragraph.splitlines()
        given, after = (
            "\n".join(line.removeprefix(word) for line in lines if line.startswith(word))
            for word in ("given ", "after ")
        )
        found += [
            Idiom(library, title.removeprefix("# "), line, f"{setup}\n{given}", after)
            for line in lines
            if not line.startswith(("given ", "after "))
        ]
    return found
