"""Test suites: has pytest's modules rewritten, and notes where each test begins.

This module is also a plugin of pytest's, and imports none of it.
"""

import os
import tempfile
import unittest
from typing import Any

from streamsan.trace import cupy as stand_ins
from streamsan.trace import host, limits
from streamsan.trace.session import Session

_OPTIONS = f"--assert=plain -p no:faulthandler -p no:cacheprovider -p {__name__}"
"""pytest's loader would run modules as they are, its fault handler would replace ours, and its
cache would be an effect outside the process."""
_session: Session | None = None


def install(session: Session) -> None:
    plain_run = unittest.TestCase.run

    def run(case: unittest.TestCase, *args: Any, **kwargs: Any) -> Any:
        if "PYTEST_CURRENT_TEST" not in os.environ:
            _begin_test(case.id())
        return plain_run(case, *args, **kwargs)

    session.set(globals(), "_session", session)
    session.set(unittest.TestCase, "run", run)
    if outer_test := os.environ.pop("PYTEST_CURRENT_TEST", None):
        session.callback(os.environ.update, PYTEST_CURRENT_TEST=outer_test)
    if own_options := os.environ.get("PYTEST_ADDOPTS", ""):
        session.callback(os.environ.update, PYTEST_ADDOPTS=own_options)
    session.callback(os.environ.pop, "PYTEST_ADDOPTS", None)
    os.environ["PYTEST_ADDOPTS"] = f"{own_options} {_OPTIONS}"


def _begin_test(name: str) -> None:
    """Each test begins with an idle GPU and the whole limit of time, as if it ran alone."""
    assert _session is not None
    if host.log.completion.pending():
        stand_ins.state.now.synchronize()
    limits.renew()
    _session.tests.append((len(host.log.calls), name))


def pytest_load_initial_conftests(early_config: Any, parser: Any, args: list[str]) -> None:
    """Keeps the tests in this process, and their `tmp_path` in a folder of this run's own."""
    folder = tempfile.TemporaryDirectory()
    early_config.add_cleanup(folder.cleanup)
    args[:0] = [f"--basetemp={folder.name}/tests"]
    if early_config.pluginmanager.hasplugin("xdist"):
        args += ["-n", "0"]


def pytest_runtest_logstart(nodeid: str) -> None:
    _begin_test(nodeid)
