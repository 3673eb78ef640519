import errno
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
from nbformat import v4

from lablib.classroom import course
from lablib.classroom.workspace import lay_out
from lablib.errors import LabError

FIRST = "00_first.ipynb"
COPIED = {FIRST, "01_second.ipynb", "images/map.png", "solutions/00_first.py"}
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


@pytest.fixture
def originals(tmp_path, monkeypatch):
    folder = tmp_path / "labs"
    left_out = {"instructor/00.md", "solutions/__pycache__/a.pyc", "images/.DS_Store", "notes.txt"}
    for name in COPIED | left_out:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"\x89\r\n" + name.encode())
    for path in folder.glob("*.ipynb"):
        answer = v4.new_output("stream", text="the answer")
        cells = [
            v4.new_markdown_cell("# 2 µs"),
            v4.new_code_cell("ask()", outputs=[answer], execution_count=1),
        ]
        nbformat.write(v4.new_notebook(cells=cells, metadata={"widgets": {}}), path)
    monkeypatch.setattr(course, "LABS", folder)
    return folder


@pytest.fixture
def mine(tmp_path, originals):
    return tmp_path / "mes cours" / "mémoire GPU"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def raising(error):
    def call(*_):
        raise error

    return call


def test_a_copy_has_notebooks_images_and_solutions_only(mine, originals):
    workspace = lay_out(mine)
    assert set(contents(mine)) == COPIED
    assert contents(mine)["images/map.png"] == contents(originals)["images/map.png"]
    assert str(workspace) == f"Copied the labs to {mine}"


def test_notebooks_keep_their_cells_and_lose_their_outputs(mine, originals):
    before = contents(originals)
    lay_out(mine)
    notebook = course.read_notebook(mine / FIRST)
    nbformat.validate(notebook)
    assert [cell.source for cell in notebook.cells] == ["# 2 µs", "ask()"]
    assert (notebook.cells[1].outputs, notebook.cells[1].execution_count) == ([], None)
    assert "widgets" not in notebook.metadata
    assert contents(originals) == before


def test_the_real_labs_come_with_every_file_that_they_link_to(tmp_path):
    lay_out(tmp_path)
    for lab in course.labs():
        assert (tmp_path / "solutions" / lab.solutions.name).is_file()
        cells = course.read_notebook(tmp_path / lab.path.name).cells
        prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (tmp_path / link).exists(), f"{lab.path.name} links to {link}"


@pytest.mark.parametrize("work", [b"my answers", b""])
def test_only_what_is_missing_is_restored(mine, work):
    lay_out(mine)
    (mine / FIRST).write_bytes(work)
    (mine / "01_second.ipynb").unlink()
    workspace = lay_out(mine)
    assert (mine / FIRST).read_bytes() == work
    assert workspace.copied == [Path("01_second.ipynb")]
    assert "Kept your 1 notebook(s) and 2 other file(s)" in str(workspace)
    assert "Added 01_second.ipynb" in str(workspace)


@needs_links
def test_a_dangling_link_is_the_learners_too(mine, tmp_path):
    mine.mkdir(parents=True)
    (mine / FIRST).symlink_to(tmp_path / "unplugged.ipynb")
    assert lay_out(mine).kept == [Path(FIRST)]
    assert (mine / FIRST).is_symlink()
    assert not (tmp_path / "unplugged.ipynb").exists()


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_saved_during_the_copy_wins(mine, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", raising(OSError(errno.EPERM, "no links")))
    monkeypatch.setattr(os, "fsync", lambda _: (mine / FIRST).write_bytes(b"my answers"))
    assert lay_out(mine).kept == [Path(FIRST)]
    assert set(contents(mine)) == COPIED
    assert (mine / FIRST).read_bytes() == b"my answers"


def test_runs_at_once_copy_each_file_once(mine, tmp_path):
    together = threading.Barrier(4)

    def run(_):
        together.wait()
        return lay_out(mine).copied

    with ThreadPoolExecutor(4) as pool:
        copied = [name.as_posix() for names in pool.map(run, range(4)) for name in names]
    assert sorted(copied) == sorted(COPIED)
    assert contents(mine) == contents(lay_out(tmp_path / "alone").folder)


@pytest.mark.parametrize(
    ("trouble", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), LabError)],
)
def test_a_copy_that_is_cut_short_leaves_no_part_of_a_file(mine, monkeypatch, trouble, seen):
    with monkeypatch.context() as patch, pytest.raises(seen):
        patch.setattr(os, "fsync", raising(trouble))
        lay_out(mine)
    assert contents(mine) == {}
    assert len(lay_out(mine).copied) == len(COPIED)


@pytest.mark.parametrize(("file", "folder"), [("a", "a"), ("a", "a/b"), ("images", ".")])
def test_a_file_in_place_of_a_folder_is_named(originals, tmp_path, file, folder):
    (tmp_path / file).write_text("mine")
    with pytest.raises(LabError, match=f"{file} is a file"):
        lay_out(tmp_path / folder)
    assert (tmp_path / file).read_text() == "mine"


def test_a_folder_that_cannot_be_written_is_refused_even_when_complete(mine, monkeypatch):
    lay_out(mine)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    with pytest.raises(LabError, match="is not writable"):
        lay_out(mine)


@pytest.mark.parametrize("name", ["labs", "labs/new/mine", pytest.param("link", marks=needs_links)])
def test_the_originals_are_not_a_place_to_work(originals, tmp_path, name):
    if name == "link":
        (tmp_path / name).symlink_to(originals)
    before = sorted(originals.rglob("*"))
    with pytest.raises(LabError, match="holds the originals"):
        lay_out(tmp_path / name)
    assert sorted(originals.rglob("*")) == before


def test_an_installation_without_labs_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(course, "LABS", tmp_path / "gone")
    with pytest.raises(LabError, match="There are no labs"):
        lay_out(tmp_path / "mine")
