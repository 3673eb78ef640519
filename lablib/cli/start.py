"""Make your own copy of the labs, and open it in JupyterLab."""

import argparse
import os
import secrets
import signal
import socket
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lablib import settings
from lablib.classroom.course import SHIPPED, Course
from lablib.classroom.environment import anchored_settings
from lablib.cli.terminal import say
from lablib.errors import BadValue
from lablib.recordings import backend, store
from lablib.recordings.format import load

LOOPBACK = "127.0.0.1"
LAB_SETTINGS = Path(__file__).parents[1] / "classroom" / "settings"
"""JupyterLab's defaults for the course: no news, and the line numbers that reports refer to."""
_NBGRADER = ("assignment_list", "course_list", "formgrader", "validate_assignment")
WITHOUT_NBGRADER = [
    f"--ServerApp.jpserver_extensions={module}=False"
    for module in ("notebook", *(f"nbgrader.server_extensions.{name}" for name in _NBGRADER))
]
"""Its servers, and the one that it installs, only slow the start. LAB_SETTINGS hides its menus."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=settings.path,
        metavar="DIR",
        help="where your copy goes; files that are there are kept "
        "(default: my-labs, or with --course, NAME-labs after the course's folder)",
    )
    parser.add_argument(
        "--solutions",
        action=argparse.BooleanOptionalAction,
        help="hand out the solutions, or withhold them (default: as last time, and at first yes)",
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--no-server", action="store_true", help="only make the copy")
    parser.add_argument(
        "--port", type=int, metavar="N", help="0 is any free port (default: 8888, or one near it)"
    )


def run(options: argparse.Namespace) -> int:
    from lablib.classroom import workspace

    _settle_environment()
    port = None if options.port is None else _free_port(options.port)
    course = None if options.course is SHIPPED else options.course
    copy = workspace.lay_out(options.folder or _default_folder(course), course, options.solutions)
    say(str(copy))
    if not options.no_server:
        _warn_of_old_widgets()
        _serve(copy.folder, copy.labs[0].name, port, not options.no_browser)
    return 0


def _default_folder(course: Course | None) -> Path:
    from lablib.classroom.workspace import Origin

    if course is None:  # Inside a copy, a second one would bring what the first withholds.
        return Path("my-labs" if Origin.of(Path()) == Origin() else "")
    is_inside = Path.cwd().is_relative_to(course.path)
    return (course.path.parent if is_inside else Path()) / f"{course.path.name}-labs"


def _settle_environment() -> None:
    """Refuse a bad setting here, not in every cell. Kernels start elsewhere, so anchor paths."""
    backend.mode()
    if not store.is_shipped(store.chosen_path()):
        load(store.chosen_path())
    os.environ.update(anchored_settings())


def _warn_of_old_widgets() -> None:
    """Version 7 is allowed for Colab's sake, so pip leaves one that was installed already."""
    if (version := metadata.version("ipywidgets")).startswith("7."):
        say(
            f"JupyterLab 4 cannot draw the questions and controls with ipywidgets {version}.\n"
            "Run pip install --upgrade ipywidgets, and start again."
        )


def _free_port(port: int) -> int:
    remedy = "Choose another, or leave out --port to get a free one."
    if not 0 <= port <= 65535:
        raise BadValue(f"There is no port {port}: they run from 1 to 65535.", remedy)
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise BadValue(f"Port {port} cannot be used: {reason}.", remedy) from None


def _serve(folder: Path, first_lab: str, port: int | None, open_browser: bool) -> None:
    """Run JupyterLab in this process, so that the token is on no command line."""
    from jupyter_client.manager import KernelManager
    from jupyterlab.labapp import LabApp

    token = os.environ.get("JUPYTER_TOKEN") or secrets.token_hex(24)
    # As arguments, these outrank the user's own Jupyter configuration.
    configuration = {
        "ServerApp.ip": LOOPBACK,
        "ServerApp.root_dir": folder,
        "ServerApp.allow_root": True,
        "ServerApp.open_browser": open_browser,
        "ServerApp.log_level": "ERROR",
        "ServerApp.kernel_spec_manager_class": "jupyter_client.kernelspec.KernelSpecManager",
        "ServerApp.jpserver_extensions": "lablib.classroom.saving=True",
        "IdentityProvider.token": token,
        "LabApp.open_browser": open_browser,
        "LabApp.log_level": "ERROR",
        "LabApp.default_url": f"/lab/tree/{quote(first_lab)}",
        "LabApp.app_settings_dir": LAB_SETTINGS,
        "LabApp.extension_manager": "readonly",
        "LanguageServerManager.autodetect": False,
    }
    if port is not None:
        configuration |= {"ServerApp.port": port, "ServerApp.port_retries": 0}
    lab: Any = LabApp
    arguments = [f"--{name}={value}" for name, value in configuration.items()]
    server = lab.initialize_server([*arguments, *WITHOUT_NBGRADER])
    # With no installed kernel to find, Jupyter offers the one that runs on this very Python.
    server.kernel_spec_manager.kernel_dirs = []
    if hasattr(KernelManager, "transport_encryption"):  # With an older one, no kernel would start.
        server.kernel_manager.transport_encryption = "auto"  # Or each kernel prints a warning.
    server.web_app.settings["page_config_data"]["buildCheck"] = False
    # Jupyter's own handler asks for confirmation, or without a terminal leaves kernels running.
    signal.signal(signal.SIGINT, lambda *_: server.stop(from_signal=True))
    address = f"{server.connection_url}lab/tree/{quote(first_lab)}?token={token}"
    server.io_loop.add_callback(say, f"\nJupyterLab is at {address}\nCtrl-C stops it.")
    server.start()
