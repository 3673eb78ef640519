import runpy
import shlex
import shutil

import pytest
from jupyter_client import manager
from traitlets.config import Config

from lablib.classroom import Course
from lablib.cli import main
from tests import doubles


def configuration():
    config = Config()
    runpy.run_path(doubles.ROOT / "hub" / "jupyterhub_config.py", {"get_config": lambda: config})
    return config


@pytest.mark.parametrize("can_encrypt", [True, False])
def test_encryption_is_asked_for_only_where_jupyter_client_has_it(monkeypatch, can_encrypt):
    traits = {"transport_encryption": "disabled"} if can_encrypt else {}
    monkeypatch.setattr(manager, "KernelManager", type("KernelManager", (), traits))
    config = configuration()
    assert any("transport_encryption" in flag for flag in config.Spawner.args) == can_encrypt


def test_learners_copy_a_course_without_reading_the_instructors_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    main(["new", "my course"])
    (tmp_path / "my course" / "course.toml").write_text('pick = ["00"]')
    monkeypatch.setenv("LABLIB_COURSE", "my course")
    for setting in ("no", ""):  # A restart without the setting must not hand them out.
        monkeypatch.setenv("LABLIB_SOLUTIONS", setting)
        config = configuration()
    shutil.rmtree("my course")
    command = shlex.split(config.Spawner.cmd[2])
    assert main(command[command.index("start") : command.index("&&")]) == 0
    copy = tmp_path / config.Spawner.notebook_dir.removeprefix("~/")
    assert [lab.number for lab in Course(copy).labs()] == ["00", "01"]
    assert (copy / "lessons").is_dir() and not (copy / "solutions").exists()
