import errno
import functools
import json
import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
from nbformat import v4

from lablib.classroom import Course
from lablib.classroom import workspace as copies
from lablib.classroom.cells import read_notebook
from lablib.classroom.course import SHIPPED
from lablib.errors import LabError
from tests import doubles

FIRST = "00_first.ipynb"
COPIED = {FIRST, "01_second.ipynb", "calls.md", "images/map.png", "solutions/00_first.py"}
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


@pytest.fixture
def originals(tmp_path):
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
    return folder


@pytest.fixture
def lay_out(originals):
    return functools.partial(copies.lay_out, course=Course(originals))


@pytest.fixture
def mine(tmp_path):
    return tmp_path / "mes cours" / "mémoire GPU"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "course.json")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def raising(error):
    def call(*_, **__):
        raise error

    return call


def test_a_copy_has_notebooks_and_their_companions_only(lay_out, mine, originals):
    workspace = lay_out(mine)
    assert set(contents(mine)) == COPIED
    assert contents(mine)["images/map.png"] == contents(originals)["images/map.png"]
    assert str(workspace) == f"Copied the labs to {mine}"


def test_notebooks_keep_their_cells_and_lose_their_outputs(lay_out, mine, originals):
    before = contents(originals)
    lay_out(mine)
    notebook = read_notebook(mine / FIRST)
    nbformat.validate(notebook)
    assert [cell.source for cell in notebook.cells] == ["# 2 µs", "ask()"]
    assert (notebook.cells[1].outputs, notebook.cells[1].execution_count) == ([], None)
    assert "widgets" not in notebook.metadata
    assert contents(originals) == before


def test_the_real_labs_come_with_every_file_that_they_link_to(tmp_path):
    copies.lay_out(tmp_path)
    for lab in SHIPPED.labs():
        assert (tmp_path / "solutions" / lab.solutions.name).is_file()
        cells = read_notebook(tmp_path / lab.path.name).cells
        prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (tmp_path / link).exists(), f"{lab.path.name} links to {link}"


@pytest.mark.parametrize("work", [b"my answers", b""])
def test_only_what_is_missing_is_restored(lay_out, mine, work):
    lay_out(mine)
    (mine / FIRST).write_bytes(work)
    (mine / "01_second.ipynb").unlink()
    workspace = lay_out(mine)
    assert (mine / FIRST).read_bytes() == work
    assert workspace.copied == [Path("01_second.ipynb")]
    assert "Kept your 1 notebook(s) and 3 other file(s)" in str(workspace)
    assert "Added 01_second.ipynb" in str(workspace)


@needs_links
def test_a_dangling_link_is_the_learners_too(lay_out, mine, tmp_path):
    mine.mkdir(parents=True)
    (mine / FIRST).symlink_to(tmp_path / "unplugged.ipynb")
    assert lay_out(mine).kept == [Path(FIRST)]
    assert (mine / FIRST).is_symlink()
    assert not (tmp_path / "unplugged.ipynb").exists()


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_saved_during_the_copy_wins(lay_out, mine, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", raising(OSError(errno.EPERM, "no links")))
    monkeypatch.setattr(os, "fsync", lambda _: (mine / FIRST).write_bytes(b"my answers"))
    assert lay_out(mine).kept == [Path(FIRST)]
    assert set(contents(mine)) == COPIED
    assert (mine / FIRST).read_bytes() == b"my answers"


def test_runs_at_once_copy_each_file_once(lay_out, mine, tmp_path):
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
def test_a_copy_that_is_cut_short_leaves_no_part_of_a_file(
    lay_out, mine, monkeypatch, trouble, seen
):
    with monkeypatch.context() as patch, pytest.raises(seen):
        patch.setattr(os, "fsync", raising(trouble))
        lay_out(mine)
    assert contents(mine) == {}
    assert len(lay_out(mine).copied) == len(COPIED)


@pytest.mark.parametrize(("file", "folder"), [("a", "a"), ("a", "a/b"), ("images", ".")])
def test_a_file_in_place_of_a_folder_is_named(lay_out, tmp_path, file, folder):
    (tmp_path / file).write_text("mine")
    with pytest.raises(LabError, match=f"{file} is a file"):
        lay_out(tmp_path / folder)
    assert (tmp_path / file).read_text() == "mine"


def test_a_folder_that_cannot_be_written_is_refused_even_when_complete(lay_out, mine, monkeypatch):
    lay_out(mine)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    with pytest.raises(LabError, match="is not writable"):
        lay_out(mine)


@pytest.mark.parametrize("name", ["labs", "labs/new/mine", pytest.param("link", marks=needs_links)])
def test_the_originals_are_not_a_place_to_work(lay_out, originals, tmp_path, name):
    if name == "link":
        (tmp_path / name).symlink_to(originals)
    before = sorted(originals.rglob("*"))
    with pytest.raises(LabError, match="holds the originals"):
        lay_out(tmp_path / name)
    assert sorted(originals.rglob("*")) == before


def test_an_installation_without_labs_says_so(tmp_path):
    with pytest.raises(LabError, match="There are no labs"):
        copies.lay_out(tmp_path / "mine", Course(tmp_path / "gone"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("sign", ["SIGKILL", "SIGTERM", "SIGHUP"])
@pytest.mark.sweep(every=3)
def test_the_next_run_clears_the_draft_of_a_killed_one(tmp_path, sign):
    source = f"""
import os, signal
from lablib.classroom.workspace import lay_out
os.fsync = lambda _: os.kill(os.getpid(), signal.{sign})
lay_out({str(tmp_path)!r})
"""
    with doubles.python(source) as process:
        assert process.wait() == -getattr(signal, sign)
    assert [Path(name).suffix for name in contents(tmp_path)] == [".part"]
    assert copies.lay_out(tmp_path).kept == []
    assert list(tmp_path.rglob("*.part")) == []


def test_the_drafts_of_killed_runs_are_cleared_and_the_learners_files_are_not(lay_out, mine):
    lay_out(mine)
    for name in [".0123456789abcdef.part", "images/.fedcba9876543210.part", ".my.part", "a.part"]:
        (mine / name).write_text("half")
    lay_out(mine)
    assert set(contents(mine)) == COPIED | {".my.part", "a.part"}


def test_a_run_in_progress_survives_another_that_clears_drafts(
    lay_out, mine, tmp_path, monkeypatch
):
    def overtake(_):
        monkeypatch.setattr(os, "fsync", lambda _: None)
        lay_out(mine)

    monkeypatch.setattr(os, "fsync", overtake)
    assert len(lay_out(mine).kept) == len(COPIED)
    assert contents(mine) == contents(lay_out(tmp_path / "alone").folder)


def test_a_fresh_copy_forgets_its_picks_and_a_kept_one_does_not(lay_out, mine):
    lay_out(mine)
    (mine / ".lablib").mkdir(exist_ok=True)
    for name in [FIRST, "01_second.ipynb"]:
        (mine / ".lablib" / f"{name}.json").write_text("{}")
    (mine / FIRST).unlink()
    lay_out(mine)
    assert set(contents(mine / ".lablib")) == {"01_second.ipynb.json"}


def rewrite(path, change):
    notebook = json.loads(path.read_bytes())
    change(notebook)
    path.write_text(json.dumps(notebook))


def work_in(notebook):
    notebook["cells"][0]["source"] = "My notes"
    notebook["cells"].append(v4.new_code_cell("mine()", execution_count=7))


def revise(notebook):
    notebook["cells"][1]["source"] = "ask(again=True)"


def on_windows(encoding):
    def save(path):
        notebook = json.loads(path.read_bytes())
        text = json.dumps(notebook, indent=2, ensure_ascii=False)
        path.write_text(text, encoding=encoding, newline="\r\n")

    return save


def in_colab(notebook):
    notebook.update(nbformat_minor=0, metadata={"colab": {"provenance": []}})
    for cell in notebook["cells"]:
        cell["metadata"] = {"id": cell.pop("id")}


SAVES = {
    "untouched": lambda path: None,
    "worked in": lambda path: rewrite(path, work_in),
    "with a byte-order mark": on_windows("utf-8-sig"),
    "in UTF-16": on_windows("utf-16"),
    "in a code page": on_windows("cp1252"),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_copy_is_older_only_once_the_course_has_changed(lay_out, mine, originals, save):
    lay_out(mine)
    SAVES[save](mine / FIRST)
    before = contents(mine)
    assert "older than" not in str(lay_out(mine))

    rewrite(originals / FIRST, revise)
    said = str(lay_out(mine))
    assert f"older than the course, which has changed since:\n  {FIRST}\nTo get" in said
    assert contents(mine) == before

    (mine / FIRST).unlink()
    lay_out(mine)
    SAVES[save](mine / FIRST)
    assert lay_out(mine).older == []


def test_a_copy_that_lost_its_stamp_is_kept_and_not_called_older(lay_out, mine, originals):
    lay_out(mine)
    rewrite(mine / FIRST, in_colab)
    rewrite(originals / FIRST, revise)
    before = contents(mine)
    workspace = lay_out(mine)
    assert (workspace.older, workspace.unreadable) == ([], [])
    assert contents(mine) == before


def test_new_outputs_in_the_course_do_not_make_a_copy_older(lay_out, mine, originals):
    lay_out(mine)
    rewrite(originals / FIRST, lambda notebook: notebook["cells"][1].update(outputs=[]))
    assert lay_out(mine).older == []


def test_solutions_are_older_with_their_lab_and_not_when_merely_edited(lay_out, mine, originals):
    solutions = Path("solutions/00_first.py")
    lay_out(mine)
    (mine / solutions).write_text("my notes")
    assert lay_out(mine).older == []
    rewrite(originals / FIRST, revise)
    assert lay_out(mine).older == [Path(FIRST), solutions]


def test_an_image_is_older_once_it_is_redrawn(lay_out, mine, originals):
    image = Path("images/map.png")
    lay_out(mine)
    assert lay_out(mine).older == []
    (originals / image).write_bytes(b"redrawn")
    assert lay_out(mine).older == [image]


@pytest.mark.parametrize("damage", [b"", b'{"cells": [{"sou', b"[]", b'{"cells": [1]}', b"\xff\0"])
def test_a_damaged_notebook_is_named_and_kept(lay_out, mine, damage):
    lay_out(mine)
    (mine / FIRST).write_bytes(damage)
    workspace = lay_out(mine)
    assert f"Your {FIRST} cannot be read as a notebook." in str(workspace)
    assert workspace.older == []
    assert (mine / FIRST).read_bytes() == damage
