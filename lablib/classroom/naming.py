"""Tells which of a course's files a notebook or a module uses. A comment uses none."""

import ast
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lablib.classroom.statements import statements
from lablib.classroom.writefile import written

LINK = re.compile(
    r"`+[^`]*`+|(?P<image>!?)\[(?P<label>[^\]]*)\]\(<?(?![a-z]+:|#)"
    r"(?P<target>(?<=<)[^>#]+|[^)#\s]*[./][^)#\s]*|solutions)[^)]*\)"
)
"""A link to a file in Markdown, or else code, which is matched so that it is passed over."""
_HTML_LINK = re.compile(r"""(?:src|href)=(?:"([^"#]*)|'([^'#]*)|([^\s>#]+))""")
_HTML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_COMMENT = re.compile(r"(?m)(^|\s)#(?! *include).*|^\s*//.*")


def prose_of(notebook: Any) -> str:
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return _HTML_COMMENT.sub("", prose)


def code_of(notebook: Any) -> str:
    return "\n".join(_bare(cell.source) for cell in notebook.cells if cell.cell_type == "code")


def code_in(files: Mapping[Path, bytes]) -> str:
    modules = (content for name, content in files.items() if name.suffix == ".py")
    return "\n".join(_bare(content.decode("utf-8-sig", "replace")) for content in modules)


def _bare(source: str) -> str:
    """The code without its comments and docstrings."""
    if not (found := statements(source)):
        return _COMMENT.sub("", source)
    module = ast.Module([statement.node for statement in found], [])
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
    return ast.unparse(module)


def linked(prose: str) -> list[Path]:
    targets = [link["target"] for link in LINK.finditer(prose) if link["target"]]
    targets += ["".join(found) for found in _HTML_LINK.findall(prose)]
    return [Path(os.path.normpath(unquote(target))) for target in targets]


def written_by(sources: Iterable[str]) -> set[Path]:
    """The files that these cells make anew."""
    return {Path(file.path) for file in map(written, sources) if file and not file.appends}


def is_named(entry: str, is_folder: bool, code: str, prose: str) -> bool:
    """Whether the code or the prose names `entry`, a file or a folder beside the notebook."""
    name, module = re.escape(entry), re.escape(entry.removesuffix(".py"))
    if re.search(rf"\b(from|import(\s+[\w. ]+,)*)\s*\b{module}\b", code):
        return entry.endswith(".py") or is_folder
    if is_folder or not Path(entry).suffix:
        return bool(re.search(rf"""['"](\./)?{name}['"/\\]|\s(\./)?{name}/""", code))
    return bool(re.search(rf"(?<![\w.-]){name}(?!\w)", f"{code}\n{prose}"))


def used_by(notebooks: Iterable[Any], files: Mapping[Path, bytes]) -> set[Path]:
    """Those of the files that the notebooks name, and that those name."""
    notebooks = list(notebooks)
    cells, prose = "\n".join(map(code_of, notebooks)), "\n".join(map(prose_of, notebooks))
    used = files.keys() & linked(prose)
    while True:
        code = f"{cells}\n{code_in({name: files[name] for name in used})}"
        entries = {(name.parts[0], len(name.parts) > 1) for name in files.keys() - used}
        if not (named := {entry for entry, deep in entries if is_named(entry, deep, code, prose)}):
            return used
        used |= {name for name in files if name.parts[0] in named}
