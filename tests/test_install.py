"""The labs away from this checkout: from a wheel with no CuPy, and without Linux."""

import csv
import json
import re
import shlex
import shutil
import sys
import tomllib
import zipfile

import pytest

from lablib.classroom.course import SHIPPED
from tests.courses import code, prose, write_lab
from tests.doubles import ROOT
from tests.environments import UV, needs_uv, new_environment, output_of

RUN_A_NOTEBOOK = """
import json, sys, nbclient, nbformat
notebook = nbclient.execute(nbformat.read(sys.argv[1], 4), cwd=".")
outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
print(json.dumps([output.get("data", {}) for output in outputs]))
"""

IS_SAVING_ENABLED = """
from jupyter_server.serverapp import ServerApp
server = ServerApp()
server.find_server_extensions()
print(server.jpserver_extensions["lablib.classroom.saving"])
"""

RUN_WITHOUT_LINUX = """
import mmap, os, signal, sys

import psutil  # It has a module of its own for each system.

sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))
sys.modules["torch"] = None  # Its build for Linux needs these itself.
for module, prefixes in [
    (os, "memfd_ MFD_ pread pwrite posix_fa POSIX_FADV sched_ O_DIRECT O_TMPFILE O_NOATIME"),
    (os, "eventfd splice sendfile copy_file_range getresuid setresuid pidfd_open"),
    (mmap, "MAP_ PROT_ MADV_"),
    (signal, "SIGRT SIGPWR SIGSTKFLT"),
]:
    for name in [name for name in vars(module) if name.startswith(tuple(prefixes.split()))]:
        delattr(module, name)

from lablib.classroom.course import SHIPPED
from tests import shell

for lab in SHIPPED.labs():
    shown = "".join(map(repr, shell.values(lab.cells)))
    print(lab.number, "recorded on" in shown, "not recorded" in shown)
print(sorted({"cuda.bindings", "cupy", "pynvml"} & set(sys.modules)))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """uv builds it from the sdist, so this tests both."""
    folder = tmp_path_factory.mktemp("dist")
    output_of(UV, "build", "--out-dir", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    """The folder of scripts of an environment that has the wheel."""
    scripts = new_environment(tmp_path_factory.mktemp("installed") / "env")
    install(wheel, scripts)
    return scripts


def install(requirement, scripts):
    # The locked versions are in uv's cache already, and the same from one day to the next.
    export = ["export", "--frozen", "--no-default-groups", "--no-emit-project"]
    locked = output_of(UV, *export, "--extra=handouts", "--extra=grading")
    (scripts.parent / "locked.txt").write_text(locked)
    python = shutil.which("python", path=scripts)
    output_of(
        UV, "pip", "install", "-p", python, "-c", "locked.txt", requirement, cwd=scripts.parent
    )


def test_a_checkout_uses_its_own_labs():
    assert SHIPPED.path.samefile(ROOT / "labs")


@needs_uv
def test_the_wheel_carries_the_labs_and_every_data_file(wheel):
    wanted = {
        f"{inside}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, inside in [
            ("lablib", "lablib"),
            ("streamsan", "streamsan"),
            ("labs", "lablib/_labs"),
        ]
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".py", ".c", ".cu", ".in", ".typ", ".json", ".ipynb", ".png", ".md"}
        and ".ipynb_checkpoints" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.startswith("gpu_memory_lab-")}
    assert wanted - names == set()
    assert [
        name for name in names if not name.startswith(("lablib/", "streamsan/")) or ".pyc" in name
    ] == []


@needs_uv
def test_a_lab_runs_from_the_wheel_with_no_cupy(scripts, tmp_path):
    python = shutil.which("python", path=scripts)
    installed = output_of(UV, "pip", "freeze", "-p", python, cwd=tmp_path)
    assert "cupy" not in installed

    assert output_of(python, "-c", IS_SAVING_ENABLED, cwd=tmp_path).strip() == "True"

    mine = tmp_path / "mes cours" / "mémoire GPU"
    output_of(shutil.which("lablib", path=scripts), "start", "--no-server", mine, cwd=tmp_path)
    assert any((mine / "images").glob("*.png"))
    lab = next(mine.glob("03_*.ipynb")).name
    variables = {"LABLIB_MODE": "auto", "JUPYTER_PATH": str(scripts.parent / "share" / "jupyter")}
    outputs = json.loads(output_of(python, "-c", RUN_A_NOTEBOOK, lab, cwd=mine, **variables))
    text = "".join(output.get("text/plain", "") for output in outputs)
    assert any("image/png" in output for output in outputs)
    assert "recorded on" in text
    assert "is not installed" in text
    assert "not recorded" not in text


@needs_uv
def test_the_manuals_example_goes_from_a_new_course_to_marks(wheel, scripts, tmp_path):
    pypdf = pytest.importorskip("pypdf")
    install(f"{wheel}[handouts,grading]", scripts)
    page = (ROOT / "docs" / "writing-a-lab.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page)
    new, making, grading = (text for language, text in blocks if language == "sh")
    home = tmp_path / "mes cours"
    home.mkdir()

    def follow(commands):
        lablib = shutil.which("lablib", path=scripts)
        for line in commands.splitlines():
            output_of(lablib, *shlex.split(line)[1:], cwd=home, PYTHONDONTWRITEBYTECODE="")

    def text_of(pattern):
        (path,) = home.glob(pattern)
        return "\f".join(page.extract_text() for page in pypdf.PdfReader(path).pages)

    def package():
        files = next(scripts.parent.rglob("site-packages")).joinpath("lablib").rglob("*.*")
        return {path: path.stat().st_mtime_ns for path in files if path.suffix != ".pyc"}

    before = package()
    follow(new)
    cell = {"markdown": prose, "python": code}
    cells = [cell[language](text) for language, text in blocks if language in cell]
    name = write_lab(home / "my-course", *cells, name="02_freeing.ipynb").path.name
    follow(making)

    starter = (home / "homework" / "release" / "labs" / name).read_text(encoding="utf-8")
    copy = (home / "trial-copy" / name).read_text(encoding="utf-8")
    worksheet, key = text_of("handouts/a4/*02*"), text_of("handouts/a4/answer-key.pdf")
    deck = text_of("slides/*02*.pdf")
    for answer in ("size / speed", "another stream"):
        assert answer in key
        assert answer not in starter + copy + worksheet
    assert deck.index("What does CUDA promise") < deck.index("another stream")

    solved = starter.replace("...  # your code here", "return size / speed / 1e6")
    for learner, notebook in {"learner-01": solved, "learner-02": starter}.items():
        (home / "submissions" / learner).mkdir(parents=True)
        (home / "submissions" / learner / name).write_text(notebook, encoding="utf-8")
    follow(grading)
    marks = csv.DictReader((home / "marks.csv").read_text(encoding="utf-8-sig").splitlines())
    points = {row["learner"]: float(row["points"]) for row in marks}
    assert points == {"learner-01": 10, "learner-02": 0}

    (home / "my-course" / "course.toml").write_text(dict(blocks)["toml"])
    follow("lablib start --no-server trial-copy")
    assert len(list(home.glob("trial-copy/*.ipynb"))) == 4
    assert not (home / "trial-copy" / "solutions").exists()
    assert package() == before


@needs_uv
@pytest.mark.parametrize(
    ("platform", "has_cuda"),
    [("aarch64-apple-darwin", False), ("x86_64-pc-windows-msvc", True), ("linux", True)],
)
def test_the_lock_brings_cuda_12_wherever_there_is_cuda(platform, has_cuda, tmp_path):
    variables = {"UV_PROJECT_ENVIRONMENT": str(tmp_path / "env")}
    sync = ["sync", "--frozen", "--dry-run", "--python", sys.executable, "--output-format=json"]
    plan = json.loads(output_of(UV, *sync, "--python-platform", platform, **variables))
    names = {change["name"] for change in plan["sync"]["changes"]}
    assert "jupyterlab" in names
    assert {name for name in names if "cupy" in name} == ({"cupy-cuda12x"} if has_cuda else set())
    assert any("cuda" in name for name in names) == has_cuda


def test_the_lock_names_only_the_public_index():
    packages = tomllib.loads((ROOT / "uv.lock").read_text(encoding="utf-8"))["package"]
    files = [file for package in packages for file in package.get("wheels", [])]
    assert {file["url"].split("/")[2] for file in files} == {"files.pythonhosted.org"}


def test_every_lab_runs_without_what_only_linux_has():
    printed = output_of(sys.executable, "-c", RUN_WITHOUT_LINUX, LABLIB_MODE="recorded")
    assert printed.splitlines() == [*(f"{lab.number} True False" for lab in SHIPPED.labs()), "[]"]
