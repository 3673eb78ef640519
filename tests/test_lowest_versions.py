"""The project on the lowest version of each dependency, beside Colab's Jupyter packages.

For ipykernel, IPython and ipywidgets, the lowest versions are Colab's.
"""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import nbformat
import pytest
from nbformat import v4
from packaging.requirements import Requirement

from lablib.classroom import colab
from lablib.classroom.cells import read_notebook
from lablib.classroom.course import SHIPPED
from lablib.views.controls import WIDGET_VIEW
from tests.doubles import ROOT
from tests.environments import UV, needs_uv, new_environment, output_of

pytestmark = [needs_uv, pytest.mark.skipif(sys.platform != "linux", reason="Colab runs Linux")]

COLAB_VERSIONS = Path(__file__).with_name("colab-versions.txt")
COLAB = dict(line.split("==") for line in COLAB_VERSIONS.read_text().splitlines() if "==" in line)
JUPYTER = ("jupyter", "notebook", "pyzmq", "tornado", "traitlets", "widgetsnbextension")
ADDRESS = "https://example.invalid/labs.git"

RUN_A_NOTEBOOK = """
import sys, nbclient, nbformat
run = lambda: nbclient.execute(nbformat.read(sys.argv[1], 4), cwd=".")
try:
    done = run()
except RuntimeError:  # The kernel never answered. An error in a cell is of another type.
    done = run()
print(nbformat.writes(done))
"""

USE_THE_NEW_CONTROLS = """
import ipywidgets as _ipywidgets
_used = globals().setdefault("_used", set())
for _widget in list(_ipywidgets.Widget.widgets.values()):
    if hasattr(_widget, "options") and _widget not in _used:
        _used.add(_widget)
        _widget.set_state({"index": len(_widget.options) - 1})
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """With the dependencies and pytest, and not yet the project."""
    folder = tmp_path_factory.mktemp("lowest")
    python = new_environment(folder / "env") / "python"
    pins = [f"{name}=={version}" for name, version in COLAB.items() if name.startswith(JUPYTER)]
    (folder / "jupyter.txt").write_text("\n".join(pins))
    install = [
        UV,
        "pip",
        "install",
        "--compile-bytecode",
        "-p",
        python,
        "-c",
        folder / "jupyter.txt",
    ]
    wanted = ["-r", "pyproject.toml", "--extra=handouts", "--extra=cuda12"]
    output_of(*install, "--resolution=lowest-direct", "--only-binary=:all:", *wanted)
    output_of(*install, "pip", "pytest", "nbval", "playwright")
    return python


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    return colab.lay_out(tmp_path_factory.mktemp("colab"), f"{ADDRESS}@class/autumn").folder


@pytest.fixture(scope="module")
def changes_by_install_cell(python, copies, tmp_path_factory):
    """Runs the cell. git is told to find its address in a repository of these very files."""
    repository = tmp_path_factory.mktemp("repository")
    for folder in ["etc", "lablib", "labs", "streamsan"]:
        shutil.copytree(ROOT / folder, repository / folder, ignore=shutil.ignore_patterns("*.pyc*"))
    for file in ["pyproject.toml", "README.md", "LICENSE", ".gitignore"]:
        shutil.copy(ROOT / file, repository)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for step in ["init --initial-branch=class/autumn", "add .", "commit --no-gpg-sign -m labs"]:
        output_of(*git, *step.split(), cwd=repository)
    redirection = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": ADDRESS,
    }
    before = versions(python)
    install = code_cells(copies / SHIPPED.labs()[0].path.name)[0]
    # Colab's learner imports the package in the same kernel, with no restart.
    run(python, [install, v4.new_code_cell("import lablib")], copies, **redirection)
    return {name for name, _ in before.items() ^ versions(python).items()}


def versions(python):
    listed = json.loads(output_of(UV, "pip", "list", "-p", python, "--format=json"))
    return {package["name"]: package["version"] for package in listed}


def code_cells(path):
    return [cell for cell in read_notebook(path).cells if cell.cell_type == "code"]


def run(python, cells, folder, **variables):
    """The outputs of the cells, from a kernel of this Python. An exception in one fails."""
    nbformat.write(v4.new_notebook(cells=cells), folder / "run.ipynb")
    variables["JUPYTER_PATH"] = str(python.parents[1] / "share" / "jupyter")
    done = output_of(python, "-c", RUN_A_NOTEBOOK, "run.ipynb", cwd=folder, **variables)
    return [output for cell in nbformat.reads(done, 4).cells for output in cell.outputs]


@pytest.mark.parametrize("extras", [[], ["--extra=cuda12", "--extra=handouts"]], ids=str)
def test_the_project_resolves_without_replacing_a_package_of_colabs(extras):
    target = [
        "--python",
        sys.executable,
        "--python-version=3.13",
        "--python-platform=x86_64-manylinux_2_35",
    ]
    plan = output_of(UV, "pip", "compile", "pyproject.toml", "-c", COLAB_VERSIONS, *target, *extras)
    assert {"ipykernel==6.17.1", "ipython==7.34.0", "ipywidgets==7.7.1"} < set(plan.split())
    assert ("cupy-cuda12x" in plan) == bool(extras)


def test_colab_has_every_dependency_that_its_install_cell_skips():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needs = map(Requirement, project["dependencies"])
    names = {need.name for need in needs if not need.marker or need.marker.evaluate()}
    assert names - {name.replace("_", "-") for name in COLAB} == {"jupyterlab"}


def test_the_environment_has_colabs_kernel_and_widgets(python):
    installed = versions(python)
    for name in ["ipykernel", "ipython", "ipywidgets", "traitlets"]:
        assert installed[name] == COLAB[name]


def test_the_install_cell_adds_the_project_and_changes_nothing_else(changes_by_install_cell):
    assert changes_by_install_cell == {"gpu-memory-lab"}


@pytest.mark.usefixtures("changes_by_install_cell")
@pytest.mark.parametrize("lab", SHIPPED.labs(["00", "02", "10"]), ids=lambda lab: lab.number)
def test_a_colab_copy_runs_with_its_questions_answered_and_controls_moved(
    lab, python, copies, tmp_path
):
    cells = []
    for cell in code_cells(copies / lab.path.name)[1:]:
        cells += [cell, v4.new_code_cell(USE_THE_NEW_CONTROLS)]
    outputs = run(python, cells, tmp_path)
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    shown = [output.get("data", {}) for output in outputs]
    source = "\n".join(cell.source for cell in cells)
    asked = source.count(".ask()")
    assert sum(WIDGET_VIEW in data for data in shown) >= asked + source.count("explore(") > 2
    assert sum("image/png" in data for data in shown) >= 3
    text = "".join(data.get("text/plain", "") for data in shown)
    assert text.count("You predicted") >= asked
    assert "recorded on" in text
    assert "not recorded" not in text


@pytest.mark.usefixtures("changes_by_install_cell")
def test_the_handouts_and_the_slides_are_typeset(python, tmp_path):
    for command in ("new own", "handouts --course=own --paper=a4", "slides --lab=03"):
        output_of(python, "-m", "lablib", *command.split(), cwd=tmp_path)
    assert [path.read_bytes()[:5] for path in tmp_path.rglob("*.pdf")] == [b"%PDF-"] * 4


@pytest.mark.usefixtures("changes_by_install_cell")
def test_the_server_starts_a_kernel_and_the_cuda_packages_compile(python):
    files = ["tests/cli/test_start.py", "tests/gpu/test_kernels.py"]
    chosen = "kernel_is_this_python or ipywidgets or saved or kernel_compiles"
    report = output_of(
        python, "-m", "pytest", "-p", "no:cacheprovider", *files, "-m", "", "-k", chosen
    )
    assert "skipped" not in report
    nvrtc = output_of(python, "-c", "import cupy; print(cupy.cuda.nvrtc.getVersion()[0])")
    assert nvrtc == "12\n"
