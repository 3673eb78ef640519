"""Tests and notebooks run from the shipped recording; tests marked `gpu` run live or skip.

`LABLIB_MODE=live pytest --nbval-lax labs` runs the notebooks themselves on the GPU.
"""

import os
import sys
import tempfile
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import nbval.kernel
import pytest
from jupyter_client.manager import KernelManager

from lablib.classroom.course import Lab
from lablib.errors import Unavailable
from lablib.installation import has_torch
from lablib.recordings import measuring
from lablib.views import choices

# Hundreds of processes start. Each would compile every module, and start a thread for each core.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A GPU host with no network may lack the tools for the browser and the handouts.
collect_ignore = [
    path
    for package, paths in {
        "playwright": [
            "tests/test_browser.py",
            "tests/test_whole_course.py",
            "tests/cli/test_start.py",
        ],
        "jupyter_server": ["tests/test_hub.py"],
        "pypdf": ["tests/handouts"],
    }.items()
    if not find_spec(package) and not os.environ.get("CI")
    for path in paths
]

MOST_WORKERS = 8  # Each one collects every test, and loads PyTorch.

SLOW = [
    "tests/cli/test_start.py",
    "tests/handouts/*",
    "tests/test_browser.py",
    "tests/test_hub.py",
    "tests/test_install.py",
    "tests/test_lowest_versions.py",
    "tests/test_whole_course.py",
    "tests/tracing/test_contents.py",
    "tests/views/test_in_jupyterlab.py",
]
THOROUGH = [
    "test_addresses.py::test_the_checker_thought_every_real_reuse_possible[torch]",
    "test_browser.py::test_a_fresh_copy_is_blank",
    "test_browser.py::test_the_learners_own_repair",
    "test_browser.py::test_unsaved_picks_follow",
    "test_contents.py::test_every_call_that_depends",
    "test_in_browser.py::test_by_mouse",
    "test_lowest_versions.py::test_the_handouts",
    "test_page.py::test_a_finding_in_100_000_calls",
]


@pytest.hookimpl(tryfirst=True)  # Before -m chooses.
def pytest_collection_modifyitems(items):
    cases_so_far = Counter()
    for item in items:
        if any(map(item.path.match, SLOW)):
            item.add_marker("slow")
        if any(name in item.nodeid for name in THOROUGH):
            item.add_marker("slow")
            item.add_marker("thorough")
        if sweep := item.get_closest_marker("sweep"):
            if cases_so_far[item.function] % sweep.kwargs["every"]:
                item.add_marker("slow")
                item.add_marker(sweep.kwargs.get("rest", "slow"))
            cases_so_far[item.function] += 1


def _lack_of_gpu():
    try:
        measuring.this_machine()
    except Unavailable as lack:
        return lack
    return None


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """A run that names no files uses every core, unless a GPU's tests would disturb each other.

    This is not in `addopts`, because a GPU host may lack xdist.
    """
    option = config.option
    if config.pluginmanager.hasplugin("xdist") and not hasattr(config, "workerinput"):
        if option.numprocesses is None and not option.file_or_dir and _lack_of_gpu():
            option.numprocesses = "auto"
            option.maxprocesses = option.maxprocesses or MOST_WORKERS
        # A notebook's cells share a kernel, and a file's tests share fixtures.
        option.dist = "loadfile"
        # Left to itself, xdist would start the slow files last, because they have few tests.
        option.loadscopereorder = False
    return (yield)


def _use_socket_files(config):
    """Over TCP, another process may take a kernel's port between its choice and its use.

    That kernel then dies, or never answers.
    """
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    nbval.kernel.KernelManager = partial(
        KernelManager, transport="ipc", ip=str(Path(folder.name, "kernel"))
    )


def pytest_configure(config):
    if sys.platform != "win32":
        _use_socket_files(config)
    if not config.getoption("nbval_lax"):
        os.environ["LABLIB_MODE"] = "recorded"
        os.environ.pop("LABLIB_RECORDING", None)


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):  # nbval. The HTML repeats the text, and the pictures.
        collector.skip_compare += ("text/html",)


def _lab_of(item):
    """The lab that is this item's notebook, or its parameter."""
    if item.path.suffix == ".ipynb":
        return Lab(item.path)
    return item.callspec.params.get("lab") if hasattr(item, "callspec") else None


def pytest_runtest_setup(item):
    if not has_torch() and isinstance(lab := _lab_of(item), Lab) and "torch" in lab.needs:
        pytest.skip(f"lab {lab.number}'s verdicts need PyTorch, which is not installed")
    for marker in item.iter_markers("gpu"):
        if lack := _lack_of_gpu():
            pytest.skip(f"needs a GPU: {lack.cause}")
        for lack in filter(None, map(measuring.lack_of, marker.args)):
            pytest.skip(lack.cause)


@pytest.fixture(autouse=True)
def _no_picks_yet():
    choices.current.cache_clear()


@pytest.fixture(autouse=True)
def _live_for_gpu_tests(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("LABLIB_MODE", "live")


@pytest.fixture
def quick_doctor(monkeypatch):
    """`lablib doctor` leaves out its trial of PyTorch, which takes seconds in a new process."""
    monkeypatch.setattr("lablib.cli.doctor.has_torch", lambda: False)
