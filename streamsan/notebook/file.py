"""Traces a notebook's file from top to bottom, as Run All would run it."""

import atexit
import os
import sys
import tempfile
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from streamsan.errors import BadValue
from streamsan.notebook.cells import Cells
from streamsan.program.model import Site
from streamsan.trace import effects
from streamsan.trace.current import DEFAULTS, Options, only_trace
from streamsan.trace.gaps import NotFollowed
from streamsan.trace.main import as_main
from streamsan.trace.one_run import Code, Outcome
from streamsan.trace.run import traced
from streamsan.trace.session import Session
from streamsan.wording import brief


class _Shell(InteractiveShell):
    """It has no front end, so figures are drawn for nobody, and errors go to the caller."""

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        return None, "agg"

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        pass

    showsyntaxerror = showindentationerror = showtraceback


def code_cells(path: Path) -> list[tuple[str, list[str]]]:
    """The text and the tags of each cell that Run All would run. An exported script is one."""
    if path.suffix.lower() != ".ipynb":
        return [(decode_source(path.read_bytes()), [])]
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        cells = [c for c in notebook.cells if c.cell_type == "code" and c.source.strip()]
    except Exception as error:  # nbformat raises many kinds, by where the file is broken.
        raise BadValue(
            f"{path} cannot be read as a notebook ({brief(error)}).",
            "Open it in Jupyter, and save it again. Look for the marks of a merge conflict.",
        ) from None
    if not str(language).lower().startswith(("python", "ipython")):
        raise BadValue(f"{path} is a notebook in {language}.", "Only Python can be checked.")
    tagged = [(cell.source, cell.metadata.get("tags", [])) for cell in cells]
    return [(text, tags) for text, tags in tagged if "skip-execution" not in tags]


@only_trace()
def trace_notebook(path: Path, options: Options = DEFAULTS) -> Outcome:
    """The cells run in the notebook's folder. An error ends the run, unless it is tagged."""
    to_run, folder = code_cells(path), path.resolve().parent
    start = Site(str(path.absolute()), 0, "")

    def body(session: Session, _: None) -> None:
        with as_main(session, folder, [""]) as main:
            os.chdir(folder)
            os.environ["MPLBACKEND"] = "agg"
            with effects.outside.guard.looking_away():
                shell = _new_shell(session, main)
            cells = Cells(shell, session, "" if path.suffix.lower() == ".ipynb" else start.file)
            for text, tags in to_run:
                cells.text = text
                result = shell.run_cell(text, store_history=True)
                error = result.error_before_exec or result.error_in_exec
                is_expected = "raises-exception" in tags and not isinstance(error, NotFollowed)
                if error and not is_expected:
                    raise error

    code = Code(path.name, start, body, options, options.limits.repeat, keeps_values=True)
    return traced(code, {})


def _new_shell(session: Session, main: ModuleType) -> Any:
    """A shell that keeps no history, reads none of the user's settings, and ends with the run."""
    settings = session.enter_context(tempfile.TemporaryDirectory())
    config = Config(
        {"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}}
    )
    shell = _Shell.instance(config=config, ipython_dir=settings, user_module=main)
    atexit.unregister(shell.atexit_operations)
    session.callback(_Shell.clear_instance)
    session.set(sys.modules, "__main__", main)
    return shell
