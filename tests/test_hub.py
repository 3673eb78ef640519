import runpy
import shlex
import shutil

from jupyter_server.serverapp import ServerApp
from jupyter_server.services.kernels.kernelmanager import ServerKernelManager
from traitlets.config import Config

from lablib.classroom import Course
from lablib.cli import main
from tests import doubles


def configuration():
    config = Config()
    runpy.run_path(doubles.ROOT / "hub" / "jupyterhub_config.py", {"get_config": lambda: config})
    return config


def test_kernels_take_no_ports_that_another_learner_could_take_or_listen_to():
    server = ServerApp()
    server.parse_command_line(configuration().Spawner.args)
    assert ServerKernelManager(config=server.config).transport == "ipc"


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
