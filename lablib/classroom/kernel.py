"""Runs a lab's cells in a real kernel, and names the cell that fails."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat.v4 import new_code_cell, new_notebook

from lablib import errors
from lablib.classroom import observer
from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.course import Lab
from lablib.classroom.environment import anchored_settings
from lablib.errors import LabError
from lablib.recordings.backend import Answer

T = TypeVar("T")
CELL_SECONDS = 120
_MEND = "Mend that cell, so that the notebook runs from top to bottom."


class Kernel:
    def __init__(self, lab: Lab, client: Any, mailbox: Path) -> None:
        self._client, self._mailbox = client, mailbox
        self._place = lab.path.name

    def run(self, cell: Cell) -> Any:
        """Runs it with its solution. Returns the cell as a notebook holds it, with its outputs."""
        self._place = cell.place
        for name, code in cell.lessons.items():
            file = self._mailbox.parent / name
            file.parent.mkdir(exist_ok=True)
            file.write_text(code, encoding="utf-8")
        return self._execute(cell.solved or cell.source, list(cell.tags), store_history=True)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function(observer, *arguments)` in the kernel. An error names the last cell."""
        self._mailbox.write_bytes(cloudpickle.dumps((function, arguments)))
        module = f"__import__('importlib').import_module({observer.__name__!r})"
        self._execute(f"{module}.serve(get_ipython(), {str(self._mailbox)!r})", [], False)
        reply = pickle.loads(self._mailbox.read_bytes())
        if isinstance(reply, LabError):
            raise type(reply)(f"{self._place}: {reply.cause}", reply.remedy)
        return cast(T, reply)

    def _execute(self, source: str, tags: list[str], store_history: bool) -> Any:
        cell = new_code_cell(source)
        cell.metadata.tags = tags
        cells = self._client.nb.cells  # nbclient looks here for an output that is to be updated.
        cells.append(cell)
        try:
            return self._client.execute_cell(cell, len(cells) - 1, store_history=store_history)
        except CellExecutionError as error:
            if store_history and hasattr(errors, error.ename):
                self.call(_last_lab_error)
            problem = f"it raised {error.ename}: {error.evalue.rstrip('.')}"
        except CellTimeoutError:
            problem = f"it did not finish in {self._client.timeout} s"
        except DeadKernelError:
            problem = "the kernel died"
        raise BrokenLab(f"{self._place}: {problem}.", _MEND)


def _last_lab_error(_: observer.Observer) -> LabError | None:
    return sys.last_value if isinstance(sys.last_value, LabError) else None


@contextmanager
def kernel_for(lab: Lab, answer: Answer | None = None) -> Iterator[Kernel]:
    """A new kernel in the lab's folder. With `answer`, it is observed, and draws no outputs."""
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lablib-"))
        for last_try in (False, True):
            client = _client(scratch)
            running = client.setup_kernel(
                cwd=str(lab.folder),
                env=_environment(scratch) | ({"LABLIB_MODE": "recorded"} if answer else {}),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cleanup_kc=True,
            )
            try:
                cleanup.enter_context(running)
                break
            except (OSError, RuntimeError) as error:
                # While other kernels are starting, one now and then never answers.
                if last_try:
                    raise LabError(
                        f"No kernel starts for {lab.path.name}: {error}.",
                        f"To see why, run {sys.executable} -m ipykernel_launcher in {lab.folder}.",
                    ) from None
        kernel = Kernel(lab, client, Path(scratch, "mailbox"))
        if answer:
            kernel.call(observer.Observer.start, answer)
        yield kernel


def _client(scratch: str) -> Any:
    # With no installed kernel to find, Jupyter offers the one that runs on this very Python.
    manager = AsyncKernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        connection_file=str(Path(scratch, "kernel.json")),
    )
    client = NotebookClient(
        new_notebook(),
        km=manager,
        timeout=CELL_SECONDS,
        record_timing=False,
        shutdown_kernel="immediate",
    )
    client.log.disabled = True  # It would repeat what our own errors say.
    return client


def _environment(scratch: str) -> dict[str, str]:
    """The kernel imports what this process does, finds lessons in `scratch`, and has no picks."""
    paths = os.pathsep.join(str(Path(entry).absolute()) for entry in [*sys.path, scratch])
    variables = os.environ | anchored_settings() | {"PYTHONPATH": paths}
    variables["IPYTHONDIR"] = str(Path(scratch, "ipython"))  # So there are no start-up files.
    variables.pop("JPY_SESSION_NAME", None)
    return variables
