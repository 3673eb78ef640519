import http.client
import json
import os
import signal
import socket
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import ipywidgets
import psutil
import pytest
from jupyter_client import BlockingKernelClient
from nbformat import v4

from lablib.classroom.cells import read_notebook
from lablib.classroom.course import SHIPPED
from lablib.cli import main
from lablib.recordings import format
from lablib.views import controls
from tests import browser, doubles

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and scripts")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def request(server, method, path, token=None, body=None):
    headers = {"Authorization": f"token {token}"} if token else {}
    host = urlsplit(server.root).netloc
    with closing(http.client.HTTPConnection(host, timeout=browser.PATIENCE_S)) as connection:
        connection.request(method, path, body, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def in_a_new_kernel(server, home, code):
    """What the code prints."""
    kernel = json.loads(request(server, "POST", "/api/kernels", server.token)[1])
    client = BlockingKernelClient()
    client.load_connection_file(str(home / "runtime" / f"kernel-{kernel['id']}.json"))
    client.start_channels(hb=False)  # A kernel that is slow to start would count as dead.
    messages = []
    try:
        client.wait_for_ready(browser.PATIENCE_S)
        client.execute_interactive(code, output_hook=messages.append, timeout=browser.PATIENCE_S)
    finally:
        client.stop_channels()
    return "".join(message["content"].get("text", "") for message in messages)


def test_the_copy_goes_to_my_labs_and_a_second_run_keeps_it(capsys):
    assert main(["start", "--no-server"]) == 0
    first = Path("my-labs", SHIPPED.labs()[0].path.name)
    assert not any(cell.get("outputs") for cell in read_notebook(first).cells)
    first.write_text("my answers")
    assert main(["start", "--no-server"]) == 0
    assert first.read_text() == "my answers"
    assert f"Kept your {len(SHIPPED.labs())} notebook(s)" in capsys.readouterr().out


def test_a_path_that_the_terminal_cannot_spell_is_still_used(tmp_path):
    source = "from lablib.cli import main; main(['start', '--no-server', 'm\\xe9moire'])"
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with doubles.python(source, cwd=tmp_path, env=environment) as process:
        assert process.stdout.read().endswith("m\\xe9moire\n")
    assert (tmp_path / "mémoire" / "solutions").is_dir()


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["cut.json"], {}, "cut.json is a file"),
        ([str(SHIPPED.path)], {}, "holds the originals"),
        (["--port=65536"], {}, "There is no port 65536"),
        (["--port=-1"], {}, "There is no port -1"),
        ([], {"LABLIB_MODE": "fast"}, "LABLIB_MODE is 'fast'"),
        ([], {"LABLIB_RECORDING": "cut.json"}, "cut.json"),
        ([], {"LABLIB_RECORDING": "absent.json"}, "absent.json"),
    ],
)
def test_a_refusal_has_a_cause_and_a_remedy_and_copies_nothing(
    arguments, variables, cause, monkeypatch, capsys
):
    Path("cut.json").write_text('{"format": 1, "mach')
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert main(["start", "--no-browser", *arguments]) == 1
    said, remedy = capsys.readouterr().err.splitlines()
    assert cause in said
    assert remedy
    assert not Path("my-labs").exists()


def test_a_busy_port_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["start", "--no-browser", f"--port={port}"]) == 1
    assert f"Port {port} cannot be used" in capsys.readouterr().err


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """That of a user with another python3 kernel, and a Jupyter configuration with no token."""
    home = tmp_path_factory.mktemp("home")
    other = home / "elsewhere" / "kernels" / "python3"
    other.mkdir(parents=True)
    spec = {"argv": ["another-python"], "display_name": "Another", "language": "python"}
    (other / "kernel.json").write_text(json.dumps(spec))
    (home / "config").mkdir()
    lax = {"IdentityProvider": {"token": ""}, "ServerApp": {"token": "", "ip": "127.0.0.2"}}
    (home / "config" / "jupyter_server_config.json").write_text(json.dumps(lax))
    format.save(doubles.recording(gpu="Our Own"), home / "ours.json")
    return home


@pytest.fixture(scope="module")
def server(home):
    variables = {"JUPYTER_PATH": str(home / "elsewhere"), "LABLIB_RECORDING": "ours.json"}
    with browser.serving(home, "mes labs à moi", "--no-browser", **variables) as server:
        yield server


def test_the_server_listens_on_loopback_and_wants_its_token(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    first = f"/api/contents/{SHIPPED.labs()[0].path.name}"
    assert request(server, "GET", first)[0] == 403
    assert request(server, "GET", first, "another")[0] == 403
    assert request(server, "GET", first, server.token)[0] == 200


def test_a_lab_is_saved_without_widgets_and_other_extensions_still_load(server, home):
    view = {"version_major": 2, "model_id": "gone"}
    data = {"text/plain": "Predict", controls.WIDGET_VIEW: view}
    output = v4.new_output("display_data", data, metadata={controls.OURS: {}})
    notebook = v4.new_notebook(cells=[v4.new_code_cell("ask()", outputs=[output])])
    body = json.dumps({"type": "notebook", "content": notebook})
    assert request(server, "PUT", "/api/contents/saved.ipynb", server.token, body)[0] == 201
    saved = read_notebook(next(home.glob("*/saved.ipynb")))
    assert saved.cells[0].outputs[0].data == {"text/plain": "Predict"}
    for path in ["/lab", "/api/terminals"]:
        assert request(server, "GET", path, server.token)[0] == 200


def test_nbgrader_stays_out_of_the_learners_way(server):
    page = request(server, "GET", "/lab", server.token)[1].decode()
    assert '"@jupyter/nbgrader"' in page.partition('"disabledExtensions"')[2].partition("]")[0]
    assert request(server, "GET", "/formgrader", server.token)[0] == 404


def test_only_an_ipywidgets_that_jupyterlab_cannot_draw_is_warned_of(server, home):
    warned = "pip install --upgrade ipywidgets" in (home / "server.log").read_text()
    assert warned == (int(ipywidgets.__version__.split(".")[0]) < 8)


def test_a_kernel_is_this_python_and_finds_a_relative_recording(server, home):
    code = """
import sys
from lablib.recordings import format, store
print(sys.executable, format.load(store.chosen_path()).machine.gpu)
"""
    assert in_a_new_kernel(server, home, code) == f"{sys.executable} Our Own\n"


@posix_only
def test_the_browser_is_sent_to_the_first_lab(tmp_path):
    opener, opened = tmp_path / "opener", tmp_path / "opened"
    opener.write_text('#!/bin/sh\necho "$1" > draft && mv draft opened\n')
    opener.chmod(0o755)
    with browser.serving(tmp_path, BROWSER=str(opener)) as server:
        deadline = time.monotonic() + browser.PATIENCE_S
        while not opened.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        redirection = tmp_path / "runtime" / Path(opened.read_text().strip()).name
        assert server.address in redirection.read_text()


@posix_only
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM], ids=lambda sign: sign.name)
def test_a_signal_ends_the_server_its_kernel_and_the_worker(tmp_path, sign):
    code = """
from lablib.live.client import WORKER
from lablib.jobs import Job
def nothing():
    pass
WORKER.perform(Job.of(nothing, {}, on_gpu=False), 120, lambda _: None)
print(WORKER.pid)
"""
    with browser.serving(tmp_path, "--no-browser") as server:
        worker = int(in_a_new_kernel(server, tmp_path, code))
        family = [child.pid for child in psutil.Process(server.process.pid).children(True)]
        assert worker in family
        server.process.send_signal(sign)
        assert server.process.wait(browser.PATIENCE_S) == 0
    assert all(doubles.ends_soon(pid) for pid in family)
    assert list((tmp_path / "runtime").glob("*.json")) == []
    assert "Traceback" not in (tmp_path / "server.log").read_text()
