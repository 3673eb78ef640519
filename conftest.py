"""Tests and notebooks run from the shipped recording; tests marked `gpu` run live or skip.

`LABLIB_MODE=live pytest --nbval-lax labs` runs the notebooks themselves on the GPU.
"""

import os
from importlib.util import find_spec

import nbval.kernel
import pytest

from lablib.classroom.course import Lab
from lablib.errors import Unavailable
from lablib.installation import has_torch
from lablib.recordings import measuring
from lablib.views import choices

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


def pytest_itemcollected(item):
    if any(map(item.path.match, SLOW)):
        item.add_marker("slow")


def _tried_twice(start):
    """While other kernels are starting, one now and then never answers."""

    def start_again(*args, **kwargs):
        try:
            return start(*args, **kwargs)
        except RuntimeError:
            return start(*args, **kwargs)

    return start_again


def pytest_configure(config):
    nbval.kernel.start_new_kernel = _tried_twice(nbval.kernel.start_new_kernel)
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
        try:
            measuring.this_machine()
        except Unavailable as lack:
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
