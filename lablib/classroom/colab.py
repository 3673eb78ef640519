"""Copies of the labs for Colab, where a notebook is uploaded alone, with no file beside it."""

import base64
import io
import mimetypes
import re
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from nbformat.v4 import new_code_cell, new_markdown_cell

from lablib.classroom import copies, workspace
from lablib.classroom.course import SHIPPED, Course, Lab
from lablib.classroom.naming import LINK
from lablib.errors import BadValue, LabError
from streamsan.units import MiB, format_size

_EXAMPLE = "https://HOST/OWNER/REPOSITORY.git, with @BRANCH or @TAG after it if you want one"
# Neither a shell, IPython nor pip gives any of these characters a meaning inside quotes.
_NAME = r"(?:[\w.~+-]|%[0-9A-Fa-f]{2})+"
_ADDRESS = re.compile(
    rf"(?:https?|git)://[\w.-]+(?::\d+)?(?:/{_NAME})+/?(?:@(?!-){_NAME}(?:/{_NAME})*)?", re.ASCII
)
_MOST_FILES = 4 * MiB
_AT_THE_END = "at the end of this notebook"

_WELCOME = """\
**In Colab, run the next cell first.** It installs the course's package, and replaces none of
Colab's own. To measure on a GPU, choose one under Runtime > Change runtime type. Without a GPU,
the lab shows a recording."""


def lay_out(
    folder: Path, address: str, course: Course = SHIPPED, solutions: bool = True
) -> workspace.Workspace:
    """Make the notebooks that `folder` lacks. Each installs the project from `address`."""
    # Colab has all that a lab imports, so with --no-deps pip has no cause to replace anything.
    install = f'%pip install --quiet --no-deps "gpu-memory-lab @ git+{_checked(address)}"'
    labs = course.labs()
    notebooks = {lab: copies.blank_copy(lab) for lab in labs}
    companions = {lab: copies.companions(lab, course, notebooks[lab], labs) for lab in notebooks}
    given = {name: content for own in companions.values() for name, content in own.items()}
    given |= {Path(lab.path.name): copies.as_bytes(notebooks[lab]) for lab in notebooks}
    if not solutions:
        given = copies.released(given)
    files = {}
    for lab, notebook in notebooks.items():
        own = {name: given[name] for name in companions[lab] if name in given}
        _make_standalone(notebook, own, lab, course, install, solutions)
        files[Path(lab.path.name)] = copies.as_bytes(notebook)
    return workspace.fill(folder, files, course, "Name another folder with --out.")


def _checked(address: str) -> str:
    """The address as pip takes it. No refusal repeats it, since it may hold a secret."""
    address = address.strip().strip("\"'").removeprefix("git+")
    if re.match(r"ssh://|[\w.-]+@[\w.-]+:", address):
        raise BadValue("Colab has no SSH key to fetch that address with.", f"Give {_EXAMPLE}.")
    if re.match(r"\w+://[^/]*@", address):
        raise BadValue(
            "The address holds a user name, password or token, which every learner would see.",
            "Give the address of a repository that anyone can read, without them.",
        )
    address = re.sub(r"[^\x00-\x7f\s]+", lambda found: quote(found[0], errors="replace"), address)
    if not _ADDRESS.fullmatch(address):
        raise BadValue(
            "That is not a git address that Colab can install from.", f"Give {_EXAMPLE}."
        )
    if re.match(r"/[^/@]+/[^/@]+/(-/)?(tree|blob)/", urlsplit(address).path):
        raise BadValue("That address is a web page inside a repository.", f"Give {_EXAMPLE}.")
    return address


def _make_standalone(
    notebook: Any, files: copies.Files, lab: Lab, course: Course, install: str, solutions: bool
) -> None:
    others = {Path(other.path.name) for other in course.labs()}
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            prose = copies.without_pointers(cell.source, others, solutions)
            cell.source = _without_files(prose, lab, files)
    code = "".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    only_shown = {name for name in ("images", "calls.md") if name not in code}
    if needed := {name: file for name, file in files.items() if name.parts[0] not in only_shown}:
        install += f"\n{_unpacking(needed, lab)}"
    notebook.cells.insert(0, new_markdown_cell(_WELCOME, id="colab-welcome"))
    notebook.cells.insert(1, new_code_cell(install, id="colab-install"))
    if calls := files.get(Path("calls.md")):
        prose = _without_files(calls.decode(), lab, files)
        notebook.cells.append(new_markdown_cell(prose, id="colab-calls"))
    if solutions and (code := "\n\n".join(lab.solved).rstrip()):
        folded = f"<details><summary>Show them</summary>\n\n```python\n{code}\n```\n\n</details>"
        notebook.cells.append(new_markdown_cell(f"# Solutions\n\n{folded}", id="colab-solutions"))
    notebook.metadata |= {"accelerator": "GPU", "colab": {"gpuType": "T4"}}


def _unpacking(files: copies.Files, lab: Lab) -> str:
    """Code that writes the lab's modules, data and recording into Colab's working folder."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name.as_posix()), content, zipfile.ZIP_DEFLATED)
    if packed.tell() > _MOST_FILES:
        raise BadValue(
            f"The files of {lab.path.name} take over {format_size(_MOST_FILES)}.",
            "Let the lab download or generate its data.",
        )
    return (
        "import base64, io, zipfile\n\n"
        f'files = "{base64.b64encode(packed.getvalue()).decode()}"\n'
        "zipfile.ZipFile(io.BytesIO(base64.b64decode(files))).extractall()"
    )


def _without_files(prose: str, lab: Lab, files: copies.Files) -> str:
    prose = re.sub(r"in\s+the\s+folder\s+`solutions`", _AT_THE_END, prose)
    return LINK.sub(lambda link: _replacement(link, lab, files), prose)


def _replacement(link: re.Match[str], lab: Lab, files: copies.Files) -> str:
    if not link["target"]:
        return link[0]
    label, target = link["label"], unquote(link["target"])
    if link["image"] and Path(target) in files:
        # Colab shows a data URI, and does not show a cell's attachments.
        image = base64.b64encode(files[Path(target)]).decode()
        return f"![{label}](data:{mimetypes.guess_type(target)[0]};base64,{image})"
    if target.endswith(".ipynb"):
        return f"{label} (upload `{target}`)"
    if Path(target).parts[0] in {"calls.md", "solutions"}:
        return f"{label} {_AT_THE_END}"
    if Path(target) in files:
        return f"{label} (`{target}`, under Files)"
    raise LabError(
        f"{lab.path.name} links to {target}, which Colab would not have.", "Mend the link."
    )
