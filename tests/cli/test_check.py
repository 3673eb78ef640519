"""`lablib check`: its exit status, its JSON and what the script sees."""

import json
import subprocess
import sys

import pytest

from lablib.cli import main

EARLY_READ = """\
import sys, cupy as cp, cupyx
out = cupyx.empty_pinned(4, "int64")
cp.arange(4).get(out=out, blocking="--wait" in sys.argv)
out[0]
"""
SUITE = """\
import unittest, cupy as cp, cupyx, pytest
def fetch(blocking):
    return cp.arange(4).get(out=cupyx.empty_pinned(4, "int64"), blocking=blocking)
@pytest.mark.parametrize("blocking", [False, True])
def test_fetch(blocking, tmp_path):
    out = fetch(blocking)
    assert out[1] == 1
class Old(unittest.TestCase):
    def test_fetch(self):
        self.assertEqual(fetch(False)[1], 1)
"""


@pytest.fixture
def check(tmp_path, capfd):
    def run(source, *arguments, options=(), name="script.py"):
        script, answer = tmp_path / name, tmp_path / "answer.json"
        if source is not None:
            script.write_bytes(source if isinstance(source, bytes) else source.encode())
        status = main(["check", "--json", str(answer), *options, str(script), *arguments])
        return status, json.loads(answer.read_text()), "".join(capfd.readouterr())

    return run


def test_no_library_in_the_script_can_find_a_real_gpu(check, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    _, _, output = check("import os\nprint([os.environ['CUDA_VISIBLE_DEVICES']])")
    assert "['']" in output


def test_a_script_runs_as_python_would_run_it(check, tmp_path):
    (tmp_path / "beside.py").write_bytes("# coding: latin-1\nword = 'é'".encode("latin-1"))
    source = (
        EARLY_READ + "import beside\nprint(__name__, sys.argv[1:], ord(beside.word))\nsys.exit(0)"
    )
    saved = source.replace("\n", "\r\n").encode("utf-8-sig")
    status, answer, output = check(saved, "--wait", "--json", "-h")
    empty = {name: [] for name in ("findings", "not_followed", "accepted", "hidden_waits")}
    assert (status, answer) == (0, {"verdict": "safe", "failed": False, "stopped": None, **empty})
    assert "__main__ ['--wait', '--json', '-h'] 233" in output


def test_a_finding_is_reported_beside_the_scripts_own_exception(check, tmp_path):
    status, answer, output = check(EARLY_READ + "out[9]")
    (finding,) = answer["findings"]
    assert (status, answer["verdict"], finding["verdict"]) == (1, "race", "race")
    assert finding["sites"] == [{"file": str(tmp_path / "script.py"), "line": n} for n in (3, 4)]
    assert "IndexError" in output and output.count('  File "') == 1


def test_the_json_holds_the_fixes_and_the_hidden_waits(check, tmp_path):
    _, answer, output = check(EARLY_READ + "import cupy\nfor _ in 'abc': float(cupy.ones(()))\n")
    (fix,), (wait,) = [finding["fix"] for finding in answer["findings"]], answer["hidden_waits"]
    assert (wait["line"], wait["count"]) == (6, 3) and "needs the value" in wait["reason"]
    assert fix["checked"] and fix["text"] in output
    lines = (tmp_path / "script.py").read_text().splitlines()
    for edit in fix["edits"]:
        lines[edit["first"] - 1 : edit["last"]] = edit["lines"]
    assert check("\n".join(lines))[0] == 0


@pytest.mark.parametrize(
    ("source", "reason", "line", "failed"),
    [
        ("x = 1\nif x\n", "SyntaxError", 2, True),
        ("import os, cupy\ncupy.ones(1)\nos._exit(0)", "ended with status 0", 0, True),
        ("x = 1\nwhile x: pass", "raise the limit with --seconds", 2, False),
    ],
)
def test_a_script_that_does_not_finish_is_incomplete(check, source, reason, line, failed):
    status, answer, output = check(source, options=["--seconds", "0.5"])
    (gap,) = answer["not_followed"]
    assert (status, answer["verdict"], gap["line"]) == (3 if failed else 2, "incomplete", line)
    assert (answer["failed"], answer["stopped"]) == (failed, gap)
    assert reason in gap["reason"] and reason in output


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        (None, "missing.py", "cannot be read"),
        (None, ".", "is a folder"),
        ("{}", "lab.ipynb", "cannot be read as a notebook"),
        ("x = 1".encode("utf-16"), "wide.py", "UTF-16"),
    ],
)
def test_a_file_that_is_no_script_is_refused(check, source, name, cause):
    status, answer, output = check(source, name=name)
    assert (status, answer["verdict"]) == (2, "incomplete") and cause in output


def test_a_suite_is_checked_and_each_finding_names_its_test(tmp_path, monkeypatch, capfd):
    (tmp_path / "test_mine.py").write_text(SUITE)
    monkeypatch.chdir(tmp_path)
    assert main(["check", "--json", "answer.json", "-m", "pytest", "-q", "-n", "2"]) == 1
    answer, output = json.loads((tmp_path / "answer.json").read_text()), capfd.readouterr().out
    tests = [finding["test"] for finding in answer["findings"]]
    assert tests == ["test_mine.py::test_fetch[False]", "test_mine.py::Old::test_fetch"]
    assert "3 passed" in output and all(f"the test {test}" in output for test in tests)
    assert not answer["not_followed"] and answer["findings"][0]["fix"]["checked"]
    assert not (tmp_path / ".pytest_cache").exists()


def test_the_command_does_not_load_ipython():
    code = "import sys, lablib.cli; assert 'IPython' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
