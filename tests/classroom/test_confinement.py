"""What an answer can reach in each sandbox. Every file and listener here is made by its test."""

import ctypes
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import psutil
import pytest

from lablib.classroom.course import SHIPPED
from lablib.classroom.grading import confinement, readable
from lablib.classroom.marking import guard
from lablib.errors import LabError
from streamsan.units import MiB

LIMITS = guard.Limits(cpu_seconds=5, wait_seconds=5, memory=256 * MiB)
PRIVATE = [
    "grader/notes.txt",
    "checkout/week-1/gradebook.db",
    "checkout/course/01_lab.ipynb",
    "target/submissions/other/answer.py",
    "target/lablib/_labs/solutions/01_lab.py",
    "venv/submissions/other/answer.py",
    "venv/lib/site-packages/lablib/_labs/solutions/01_lab.py",
    "scratch/lablib-other/answer.py",
]
INSTALLED = ["target/added/__init__.py", "venv/lib/site-packages/lablib/__init__.py"]


def is_offered(launcher):
    """Is told without our code, so that a fault in that fails the tests and does not skip them."""
    if launcher is confinement.landlocked:
        return sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, 0, 1) >= 3
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and not subprocess.run(trial).returncode


@pytest.fixture(scope="module", params=[confinement.bubblewrap, confinement.landlocked])
def machine(request, tmp_path_factory):
    """A folder with a home, a checkout, a `pip --target` and a virtual environment, all in use."""
    if not is_offered(request.param):
        pytest.skip("this system does not offer the sandbox")
    root = tmp_path_factory.mktemp("machine")
    for name in [*PRIVATE, *INSTALLED, "target/added-1.dist-info/METADATA"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("Name: added\n")
    (root / "target/added-1.dist-info/RECORD").write_text(
        "added/__init__.py,,\nlablib/_labs/solutions/01_lab.py,,\n../../bin/added,,\n"
    )
    folders = [str(root / name) for name in ("checkout", "target", "venv/lib/site-packages")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, *folders])
        patch.setattr(tempfile, "tempdir", str(root / "scratch"))
        patch.setattr(confinement, "launcher", lambda: request.param)
        patch.setenv("HOME", str(root / "grader"))
        patch.setenv("A_TOKEN", "secret")
        readable.named.cache_clear()
        request.addfinalizer(readable.named.cache_clear)
        assert confinement.failure_of(request.param) == ""
        yield root


@contextmanager
def confined(limits=LIMITS):
    """Gives a way to run code in the sandbox."""

    def run(code):
        exec(f"import os, pathlib, socket, subprocess, sys, time\n{code}", names := {})
        return names.get("result")

    with (
        tempfile.TemporaryDirectory() as folder,
        guard.apart(run, limits, confinement.sandbox(folder)) as call,
    ):
        yield lambda code: call((code,))


@pytest.fixture(scope="module")
def run(machine):
    with confined() as run:
        yield run


def is_refused(outcome):
    errors = ("PermissionError", "FileNotFoundError", "OSError", "ConnectionRefusedError")
    return str(outcome.failure).startswith(tuple(f"raises {error}" for error in errors))


def test_an_answer_reads_what_is_installed_and_nothing_of_the_graders(machine, run):
    for path in [*(machine / name for name in PRIVATE), SHIPPED.lab("3").solutions]:
        assert is_refused(run(f"open({str(path)!r})")), path
    for name in INSTALLED:
        assert run(f"result = open({str(machine / name)!r}).read()").value == "Name: added\n"
    assert run("result = os.environ.get('A_TOKEN', 'unset')").value == "unset"


@pytest.mark.parametrize(
    "change",
    [
        "open(path, 'w')",
        "open(path + '.new', 'w')",
        "os.truncate(path, 0)",
        "os.remove(path)",
        "os.chmod(path, 0)",
        "os.link(path, pathlib.Path.home() / 'link')",
    ],
)
def test_an_answer_changes_nothing_outside_its_folder(machine, run, change):
    for name in (PRIVATE[0], INSTALLED[0]):
        assert is_refused(run(f"path = {str(machine / name)!r}\n{change}")), name
        assert (machine / name).read_text() == "Name: added\n"


def test_an_answers_home_is_its_own_folder(machine, run):
    code = "path = pathlib.Path.home() / 'notes.txt'\nresult = path.write_text('mine')"
    assert run(code).value == 4
    assert (machine / "grader/notes.txt").read_text() == "Name: added\n"


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_an_answer_reaches_no_listener(machine, run, family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else str(machine / kind))
        listener.setblocking(False)
        if kind == "SOCK_STREAM":
            listener.listen()
        run(
            f"client = socket.socket(socket.{family}, socket.{kind})\n"
            f"client.connect({listener.getsockname()!r})\nclient.send(b'x')"
        )
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == "SOCK_STREAM" else listener.recv(1)


def test_a_reply_runs_no_code_in_the_grader(machine):
    made = machine / "grader/made"
    code = f"class Reply:\n  def __reduce__(_): return os.mkdir, ({str(made)!r},)\nresult = Reply()"
    with confined() as run:
        assert run(code).failure
    assert not made.exists()


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("while True: pass", guard.ENDLESS),
        ("time.sleep(60)", guard.ENDLESS),
        ("eaten = b'x' * 2**26; time.sleep(60)", guard.TOO_MUCH_MEMORY),
    ],
)
def test_the_limits_hold_and_no_process_is_left(machine, code, failure):
    before = set(psutil.Process().children(recursive=True))
    seconds = 0.3 if failure == guard.ENDLESS else 10
    with confined(guard.Limits(seconds, seconds, 32 * MiB)) as run:
        assert not run("subprocess.Popen(['sleep', '60'], start_new_session=True)").failure
        started = set(psutil.Process().children(recursive=True)) - before
        assert "sleep" in [process.name() for process in started]
        assert run(code).failure == failure
    deadline = time.monotonic() + 10
    while any(map(is_alive, started)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_folder_that_answers_can_read_is_refused(machine):
    with pytest.raises(LabError, match="among the installed programs"):
        confinement.require(machine / "checkout/week-1", machine / "target/added/submissions")
    confinement.require(machine / "checkout/week-1", machine / "venv/submissions")


def test_a_sandbox_that_does_not_confine_is_not_trusted():
    assert confinement.failure_of(lambda folder: []) == "the sandbox lets an answer read a file"
