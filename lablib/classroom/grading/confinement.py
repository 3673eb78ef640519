"""Has the system keep an answer to its own folder, and off the network."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from lablib.classroom.grading import landlock, readable
from lablib.classroom.grading.attempt import Judgement
from lablib.classroom.marking.guard import Sandbox
from lablib.errors import BadValue, LabError

Launcher = Callable[[Path], list[str]]
"""Gives the start of a command, whose rest can then write only in this folder."""

_VARIABLES = ("PATH", "LANG", "LC_", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH", "PYTHON")
"""How the names of the variables that an answer gets begin. Others may hold passwords."""
_GO_ON = "Or pass --unconfined to lablib grade, and let the learners' code do all that you can."
_PROBE = """import pathlib, socket, sys
secret, port, *sys.path = sys.argv[1:]
import lablib, psutil
pathlib.Path.home().joinpath("own").touch()
for action, attempt in {
    "read a file": lambda: open(secret),
    "write a file": lambda: open(secret, "r+"),
    "use the network": lambda: socket.create_connection(("127.0.0.1", int(port))),
}.items():
    try:
        attempt()
    except OSError:
        continue
    sys.exit(f"the sandbox lets an answer {action}")"""


def require(*private: Path) -> None:
    """Raises unless answers can be confined here, and kept from reading these folders."""
    if folder := next(filter(readable.includes, private), None):
        raise BadValue(
            f"{folder} lies among the installed programs, which every answer can read.",
            "Move it to a folder of your own.",
        )
    launcher()


def sandbox(folder: str) -> Sandbox:
    return Sandbox(launcher()(Path(folder)), _environment(folder), [Judgement, LabError])


@cache
def launcher() -> Launcher:
    """The first of this system's sandboxes that is seen to work."""
    failures = []
    for each in {"linux": [bubblewrap, landlocked], "darwin": [seatbelt]}.get(sys.platform, []):
        if not (failure := failure_of(each)):
            return each
        failures.append(failure)
    remedy = {
        "linux": "Install bubblewrap, as with: sudo apt install bubblewrap. Where its namespaces "
        "are forbidden, use Linux 6.2 or newer, with Landlock and libseccomp.",
        "win32": "Grade in WSL2, with bubblewrap installed.",
    }.get(sys.platform, "Grade on Linux, with bubblewrap installed.")
    why = "; ".join(failures) or "this system has no sandbox"
    raise LabError(f"Answers cannot be confined here ({why}).", f"{remedy} {_GO_ON}")


def failure_of(launch: Launcher) -> str:
    """Tries a sandbox on a file and a listener that are made for it. Gives what went wrong."""
    with (
        tempfile.TemporaryDirectory(prefix="lablib-") as folder,
        tempfile.NamedTemporaryFile(prefix="lablib-") as secret,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        command = [*launch(Path(folder)), sys.executable, "-P", "-c", _PROBE, secret.name]
        command += [str(listener.getsockname()[1]), *map(os.path.abspath, sys.path)]
        try:
            probe = subprocess.run(
                command, env=_environment(folder), capture_output=True, errors="replace"
            )
        except OSError as error:
            return f"{command[0]}: {error.strerror}"
    if not probe.returncode:
        return ""
    last_line = probe.stderr.strip().rpartition("\n")[2].rstrip(".")
    return last_line or f"{command[0]} ended with status {probe.returncode}"


def _environment(folder: str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    return kept | {"HOME": folder, "TMPDIR": folder}


def bubblewrap(folder: Path) -> list[str]:
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--bind", str(folder), str(folder)]
    for path in readable.outermost([*readable.named(), *readable.real()]):
        command += ["--ro-bind" if path == path.resolve() else "--symlink"]
        command += [str(path.resolve()), str(path)]
    for path in readable.hidden():
        command += ["--tmpfs", str(path), "--remount-ro", str(path)]
    return [*command, "--remount-ro", "/", "--remount-ro", "/dev", "--"]


def landlocked(folder: Path) -> list[str]:
    hidden = readable.hidden()
    parts = [part for path in readable.real() for part in _all_but(hidden, path)]
    paths = {
        "list": [*filter(Path.is_dir, readable.real()), *readable.import_folders()],
        "read": [*parts, "/proc", "/dev/urandom"],
        "write": [folder, os.devnull],
    }
    return [sys.executable, "-I", "-S", landlock.__file__, json.dumps(paths, default=str)]


def _all_but(hidden: list[Path], path: Path) -> Iterator[Path]:
    """Landlock can only allow, so a folder that holds something hidden is allowed in parts."""
    if any(path in each.parents for each in hidden):
        for part in path.iterdir():
            yield from _all_but(hidden, part)
    elif path not in hidden and not path.is_symlink():
        yield path


def seatbelt(folder: Path) -> list[str]:
    """macOS's sandbox. Its last rule that matches counts."""

    def rule(verb: str, path: Path, extent: str = "subpath") -> str:
        return f"({verb} ({extent} {json.dumps(str(path.resolve()), ensure_ascii=False)}))"

    rules = [
        '(version 1) (deny default) (import "system.sb")',
        "(allow process-exec process-fork sysctl-read file-read-metadata)",
        "(allow signal process-info* (target same-sandbox))",
        *(rule("allow file-read* file-map-executable", path) for path in readable.real()),
        *(rule("deny file-read*", path) for path in readable.hidden()),
        *(rule("allow file-read-data", path, "literal") for path in readable.import_folders()),
        rule("allow file-read* file-write*", folder),
    ]
    return ["sandbox-exec", "-p", "\n".join(rules)]
