"""Check a script, a notebook or a module without a GPU. This runs it, so it must be trusted."""

import _thread
import argparse
import codecs
import ctypes
import faulthandler
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from lablib import settings
from lablib.api import check
from lablib.cli.terminal import say
from lablib.errors import BadValue, LabError
from streamsan.play.page import page, report_page
from streamsan.program.packages import is_own
from streamsan.units import GiB

if TYPE_CHECKING:
    from streamsan.trace.current import Options
    from streamsan.trace.one_run import Outcome

_SAFE, _FINDING, _INCOMPLETE, _FAILED = range(4)
_EXPORTED_MAGIC = re.compile(rb"^get_ipython\(\)\.(run_\w+_magic|system)\(", re.MULTILINE)
"""How a notebook's magic looks once the notebook has been exported as a script."""
_PR_SET_PDEATHSIG = 1
_CHILD = """import json, sys
sys.path[:], job = json.loads(sys.argv[1])
from lablib.cli.check import check_here
check_here(**job)"""


def above_zero(text: str) -> float:
    if not 0 < (number := float(text)) < 1e15:
        raise ValueError
    return number


above_zero.__name__ = "positive"  # argparse then says "invalid positive value".


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 0 for safe, 1 for a finding, 2 for incomplete, and 3 for code that"
        " fails. To try a fix or a poll, a script is run again, but only if it has changed nothing"
        " outside its process."
    )
    parser.add_argument(
        "--repeat", action="store_true", help="run it again even if it writes files or the like"
    )
    parser.add_argument("--json", type=settings.path, metavar="FILE", help="also write JSON there")
    parser.add_argument(
        "--html",
        type=settings.path,
        metavar="FILE",
        help="also write a page there, with the player",
    )
    for name, metavar, limit in (
        ("seconds", "S", "the longest that the script may run (default: 30, more for PyTorch)"),
        ("memory", "GIB", "the most memory that it may take, in GiB (default: 4)"),
        ("calls", "N", "the most CUDA calls that it may make (default: 1000000)"),
    ):
        parser.add_argument(f"--{name}", type=above_zero, metavar=metavar, help=limit)
    parser.add_argument(
        "-m",
        dest="module",
        nargs=argparse.REMAINDER,
        help="MODULE [ARGS]: in place of a script, run a module as python -m does, such as pytest",
    )
    parser.add_argument(
        "script",
        type=settings.path,
        nargs="?",
        metavar="SCRIPT",
        help="a Python file or a notebook",
    )
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="passed on to the script"
    ).required = False


def run(options: argparse.Namespace) -> int:
    try:
        if options.module:
            options.script, options.arguments = Path(options.module[0]), options.module[1:]
        elif options.script is None:
            options.script = Path()
            raise BadValue("Nothing was named.", "Name a script or a notebook, or -m and a module.")
        _require_own_files(options)
        if not options.module:
            _require_script(options)
        answer = _check_in_child(options)
        say(report := answer.pop("report"))
    except LabError as error:
        print(f"lablib: {error.cause}\n{error.remedy}", file=sys.stderr)
        answer, report = _not_checked(error.cause, options.script, 0), f"incomplete: {error}"
    html = answer.pop("page", None)
    if options.html and html is None:
        html = page(options.script.name, report)
    is_written = _write(options.json, json.dumps(answer, indent=2) + "\n")
    is_written &= _write(options.html, html)
    return _status(answer) if is_written else _INCOMPLETE


def _status(answer: dict[str, Any]) -> int:
    if answer["findings"]:
        return _FINDING
    if answer["failed"]:
        return _FAILED
    return _SAFE if answer["verdict"] == "safe" else _INCOMPLETE


def _require_own_files(options: argparse.Namespace) -> None:
    """Refuse to write over the script, or one output over the other. Then nothing is written."""
    taken = {"the script itself": options.script}
    for flag, path in {"--json": options.json, "--html": options.html}.items():
        for what, other in taken.items() if path else ():
            is_link = path.exists() and other.exists() and path.samefile(other)
            if is_link or path.resolve() == other.resolve():
                options.json = options.html = None
                raise BadValue(f"{flag} names {what}.", "Give it another file.")
        if path:
            taken[f"the file of {flag}"] = path


def _write(path: Path | None, text: str) -> bool:
    """False if a file was asked for, and cannot be written."""
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        print(f"lablib: {path} cannot be written: {error.strerror}.", file=sys.stderr)
        return False
    return True


def _require_script(options: argparse.Namespace) -> None:
    path = options.script
    if path.is_dir():
        raise BadValue(f"{path} is a folder.", "Name the Python file in it that you would run.")
    if path.suffix.lower() == ".ipynb" and options.arguments:
        raise BadValue("A notebook takes no arguments.", "Put the options before its name.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadValue(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadValue(f"{path} is saved as UTF-16, which Python cannot run.", "Save it as UTF-8.")


def _not_checked(reason: str, file: object, line: int, failed: bool = False) -> dict[str, Any]:
    gap = {"reason": reason, "file": str(file), "line": line}
    answer = {"verdict": "incomplete", "failed": failed, "stopped": gap, "findings": []}
    return answer | {"not_followed": [gap], "accepted": [], "hidden_waits": []}


def _check_in_child(options: argparse.Namespace) -> dict[str, Any]:
    """The script gets a process of its own, so that a crash or `os._exit` still gets a report."""
    given = {"seconds": options.seconds, "calls": options.calls and int(options.calls)}
    given["memory"] = options.memory and int(options.memory * GiB)
    given["repeat"] = options.repeat
    limits = {name: value for name, value in given.items() if value}
    with tempfile.TemporaryDirectory() as folder:
        job = {"script": str(options.script), "arguments": options.arguments}
        job |= {"limits": limits, "folder": folder, "parent": os.getpid()}
        job |= {"is_module": bool(options.module), "wants_page": bool(options.html)}
        status = subprocess.call([sys.executable, "-P", "-c", _CHILD, json.dumps([sys.path, job])])
        answer, stack = Path(folder, "answer.json"), Path(folder, "stack.txt")
        if answer.exists():
            written = dict(json.loads(answer.read_text(encoding="utf-8")))
            if "remedy" in written:
                raise BadValue(**written)
            return written
        dump = stack.read_text(encoding="utf-8", errors="replace") if stack.exists() else ""
    # The child died. If faulthandler ended it or saw it crash, the dump names the script's line.
    from streamsan.trace.limits import Limits

    reason = f"The script's process ended with status {status} before it could be checked."
    if is_late := dump.startswith("Timeout"):
        reason = Limits(**limits, last_resort=sys.stderr).passed("seconds")
    places = re.findall(r'File "([^<].*)", line (\d+)', dump)
    file, line = next(((f, int(n)) for f, n in places if is_own(f)), (options.script, 0))
    report = f"incomplete: {reason}" + (f"\n  {file}, line {line}" if line else "")
    return {**_not_checked(reason, file, line, failed=not is_late), "report": report}


def _end_with(parent: int) -> None:
    """Linux can end this process even inside a call that never returns to Python."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        _thread.start_new_thread(_watch, (parent,))


def _watch(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    os._exit(1)


def check_here(
    script: str,
    arguments: list[str],
    limits: dict[str, Any],
    folder: str,
    parent: int,
    is_module: bool,
    wants_page: bool,
) -> None:
    """Runs in the child. Writes the answer into `folder`, or else the stack at which it died."""
    _end_with(parent)
    from streamsan.trace.current import Options
    from streamsan.trace.limits import Limits

    process, stack = os.getpid(), Path(folder, "stack.txt").open("w", encoding="utf-8")  # noqa: SIM115
    answer = Path(folder, "answer.json")
    faulthandler.enable(stack)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A CUDA build's first backward pass looks for GPUs.
    options = Options(Limits(**limits, last_resort=stack))
    try:
        program, error, _ = _trace(script, arguments, is_module, options)
    except LabError as refusal:
        answer.write_text(json.dumps({"cause": refusal.cause, "remedy": refusal.remedy}))
        return
    except KeyboardInterrupt:
        os._exit(130)
    if error and not isinstance(error, SystemExit):
        traceback.print_exception(error, file=sys.__stderr__)
    report = check(program)
    if os.getpid() == process:  # A process that the script forked gets here too.
        html = report_page(report) if wants_page else None
        text = json.dumps(report.as_data() | {"report": repr(report), "page": html})
        answer.write_text(text, encoding="utf-8")
    if threading.active_count() > 1:  # A thread that the script left behind might never end.
        sys.stdout.flush()
        os._exit(0)


def _trace(script: str, arguments: list[str], is_module: bool, options: "Options") -> "Outcome":
    from streamsan.trace.run import trace_module, trace_script

    path = Path(script)
    if is_module:
        return trace_module(script, arguments, options)
    if path.suffix.lower() == ".ipynb" or _EXPORTED_MAGIC.search(path.read_bytes()):
        from streamsan.notebook.file import trace_notebook

        return trace_notebook(path, options)
    return trace_script(path, arguments, options=options)
