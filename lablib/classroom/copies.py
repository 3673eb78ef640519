"""All that a learner gets of a course: its notebooks without answers, and the files they use."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nbformat

from lablib.classroom import editions
from lablib.classroom.course import SETTINGS, SHIPPED, Course, Lab, read_notebook
from lablib.errors import BadValue, LabError
from lablib.recordings import store

Files = dict[Path, bytes]

LINK = re.compile(
    r"`+[^`]*`+|(?P<image>!?)\[(?P<label>[^\]]*)\]\(<?(?![a-z]+:|#)"
    r"(?P<target>(?<=<)[^>#]+|[^)#\s]*[./][^)#\s]*|solutions)[^)]*\)"
)
"""A link to a file in Markdown, or else code, which is matched so that it is passed over."""
_HTML_LINK = re.compile(r"""(?:src|href)=(?:"([^"#]*)|'([^'#]*)|([^\s>#]+))""")

_ALWAYS = ("calls.md", "images", store.OF_A_COURSE)
_NEVER = ("instructor", "solutions", "handouts", "slides", SETTINGS)
_KERNEL = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
_SOLUTIONS_NOTE = re.compile(r"Solutions are in the folder `solutions`\.\s*")
_NEXT = re.compile(r"(That completes the core\. )?Next: \[.+(\n.+)?\Z")


def learner_files(
    course: Course, labs: Sequence[Lab] | None = None, solutions: bool = True
) -> Files:
    """By their paths in the learner's folder. No notebook links to a file that is not there."""
    chosen = course.labs() if labs is None else labs
    notebooks = {Path(lab.path.name): blank_copy(lab) for lab in chosen}
    try:
        files = {} if labs or not solutions else _read(course.path, course.path / "solutions")
        for lab in chosen:
            files |= companions(lab, course, notebooks[Path(lab.path.name)])
            files |= _solutions(lab) if solutions else {}
    except OSError as error:
        raise LabError(
            f"{error.filename} cannot be read: {error.strerror}.", "Make it readable."
        ) from None
    present = {path for name in [*notebooks, *files] for path in [name, *name.parents]}
    for notebook in notebooks.values():  # An archive may lose a folder's hidden files.
        name = "" if course == SHIPPED else course.path.name
        notebook.metadata["lablib"]["origin"] = {"course": name, "solutions": solutions}
    for cell in (cell for notebook in notebooks.values() for cell in notebook.cells):
        if cell.cell_type == "markdown":
            cell.source = without_pointers(cell.source, present, Path("solutions") in present)
            cell.source = _without_dead_links(cell.source, present)
    return {name: as_bytes(notebook) for name, notebook in notebooks.items()} | files


def blank_copy(lab: Lab) -> Any:
    """The notebook with no outputs and no answers, stamped with its edition."""
    notebook = read_notebook(lab.path)
    notebook.metadata.pop("widgets", None)
    if not lab.is_shipped:
        notebook.metadata.kernelspec = _KERNEL  # Learners lack the author's own environments.
        for saved, cell in zip(notebook.cells, lab.cells, strict=True):
            # Until it is filled in, a starter may raise, and the cells below it must still run.
            may_raise = ["raises-exception"] if cell.solved and cell.type == "code" else []
            if tags := list(dict.fromkeys([*cell.tags, *may_raise])):
                saved.metadata.tags = tags
            saved.source = cell.source
            for name in [n for n in saved.get("attachments", {}) if cell.solved]:
                if name not in unquote(cell.source):
                    del saved.attachments[name]
        notebook.cells = [c for c in notebook.cells if "solution" not in c.metadata.get("tags", [])]
    for saved in notebook.cells:
        if saved.cell_type == "code":
            saved.outputs, saved.execution_count = [], None
    editions.stamp(notebook)
    return notebook


def as_bytes(notebook: Any) -> bytes:
    notebooks: Any = nbformat
    return f"{notebooks.writes(notebook)}\n".encode()


def companions(lab: Lab, course: Course, notebook: Any) -> Files:
    """The files that the learner's notebook names, those that they name, and the usual ones."""
    files = _lessons(lab)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    targets = [unquote(link["target"]) for link in LINK.finditer(prose) if link["target"]]
    targets += [unquote("".join(found)) for found in _HTML_LINK.findall(prose)]
    left = {path for path in course.path.iterdir() if path.name not in _NEVER}
    left -= {each.path for each in course.labs()}
    for target in map(Path, map(os.path.normpath, targets)):
        if target.parts[:1] in [("images",), ("calls.md",)]:  # As in a copy of a shipped lab.
            files |= _read(SHIPPED.path, SHIPPED.path / target)
        if target.parts and course.path / target.parts[0] in left:
            files |= _read(course.path, course.path / target)
    for path in [*(course.path / name for name in _ALWAYS), *_listed(course)]:
        files |= _read(course.path, path)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    while True:
        modules = [text.decode(errors="replace") for n, text in files.items() if n.suffix == ".py"]
        code = "\n".join([*cells, *modules])
        if not (named := {path for path in left if _is_named(path, code, prose)}):
            return files
        left -= named
        for path in named:
            files |= _read(course.path, path)


def _lessons(lab: Lab) -> Files:
    return {
        Path(name): code.encode()
        for cell in ([] if lab.is_shipped else lab.cells)
        for name, code in cell.lessons.items()
        if name in cell.source
    }


def _listed(course: Course) -> Iterator[Path]:
    labs = {lab.path for lab in course.labs()}
    for pattern in course.setting("files"):
        is_inside = Path(pattern).parts and not Path(pattern).anchor and ".." not in pattern
        if not (found := sorted(course.path.glob(pattern)) if is_inside else []):
            raise BadValue(
                f"{course.path / SETTINGS}: no file in the course matches {pattern!r}.",
                "Mend the list of files.",
            )
        for path in found:
            if path not in labs and path.relative_to(course.path).parts[0] not in _NEVER:
                yield path


def _is_named(path: Path, code: str, prose: str) -> bool:
    name, module = re.escape(path.name), re.escape(path.name.removesuffix(".py"))
    if re.search(rf"\b(from|import(\s+[\w. ]+,)*)\s*\b{module}\b", code):
        return path.suffix == ".py" or path.is_dir()
    if path.is_dir() or not path.suffix:
        return bool(re.search(rf"""['"](\./)?{name}['"/\\]|\s(\./)?{name}/""", code))
    return bool(re.search(rf"(?<![\w.-]){name}(?!\w)", f"{code}\n{prose}"))


def _read(folder: Path, top: Path) -> Files:
    """A file or a folder's files, but for hidden ones. A notebook loses its answers."""
    files = {}
    for path in [top, *sorted(top.rglob("*"))]:
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
            is_blanked = path.suffix == ".ipynb" and name.parts[0] != "solutions"
            files[name] = as_bytes(blank_copy(Lab(path))) if is_blanked else path.read_bytes()
            if is_blanked:
                files |= {name.parent / n: code for n, code in _lessons(Lab(path)).items()}
    return files


def _solutions(lab: Lab) -> Files:
    files, name = {}, Path("solutions", lab.path.stem)
    if lab.solutions.is_file():
        files[Path(f"{name}.py")] = lab.solutions.read_bytes()
    if solved := _solved_cells(lab):
        files[Path(f"{name}.md")] = f"# Solutions: {lab.title}\n\n{solved}\n".encode()
    return files


def _solved_cells(lab: Lab) -> str:
    """The cells that hold solutions, as Markdown."""
    cells = [] if lab.is_shipped else [cell for cell in lab.cells if cell.solved]
    return "\n\n".join(
        f"```python\n{cell.solved}\n```" if cell.type == "code" else cell.solved for cell in cells
    )


def without_pointers(prose: str, present: Collection[Path], solutions: bool) -> str:
    """A shipped lab ends by pointing to its solutions and the next labs, which may be absent."""

    def dropped_if_dead(pointer: re.Match[str]) -> str:
        return pointer[0] if _without_dead_links(pointer[0], present) == pointer[0] else ""

    return _NEXT.sub(dropped_if_dead, prose if solutions else _SOLUTIONS_NOTE.sub("", prose))


def _without_dead_links(prose: str, present: Collection[Path]) -> str:
    def text_if_dead(link: re.Match[str]) -> str:
        is_dead = link["target"] and Path(os.path.normpath(unquote(link["target"]))) not in present
        return link["label"] if is_dead else link[0]

    return LINK.sub(text_if_dead, prose)
