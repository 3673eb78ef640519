"""All that a learner gets of a course: its notebooks without answers, and the files they use."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nbformat

from lablib.classroom import editions, naming
from lablib.classroom.cells import Cell, read_notebook
from lablib.classroom.course import SETTINGS, SHIPPED, Course, Lab
from lablib.classroom.naming import LINK
from lablib.classroom.solutions import file_without_solution, marks_in
from lablib.errors import BadValue, LabError
from lablib.recordings import store

Files = dict[Path, bytes]

_ALWAYS = ("calls.md", "images", store.OF_A_COURSE)
NEVER = ("instructor", "solutions", "handouts", "slides", SETTINGS)
_BY_PRODUCT = re.compile(r"^\.|^#|^__pycache__$|(~|\.py[co]|\.bak|\.orig)$")
"""Hidden files, compiled modules and editors' backups, which may hold any earlier version."""
_KERNEL = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
_METADATA = {
    *("lablib", "kernelspec", "language_info", "title", "authors", "rise", "accelerator"),
    *("tags", "nbgrader", "jupyter", "editable", "deletable", "slideshow", "scrolled", "format"),
}
"""What a notebook and its cells keep. Other tools store outputs and earlier versions there."""
_SOLUTIONS_NOTE = re.compile(r"Solutions are in the folder `solutions`\.\s*")
_NEXT = re.compile(r"Next: \[.+(\n.+)?\Z")


def learner_files(course: Course, solutions: bool = True) -> Files:
    """All the files that a learner gets, by their paths in the learner's folder."""
    files = gathered(course, None, solutions)
    return files if solutions else released(files)


def released(files: Files, graded: bool = False) -> Files:
    """Takes the answers out of a release without solutions, and refuses it if one is left."""
    notebooks = (name for name in files if name.suffix == ".ipynb")
    if not (own := tuple(name for name in notebooks if not _is_shipped(name, files[name]))):
        return files
    from lablib.classroom.sealing import sealed  # It loads IPython and the tracer.

    return dict(sealed(tuple(files.items()), own, graded))


def _is_shipped(name: Path, notebook: bytes) -> bool:
    """Whether it is a copy of one of our labs, whose exercises are all in the package."""
    original = SHIPPED.path / name
    return original.is_file() and editions.is_copy_of(notebook, original.read_bytes())


def gathered(
    course: Course, labs: Sequence[Lab] | None, solutions: bool, tests: bool = False
) -> Files:
    """The blank notebooks, their files and whole lessons. No link leads to a missing file."""
    chosen = course.labs() if labs is None else labs
    notebooks = {Path(lab.path.name): blank_copy(lab, tests) for lab in chosen}
    try:
        files = {} if labs or not solutions else read(course.path, course.path / "solutions")
        for lab in chosen:
            own = companions(lab, course, notebooks[Path(lab.path.name)], chosen)
            files |= own | (_solutions(lab, own) if solutions else {})
    except OSError as error:
        raise LabError(
            f"{error.filename} cannot be read: {error.strerror}.", "Make it readable."
        ) from None
    if not solutions and (own_labs := [lab for lab in chosen if not lab.is_shipped]):
        from lablib.classroom.tested_functions import refuse_passing_functions

        for lab in own_labs:
            refuse_passing_functions(lab, files)
    present = {path for name in [*notebooks, *files] for path in [name, *name.parents]}
    for notebook in notebooks.values():  # An archive may lose a folder's hidden files.
        name = "" if course == SHIPPED else course.path.name
        notebook.metadata["lablib"]["origin"] = {"course": name, "solutions": solutions}
    for cell in (cell for notebook in notebooks.values() for cell in notebook.cells):
        if cell.cell_type == "markdown":
            cell.source = without_pointers(cell.source, present, Path("solutions") in present)
            cell.source = _without_dead_links(cell.source, present)
    return {name: as_bytes(notebook) for name, notebook in notebooks.items()} | files


def blank_copy(lab: Lab, tests: bool = False) -> Any:
    """The notebook with no outputs and no answers, stamped with its edition.

    With `tests`, nbgrader's test cells keep their hidden tests, for the grader.
    """
    notebook = read_notebook(lab.path)
    notebook.metadata.pop("widgets", None)
    if not lab.is_shipped:
        for number, (saved, cell) in enumerate(zip(notebook.cells, lab.cells, strict=True), 1):
            _blank_cell(saved, cell, tests)
            saved.metadata["lablib"] = {"cell": number}  # A refusal counts as the instructor does.
        notebook.cells = [c for c in notebook.cells if "solution" not in c.metadata.get("tags", [])]
        clear_metadata(notebook)
        notebook.metadata.kernelspec = _KERNEL  # Learners lack the author's own environments.
    for saved in notebook.cells:
        if saved.cell_type == "code":
            saved.outputs, saved.execution_count = [], None
    editions.stamp(notebook)
    return notebook


def _blank_cell(saved: Any, cell: Cell, tests: bool) -> None:
    # Until it is filled in, a starter may raise, and the cells below it must still run.
    may_raise = ["raises-exception"] if cell.solved and cell.type == "code" else []
    if tags := list(dict.fromkeys([*cell.tags, *may_raise])):
        saved.metadata.tags = tags
    is_a_test = saved.metadata.get("nbgrader", {}).get("grade") and not cell.is_answer
    only_tests = set(marks_in(cell.solved)) == {"BEGIN HIDDEN TESTS", "END HIDDEN TESTS"}
    saved.source = cell.solved if tests and is_a_test and only_tests else cell.source
    for name in list(saved.get("attachments", {})):
        if name not in unquote(cell.source):
            del saved.attachments[name]


def clear_metadata(notebook: Any) -> None:
    for metadata in (part.metadata for part in [notebook, *notebook.cells]):
        for key in metadata.keys() - _METADATA:
            del metadata[key]


def as_bytes(notebook: Any) -> bytes:
    return f"{nbformat.writes(notebook)}\n".encode()


def companions(lab: Lab, course: Course, notebook: Any, labs: Sequence[Lab]) -> Files:
    """The files that the learner's notebook names, those that they name, and the usual ones.

    `labs` are all that are handed out with it.
    """
    files = _lessons(lab)
    cells, prose = naming.code_of(notebook), naming.prose_of(notebook)
    left = {path for path in course.path.iterdir() if path.name not in NEVER}
    left -= {each.path for each in course.labs()}
    for target in naming.linked(prose):
        if target.parts[:1] in [("images",), ("calls.md",)]:  # As in a copy of a shipped lab.
            files |= read(SHIPPED.path, SHIPPED.path / target)
        if target.parts and course.path / target.parts[0] in left:
            files |= read(course.path, course.path / target)
    for path in [*(course.path / name for name in _ALWAYS), *_listed(course)]:
        files |= read(course.path, path)
    left_out = _left_by_solutions(labs)
    while True:
        files = {name: content for name, content in files.items() if name not in left_out}
        code = f"{cells}\n{naming.code_in(files)}"
        if not (named := {p for p in left if naming.is_named(p.name, p.is_dir(), code, prose)}):
            return files
        left -= named
        for path in named:
            files |= read(course.path, path)


def _left_by_solutions(labs: Sequence[Lab]) -> set[Path]:
    """The files that solutions wrote when they were run, and the images that only they show."""
    cells = [cell for lab in labs if not lab.is_shipped for cell in lab.cells]
    prose = [cell for cell in cells if cell.type == "markdown"]
    linked = {target for cell in prose for target in naming.linked(cell.solved)}
    linked -= {target for cell in prose for target in naming.linked(cell.source)}
    images = {target for target in linked if target.is_relative_to("images")}
    return images | naming.written_by(cell.solved for cell in cells)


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
            if path not in labs and path.relative_to(course.path).parts[0] not in NEVER:
                yield path


def read(folder: Path, top: Path) -> Files:
    """A file or a folder's files. Outside the folder `solutions`, they lose their answers."""
    files = {}
    for path in [top, *sorted(top.rglob("*"))]:
        name = path.relative_to(folder)
        if not path.is_file() or any(map(_BY_PRODUCT.search, name.parts)):
            continue
        if "instructor" in name.parts[:-1]:
            continue
        if name.parts[0] == "solutions":
            files[name] = path.read_bytes()
        elif path.suffix == ".ipynb":
            files[name] = as_bytes(blank_copy(lab := Lab(path)))
            files |= {name.parent / lesson: code for lesson, code in _lessons(lab).items()}
        else:
            files[name] = file_without_solution(name, path.read_bytes())
    return files


def _solutions(lab: Lab, companions: Files) -> Files:
    files, stem = {}, Path("solutions", lab.path.stem)
    for name, given in companions.items():
        original = lab.folder / name
        if name.suffix != ".ipynb" and original.is_file() and original.read_bytes() != given:
            files["solutions" / name] = original.read_bytes()
    if lab.solutions.is_file():
        files[Path(f"{stem}.py")] = lab.solutions.read_bytes()
    if solved := _solved_cells(lab):
        files[Path(f"{stem}.md")] = f"# Solutions: {lab.title}\n\n{solved}\n".encode()
    return files


def _solved_cells(lab: Lab) -> str:
    """The cells that hold solutions, as Markdown."""
    cells = [] if lab.is_shipped else [cell for cell in lab.cells if cell.solved]
    return "\n\n".join(
        f"```python\n{cell.solved}\n```" if cell.type == "code" else cell.solved for cell in cells
    )


def without_pointers(prose: str, present: Collection[Path], solutions: bool) -> str:
    """Drops a shipped lab's closing pointers to its solutions and next labs, if they are absent."""

    def dropped_if_dead(pointer: re.Match[str]) -> str:
        return pointer[0] if _without_dead_links(pointer[0], present) == pointer[0] else ""

    return _NEXT.sub(dropped_if_dead, prose if solutions else _SOLUTIONS_NOTE.sub("", prose))


def _without_dead_links(prose: str, present: Collection[Path]) -> str:
    def text_if_dead(link: re.Match[str]) -> str:
        is_dead = link["target"] and Path(os.path.normpath(unquote(link["target"]))) not in present
        return link["label"] if is_dead else link[0]

    return LINK.sub(text_if_dead, prose)
