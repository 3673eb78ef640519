"""Who handed in what, in a class as people, Canvas and Moodle lay it out."""

import shutil
import zipfile

import pytest

pytest.importorskip("nbgrader")

from lablib.classroom.grading.learners import class_in, with_lasting_names
from lablib.errors import BadValue

CANVAS = {
    "first_11_501_03_lab.ipynb": ("first", "03_lab.ipynb"),
    "first_LATE_11_602_03_lab-1.ipynb": ("first", "03_lab-1.ipynb"),
    "first_11_603_helper-2.py": ("first", "helper.py"),
    "same_late_12_503_a.zip": ("same (12)", "a.zip"),
    "same_13_504_2024_10_05.ipynb": ("same (13)", "2024_10_05.ipynb"),
    "two_words_14_text.html": ("two_words", "text.html"),
}
MOODLE = {
    "Accent e\u0301_21_assignsubmission_file/a.ipynb": ("Accent é", "a.ipynb"),
    "Accent é_21_assignsubmission_onlinetext/text.html": ("Accent é", "text.html"),
    "Same Name_22_assignsubmission_file_/labs/a.ipynb": ("Same Name (22)", "labs/a.ipynb"),
    "Same Name_23_assignsubmission_file_a.ipynb": ("Same Name (23)", "a.ipynb"),
}
FOLDERS = {
    "first/lab_2024_10_05.ipynb": ("first", "lab_2024_10_05.ipynb"),
    "second/second_12_503_a.ipynb": ("second", "second_12_503_a.ipynb"),
}
LITTER = ["__MACOSX/first_1_2_a.ipynb", "._first_1_2_a.ipynb", ".DS_Store"]


def lay_out(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def found_in(submissions, tmp_path):
    learners = class_in(submissions, tmp_path / "scratch").learners
    learners = with_lasting_names(learners, tmp_path / "names.json", [])
    return {(learner.name, file) for learner in learners for file in learner.files}


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(
    ("files", "wrapper"),
    [
        *((files, wrapper) for files in (CANVAS, MOODLE) for wrapper in ("", "class/", "a/b/")),
        (FOLDERS, ""),
        (FOLDERS, "class/"),
    ],
)
def test_each_learner_has_a_clean_name_and_their_own_files(tmp_path, files, wrapper, is_zipped):
    submissions = lay_out(tmp_path / "class", [*LITTER, *(wrapper + name for name in files)])
    if is_zipped:
        submissions = tmp_path / shutil.make_archive(submissions, "zip", submissions)
    assert found_in(submissions, tmp_path) == set(files.values())


def test_names_survive_the_zip_files_of_macos_and_windows(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "class.zip", "w") as archive:
        archive.writestr("mac-XX/a.ipynb", "")
        archive.writestr("windows-Y\\a.ipynb", "")
    content = path.read_bytes().replace(b"mac-XX", "mac-é".encode())
    path.write_bytes(content.replace(b"windows-Y", "windows-é".encode("cp437")))
    assert found_in(path, tmp_path) == {("mac-é", "a.ipynb"), ("windows-é", "a.ipynb")}


def test_a_late_namesake_takes_nobodys_name(tmp_path):
    for folder, number, name in [("a", 1, "same"), ("b", 2, "same (2)"), ("c", 1, "same")]:
        submissions = lay_out(tmp_path / folder, [f"same_{number}_77_a.ipynb"])
        assert found_in(submissions, tmp_path) == {(name, "a.ipynb")}
    lay_out(submissions, ["same/by-mail.ipynb"])
    found = class_in(submissions, tmp_path).learners
    (one,) = with_lasting_names(found, tmp_path / "names.json", [])
    assert one.files.keys() == {"a.ipynb", "by-mail.ipynb"}


@pytest.mark.parametrize(
    ("files", "named", "reason"),
    [
        (["first/a.ipynb", "first/lessons/a.py"], "first", "in no learner's folder"),
        (["first/labs/a.ipynb"], "first", "one learner's folder"),
        (["A_1_assignsubmission_file/b/a.ipynb"], "A_1_assignsubmission_file", "one learner's"),
        (["class.zip"], "class.zip", "no whole zip file"),
    ],
)
def test_what_is_no_class_is_refused(tmp_path, files, named, reason):
    with pytest.raises(BadValue, match=reason):
        found_in(lay_out(tmp_path, files) / named, tmp_path)
