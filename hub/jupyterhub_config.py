"""JupyterHub for one class on one Linux server. docs/sharing.md has the set-up."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from lablib import settings
from lablib.classroom import workspace
from lablib.classroom.course import SHIPPED, Course
from lablib.cli.start import LAB_SETTINGS, WITHOUT_NBGRADER
from lablib.errors import LabError

c = get_config()  # noqa: F821

# Learners sign in with their system accounts, which must be in this group.
c.JupyterHub.authenticator_class = "pam"
c.PAMAuthenticator.allowed_groups = {"gpulab"}

# Passwords cross this port: reach it through SSH or an HTTPS proxy.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"

# Where LABLIB_SOLUTIONS is not set, each folder stays as it was, and a new one gets them.
choices = {"": None, "yes": True, "no": False}
if (choice := settings.text("LABLIB_SOLUTIONS").lower()) not in choices:
    sys.exit(f"LABLIB_SOLUTIONS is {choice!r}. Set it to yes or no.")
solutions = choices[choice]
course, folder = SHIPPED, "my-labs"
options = {None: [], True: ["--solutions"], False: ["--no-solutions"]}[solutions]

# Learners copy from a learner's copy, so your own folder need not be readable by them.
if own := settings.path_in("LABLIB_COURSE"):
    course, served = Course(own), Path("served", Course(own).path.name).absolute()
    umask = os.umask(0o022)
    try:
        if (origin := workspace.Origin.of(served)).files and served.resolve() != course.path:
            solutions = origin.solutions if solutions is None else solutions
            with tempfile.TemporaryDirectory() as trial:  # If it is refused, keep what was served.
                workspace.lay_out(Path(trial), course, solutions)
            shutil.rmtree(served)
        workspace.lay_out(served, course, solutions)
    except LabError as error:
        sys.exit(f"{error.cause}\n{error.remedy}")
    finally:
        os.umask(umask)
    folder, options = f"{course.path.name}-labs", [*options, "--course", str(served)]

# The copy is made as the learner, so it is theirs, and root never writes into a home.
# With nice, the hub still answers while a whole class starts its servers.
start = shlex.join(["-P", "-m", "lablib", "start", "--no-server", *options, "--", folder])
# The kernels' sockets get a private folder whose path is short enough for a socket's name.
serve = 'JUPYTER_RUNTIME_DIR=$(mktemp -d) exec nice "$0" -P -m jupyterhub.singleuser "$@"'
copy_then_serve = f'nice "$0" {start} && {serve}'
c.Spawner.cmd = ["/bin/sh", "-c", copy_then_serve, sys.executable]
c.Spawner.notebook_dir = f"~/{folder}"
c.Spawner.default_url = f"/lab/tree/{quote(course.labs()[0].path.name)}"
c.Spawner.http_timeout = 600  # A whole class signs in within the same minute.

c.Spawner.args = [
    f"--LabApp.app_settings_dir={LAB_SETTINGS}",
    *WITHOUT_NBGRADER,
    # A kernel that is idle for an hour, with no tab open, ends and frees its CUDA context.
    "--MappingKernelManager.cull_idle_timeout=3600",
    "--MappingKernelManager.kernel_info_timeout=300",
    # Over TCP, every account can reach a kernel's outputs. And a port that was chosen for one
    # kernel stays free until it has started, so another learner's kernel may take it.
    "--KernelManager.transport=ipc",
]

passed = ["LABLIB_MODE", "LABLIB_RECORDING", "LABLIB_LOCK_DIR", "CUDA_VISIBLE_DEVICES"]
c.Spawner.environment = {name: os.environ[name] for name in passed if name in os.environ}
