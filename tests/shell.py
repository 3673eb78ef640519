"""Runs a lab's cells in this process, for tests whose doubles a kernel would not see."""

import io
import sys
from contextlib import chdir, contextmanager, redirect_stdout
from unittest import mock

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from lablib.classroom.cells import BrokenLab
from lablib.classroom.observer import Observer
from lablib.errors import LabError
from lablib.recordings import backend


class Shell:
    """Stands in for a `Kernel`. A cell's error is raised as it is."""

    def __init__(self, ipython):
        self._observer = Observer(ipython)
        self._observer.note_values()

    def run(self, cell):
        with redirect_stdout(io.StringIO()):
            self._observer.shell.run_cell(cell.source).raise_error()

    def call(self, function, *arguments):
        return function(self._observer, *arguments)


class _WalkedShell(Shell):
    """Like a `Kernel`, it raises only `LabError`s, which a walk may pass over."""

    def run(self, cell):
        try:
            super().run(cell)
        except LabError:
            raise
        except Exception as error:
            raise BrokenLab(f"{cell.place}: it raised {error!r}.", "Mend that cell.") from error


@contextmanager
def shell(kind=Shell):
    main = sys.modules["__main__"]
    try:
        with mock.patch("atexit.register"):  # Or IPython would clear the variables at exit.
            ipython = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
        yield kind(ipython)
    finally:
        sys.modules["__main__"] = main


@contextmanager
def shell_for(lab, answer):
    """Stands in for `kernel_for`, and saves the seconds that a kernel takes to start."""
    with chdir(lab.folder), shell(_WalkedShell) as running:
        observer = running.call(lambda observer: observer)

        def note_request(request):
            observer.requests.append(request)
            return answer(request)

        with backend.intercept(note_request):
            yield running


def values(cells):
    """What these cells show."""
    with shell() as running:
        for cell in cells:
            if cell.type == "code":
                running.run(cell)
        return running.call(Observer.take_shown)
