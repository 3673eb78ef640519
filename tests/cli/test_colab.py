import base64
import re
from pathlib import Path

import nbformat
import pytest

from lablib.classroom.cells import read_notebook
from lablib.classroom.course import SHIPPED
from lablib.cli import main

ADDRESS = "https://example.org/class/labs.git"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pour Colab é")
    assert main(["colab", ADDRESS, "--out", str(folder)]) == 0
    assert sorted(path.name for path in folder.iterdir()) == [x.path.name for x in SHIPPED.labs()]
    return {lab: read_notebook(folder / lab.path.name) for lab in SHIPPED.labs()}


def sources(notebook, kind):
    return [cell.source for cell in notebook.cells if cell.cell_type == kind]


def test_a_copy_is_the_install_cell_then_the_labs_own_code_with_no_outputs(copies):
    install = f'%pip install --quiet --no-deps "gpu-memory-lab @ git+{ADDRESS}"'
    for lab, copy in copies.items():
        nbformat.validate(copy)
        assert sources(copy, "code") == [install, *sources(lab.notebook, "code")]
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in copy.cells)
        assert copy.metadata.accelerator == "GPU"


def test_every_diagram_is_inside_its_notebook(copies):
    prose = "\n".join(text for copy in copies.values() for text in sources(copy, "markdown"))
    embedded = re.findall(r"!\[[^\]]+\]\(data:image/png;base64,([^)]+)\)", prose)
    diagrams = {path.read_bytes() for path in (SHIPPED.path / "images").glob("*.png")}
    assert {base64.b64decode(image) for image in embedded} == diagrams


def test_a_copy_refers_to_no_file_beside_it(copies):
    heading = (SHIPPED.path / "calls.md").read_text(encoding="utf-8").splitlines()[0]
    for lab, copy in copies.items():
        prose = "\n".join(sources(copy, "markdown"))
        assert re.findall(r"\]\((?!https?:|data:|#)[^)]*|`solutions/?`|calls\.md", prose) == []
        assert heading in prose
        assert lab.solutions.read_text(encoding="utf-8") in copy.cells[-1].source
    first, second = SHIPPED.labs()[:2]
    assert f"(upload `{second.path.name}`)" in "".join(sources(copies[first], "markdown"))


@pytest.mark.parametrize(
    ("given", "installed"),
    [
        (f"git+{ADDRESS}@v1.2", f"{ADDRESS}@v1.2"),
        (f' "{ADDRESS}@class/autumn-2" ', f"{ADDRESS}@class/autumn-2"),
        ("https://example.org:8443/~a/b/c/", "https://example.org:8443/~a/b/c/"),
        (f"{ADDRESS}@été", f"{ADDRESS}@%C3%A9t%C3%A9"),
    ],
)
def test_an_address_is_taken_as_it_is_usually_written(given, installed):
    assert main(["colab", given]) == 0
    copy = read_notebook(Path("colab-labs", SHIPPED.labs()[0].path.name))
    assert sources(copy, "code")[0].endswith(f' "gpu-memory-lab @ git+{installed}"')


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("https://me:secret@example.org/a.git", "every learner would see"),
        ("git+https://secret@example.org/a.git", "every learner would see"),
        ("git@example.org:a/b.git", "no SSH key"),
        ("ssh://git@example.org/a.git", "no SSH key"),
        ("https://example.org/a/b/tree/main", "a web page"),
        *((text, "not a git address") for text in ["", "../labs", "file:///a", "https://a.org"]),
        *(
            (ADDRESS + tail, "not a git address")
            for tail in ["?token=secret", "@", "@$BRANCH", "@{tag}", "@`b`", '" b', "\nb", " b"]
        ),
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(address, cause, capsys):
    assert main(["colab", address]) == 1
    said, remedy = capsys.readouterr().err.splitlines()
    assert cause in said
    assert "secret" not in said + remedy
    assert list(Path().iterdir()) == []


def test_a_file_that_is_there_is_kept_and_named(capsys):
    mine = Path(SHIPPED.labs()[0].path.name)
    mine.write_text("my answers")
    assert main(["colab", ADDRESS, "--out", "."]) == 0
    assert mine.read_text() == "my answers"
    said = capsys.readouterr().out
    assert f"Made {len(SHIPPED.labs()) - 1} notebook(s)" in said
    assert f"Kept {mine}" in said


def test_a_bad_folder_is_answered_with_this_commands_option(capsys):
    assert main(["colab", ADDRESS, "--out", str(SHIPPED.path)]) == 1
    assert "--out" in capsys.readouterr().err
