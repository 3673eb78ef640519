"""Has IPython run its cells as traced code, and the code that its magics are given too."""

import ast
import copy
import linecache
import re
from functools import partial, wraps
from itertools import count
from pathlib import PurePath
from types import CodeType
from typing import Any

from streamsan.check.fixes.edits import split_lines
from streamsan.program.parts import cell_file
from streamsan.trace import hooks, host
from streamsan.trace.rewrite import rewritten
from streamsan.trace.session import Session

_SHELL_COMMANDS = """apt apt-get cat cd chmod conda cp curl df du echo free git grep gunzip head ls
    lscpu mkdir mv nproc nvcc nvidia-smi pip pip3 pwd rm tail tar touch uname unzip wc wget which"""
"""These start no work on a GPU."""


class Cells:
    """Each run of a cell gets a file name of its own, such as `<cell [3]>`.

    So does each piece of it that a magic compiles, as `<cell [3]> #2`. The lines of both have the
    numbers that they have in the cell.
    """

    def __init__(self, shell: Any, session: Session, script: str = "") -> None:
        """`script` names the file of an exported notebook, which runs as one cell."""
        self._user, self.script = session.user, script
        self.file, self.text = "<cell>", ""
        """The name for the cell that is running, and that cell as it was typed."""
        self._piece = ""
        compiler = shell.compile
        # The class is changed, because IPython holds on to the compiler until the cell's end.
        session.set(compiler, "__class__", self._compiler_class(type(compiler)))
        timeit = shell.find_line_magic("timeit")
        for table in shell.magics_manager.magics.values():
            session.set(table, "timeit", _twice(timeit))
        session.set(shell, "safe_execfile", partial(_by_the_shell, shell.safe_execfile))
        formatter = shell.display_formatter
        session.set(formatter, "format", partial(_shown, formatter.format))
        for name in ("system", "getoutput"):
            session.set(shell, name, _noting_gpu_work(getattr(shell, name)))

    def _compiler_class(self, plain: Any) -> type:
        cells = self

        class Compiler(plain):  # type: ignore[misc]
            def get_code_name(self, raw: str, transformed: str, number: int) -> str:
                if raw is cells.text:
                    cells.file = cells.script or cell_file(number)
                return cells._new_file()

            def ast_parse(self, source: str, filename: str = "", symbol: str = "exec") -> Any:
                if not filename:
                    filename = cells._piece = cells._new_file()
                return super().ast_parse(cells._placed(source, filename), filename, symbol)

            def __call__(self, tree: Any, filename: str, symbol: str, **options: Any) -> CodeType:
                super().__call__(tree, filename, symbol, **options)  # For its errors and flags.
                is_piece = str(filename).startswith(("<timed", "<magic"))
                file = cells._piece if is_piece else str(filename)
                # A magic may compile one tree twice, and rewriting changes it. %run gives a text.
                tree = copy.deepcopy(tree) if isinstance(tree, ast.AST) else ast.parse(tree, file)
                return rewritten(tree, file, hooks, self.flags)

        return Compiler

    def _new_file(self) -> str:
        names = (f"{self.file} #{n}" if n > 1 else self.file for n in count(1))
        self._user.cells.append(next(name for name in names if name not in self._user.cells))
        return self._user.cells[-1]

    def _placed(self, source: str, file: str) -> str:
        """The source, moved down to where it stands in the cell. Reports quote from this text."""
        lines, source = split_lines(self.text), source.lstrip("\n")
        opening = source.partition("\n")[0].strip()
        start = next((n for n, line in enumerate(lines) if line.strip()), 0)
        if file != self.file and lines[start:] and lines[start].startswith("%%"):
            start += 1
        if not opening.startswith("get_ipython()."):
            start = next((n for n in range(start, len(lines)) if opening in lines[n]), start)
        edit = self._user.edited.get(file)
        text = edit.new if edit else "\n" * start + source
        linecache.cache[file] = 0, None, [f"{line}\n" for line in split_lines(text)], file
        return text


def _by_the_shell(run_file: Any, *args: Any, **options: Any) -> Any:
    """Has the shell's own compiler compile the file of `%run`."""
    return run_file(*args, **options | {"shell_futures": True})


def _shown(plain: Any, value: object, *args: Any, **kwargs: Any) -> Any:
    """To show a value, as a cell's last expression or by `display`, is to read it."""
    return plain(host.read_all(value), *args, **kwargs)


def _twice(timeit: Any) -> Any:
    """`%timeit` with two rounds. They show the order, and a trace's times mean nothing."""

    @wraps(timeit)
    def run(line: str, *args: Any, **kwargs: Any) -> Any:
        return timeit("-n2 -r1 " + re.sub(r"(^|\s)-[nr]\s*\d+(?=\s|$)", "", line), *args, **kwargs)

    return run


def _noting_gpu_work(system: Any) -> Any:
    """`!command` leaves a gap, unless each of its programs is known to leave the GPU alone."""

    def run(command: str, *args: Any, **kwargs: Any) -> Any:
        parts = (part.split() for part in re.split(r"&&|[|;\n]", command))
        programs = {PurePath(words[0]).name for words in parts if words}
        if not programs <= set(_SHELL_COMMANDS.split()):
            host.log.not_followed("This starts another process, whose work is not followed.")
        return system(command, *args, **kwargs)

    return run
