"""An experiment that needs PyTorch, on a pretend GPU with each kind of installation."""

import pytest

import lablib
from lablib.cli import main
from lablib.errors import Unavailable
from lablib.live.client import WORKER
from lablib.recordings import measuring
from tests.doubles import pretend_gpu, ship

BUILD = """
from unittest.mock import Mock
__version__, version, ones = "2.11.0", Mock(cuda={cuda!r}), Mock(side_effect={error})
"""


@lablib.experiment(needs=["torch"])
def in_torch():
    return "live"


@lablib.experiment
def is_torch_loaded():
    import sys

    return "torch" in sys.modules


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Puts a module with this source in PyTorch's place."""
    ship(monkeypatch, tmp_path, [(in_torch.request(), "recorded")])
    pretend_gpu(monkeypatch, tmp_path, "auto", features=["linux"])
    monkeypatch.syspath_prepend(tmp_path)
    WORKER.stop()
    measuring._probe_torch.cache_clear()
    yield (tmp_path / "torch.py").write_text
    WORKER.stop()
    measuring._probe_torch.cache_clear()


def test_a_cuda_build_runs_live_and_is_loaded_only_when_needed(install):
    install(BUILD.format(cuda="13.0", error=None))
    assert is_torch_loaded().value is False
    assert in_torch().value == "live"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("raise ModuleNotFoundError(name='torch')", "PyTorch is not installed"),
        (BUILD.format(cuda=None, error=None), "PyTorch 2.11.0 is not a CUDA build"),
        (BUILD.format(cuda="13.0", error="RuntimeError('too old')"), "RuntimeError: too old"),
        ("import os; os._exit(3)", "Loading PyTorch ended in exit status 3"),
    ],
    ids=["absent", "CPU build", "old driver", "crash"],
)
@pytest.mark.sweep(every=2)
def test_any_other_gives_the_recording_and_says_why(install, source, said, monkeypatch, capsys):
    install(source)
    result = in_torch()
    assert result.value == "recorded"
    assert said in str(result.source) and "install a CUDA build" in str(result.source)
    assert is_torch_loaded().live
    assert main(["doctor"]) == 1  # The module in PyTorch's place cannot be traced.
    assert said in capsys.readouterr().out
    monkeypatch.setenv("LABLIB_MODE", "live")
    with pytest.raises(Unavailable, match=said):
        in_torch()
