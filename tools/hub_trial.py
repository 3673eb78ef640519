"""Try the hub's configuration on loopback: a class signs in at once, and each runs a lab.

Run it as root, with the hub's own Python. It adds a system account for each learner and removes
them afterwards. Only the ports and the group differ from the real configuration.
"""

import argparse
import itertools
import json
import os
import secrets
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import psutil
import requests
import websocket

from lablib.classroom.course import SHIPPED, Course

CONFIG = Path(__file__).resolve().parents[1] / "hub" / "jupyterhub_config.py"
PATIENCE_S = 900

TAKE_A_TURN = """
import json, os, time
from lablib.live import lock
said = []
with lock.turn("trial", said.append):
    began = time.time()
    time.sleep(0.3)
    print(json.dumps([began, time.time(), bool(said), os.getuid()]))
"""


def require(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"Not so: {what}.")


def wait_until(holds: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        require(time.monotonic() < deadline, what)
        time.sleep(2)  # Asking more often would be much of the load.


class Learner:
    """Does over HTTP what a browser does, with the cookies of a real sign-in."""

    def __init__(self, hub: str, name: str, password: str) -> None:
        self.hub, self.name, self.password = hub, name, password
        self.server = f"{hub}/user/{name}"
        self.session = requests.Session()
        self.session.trust_env = False

    def sign_in(self) -> bool:
        self.session.get(f"{self.hub}/hub/login")
        form = {"username": self.name, "password": self.password, "_xsrf": self._xsrf("/hub/")}
        return self.session.post(f"{self.hub}/hub/login", data=form).status_code != 403

    def arrive(self, first_lab: str) -> None:
        require(self.sign_in(), f"{self.name} can sign in")
        wait_until(
            lambda: f"/lab/tree/{first_lab}" in unquote(self.session.get(f"{self.server}/").url),
            f"{self.name} lands on the first lab",
        )
        news = f"{self.server}/lab/api/settings/@jupyterlab/apputils-extension:notification"
        headers = {"X-XSRFToken": self._xsrf(f"/user/{self.name}/")}
        defaults = self.session.get(news, headers=headers).json()["schema"]["properties"]
        require(defaults["fetchNews"]["default"] == "false", "the course's settings apply")

    def api(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"X-XSRFToken": self._xsrf(f"/user/{self.name}/")}
        url = f"{self.server}/api/{path}"
        response = self.session.request(method, url, json=body, headers=headers, timeout=PATIENCE_S)
        response.raise_for_status()
        return response.json()

    def work(self, lab: str) -> None:
        """Run the lab in a new kernel, and save it with the learner's name in it."""
        notebook = self.api("GET", f"contents/{lab}")["content"]
        session = {"path": lab, "name": lab, "type": "notebook", "kernel": {}}
        self.kernel = self.api("POST", "sessions", session)["kernel"]["id"]
        outputs = self.run([c["source"] for c in notebook["cells"] if c["cell_type"] == "code"])
        require(any("image/png" in o.get("data", {}) for o in outputs), "the lab draws pictures")
        notebook["cells"][0]["source"] = self.name
        self.api("PUT", f"contents/{lab}", {"type": "notebook", "content": notebook})

    def run(self, cells: list[str]) -> list[dict[str, Any]]:
        address = f"{self.server}/api/kernels/{self.kernel}/channels".replace("http", "ws", 1)
        request = self.session.prepare_request(requests.Request("GET", f"{self.server}/"))
        options: dict[str, Any] = {"cookie": request.headers["Cookie"], "origin": self.hub}
        with closing(websocket.create_connection(address, PATIENCE_S, **options)) as channel:
            return [output for code in cells for output in _execute(channel, code)]

    def _xsrf(self, path: str) -> str:
        return str(self.session.cookies.get("_xsrf", path=path))


def _execute(channel: Any, code: str) -> Iterator[dict[str, Any]]:
    header = {"msg_id": secrets.token_hex(8), "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
    while True:
        frame = channel.recv()
        message = json.loads(frame) if isinstance(frame, str) else {}
        if message.get("parent_header", {}).get("msg_id") == header["msg_id"]:
            content = message["content"]
            require("ename" not in content, f"every cell runs ({content.get('evalue')})")
            if content.get("execution_state") == "idle":
                return
            yield content


@contextmanager
def accounts(folder: Path, group: str, count: int) -> Iterator[dict[str, str]]:
    """Names and passwords. The last account is not in the group."""
    passwords = {f"{group}-{number}": secrets.token_hex(16) for number in range(count + 1)}
    with ExitStack() as undo:
        subprocess.run(["groupadd", group], check=True)
        undo.callback(subprocess.run, ["groupdel", group])
        for number, name in enumerate(passwords):
            groups = ["--groups", group] if number < count else []
            home = ["--create-home", "--home-dir", str(folder / name), "--no-log-init"]
            subprocess.run(["useradd", *home, *groups, name], check=True)
            undo.callback(subprocess.run, ["userdel", name])
        lines = "".join(f"{name}:{password}\n" for name, password in passwords.items())
        subprocess.run(["chpasswd"], input=lines, text=True, check=True)
        yield passwords


@contextmanager
def running_hub(
    folder: Path, group: str, settings: dict[str, str]
) -> Iterator[tuple[str, psutil.Process]]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        public, inner, proxy = (f"http://127.0.0.1:{s.getsockname()[1]}" for s in sockets)
    locks, log = folder / "locks", folder / "hub.log"
    locks.mkdir()
    locks.chmod(0o1777)
    command = [
        *(sys.executable, "-m", "jupyterhub", f"--config={CONFIG}"),
        f"--JupyterHub.bind_url={public}",
        f"--JupyterHub.hub_bind_url={inner}",
        f"--ConfigurableHTTPProxy.api_url={proxy}",
        f"--PAMAuthenticator.allowed_groups={group}",
    ]
    environment = os.environ | settings | {"LABLIB_LOCK_DIR": str(locks)}
    with log.open("wb") as output:
        hub = psutil.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: hub.poll() is not None or "is now running" in log.read_text(), "a hub")
        require(hub.poll() is None, "the hub starts")
        yield public, hub
    except BaseException:
        print(*log.read_text().splitlines()[-30:], sep="\n", file=sys.stderr)
        raise
    finally:
        if hub.poll() is None:
            _stop(hub)


def _stop(hub: psutil.Process) -> None:
    family = [hub, *hub.children(recursive=True)]
    hub.terminate()
    for survivor in psutil.wait_procs(family, timeout=90)[1]:
        with suppress(psutil.NoSuchProcess):
            survivor.kill()


def all_at_once(what: str, learners: list[Learner], act: Callable[[Learner], Any]) -> list[Any]:
    def timed(learner: Learner) -> tuple[Any, float]:
        began = time.monotonic()
        return act(learner), time.monotonic() - began

    pool = ThreadPoolExecutor(len(learners))
    try:
        values, seconds = zip(*pool.map(timed, learners), strict=True)
    finally:
        pool.shutdown(wait=False)
    print(f"{what}: median {statistics.median(seconds):.1f} s, slowest {max(seconds):.1f} s")
    return list(values)


def check_turns(learners: list[Learner]) -> None:
    outputs = all_at_once("Hold the lock for 0.3 s", learners, lambda one: one.run([TAKE_A_TURN]))
    turns = sorted(json.loads("".join(o.get("text", "") for o in own)) for own in outputs)
    require(all(a[1] <= b[0] for a, b in itertools.pairwise(turns)), "turns do not overlap")
    require(len({turn[3] for turn in turns} - {0}) == len(learners), "each kernel has its own user")
    print(f"No turns overlapped, and {sum(turn[2] for turn in turns)} were told that they waited.")


def check_apart(learners: list[Learner], outsider: Learner, lab: str) -> None:
    for learner in learners:
        saved = learner.api("GET", f"contents/{lab}")["content"]["cells"][0]["source"]
        require(saved == learner.name, "each learner has a copy of their own")
    first, second = learners[:2]
    require(not first.session.get(f"{second.server}/lab").ok, "a neighbour's server is closed")
    require(not Learner(first.hub, first.name, "wrong").sign_in(), "a wrong password is refused")
    require(not outsider.sign_in(), "an account outside the group is refused")
    print("Copies are separate. A neighbour, a wrong password and an outsider are refused.")


def check_solutions(learners: list[Learner], are_given: bool) -> None:
    for learner in learners:
        names = [entry["name"] for entry in learner.api("GET", "contents")["content"]]
        require(("solutions" in names) == are_given, "solutions are given only if asked for")
    print("Every copy has the solutions." if are_given else "No copy has the solutions.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", type=int, default=10, metavar="N")
    parser.add_argument("--lab", metavar="NUMBER", help="default: 03, or a course's first")
    parser.add_argument("--course", type=Course, default=SHIPPED, metavar="DIR")
    parser.add_argument("--no-solutions", dest="solutions", action="store_false")
    options = parser.parse_args()
    if os.geteuid() != 0 or options.learners < 2:
        parser.error("it takes root, and at least 2 learners")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    course, first = options.course, options.course.labs()[0].path.name
    lab = course.lab(options.lab or ("03" if course == SHIPPED else first)).path.name
    settings = {
        "LABLIB_COURSE": "" if course == SHIPPED else str(course.path),
        "LABLIB_SOLUTIONS": "yes" if options.solutions else "no",
    }
    group = f"labtrial{secrets.token_hex(3)}"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        passwords = stack.enter_context(accounts(folder, group, options.learners))
        url, hub = stack.enter_context(running_hub(folder, group, settings))
        *learners, outsider = (Learner(url, *account) for account in passwords.items())
        all_at_once("Sign in and reach the first lab", learners, lambda one: one.arrive(first))
        all_at_once(f"Start a kernel, run and save {lab}", learners, lambda one: one.work(lab))
        theirs = [child for child in hub.children(recursive=True) if child.uids().real != 0]
        memory = sum(process.memory_full_info().pss for process in theirs) / len(learners)
        print(f"Memory for each learner (PSS): {memory / 2**20:.0f} MiB")
        check_turns(learners)
        check_apart(learners, outsider, lab)
        check_solutions(learners, options.solutions)


if __name__ == "__main__":
    main()
