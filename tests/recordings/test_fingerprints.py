import shutil

import pytest

import lablib
from lablib.course.capstone import experiments as capstone
from lablib.course.clocks import experiments as clocks
from lablib.course.files import experiments as files
from lablib.recordings import fingerprints, format
from lablib.recordings.runs import run_request
from tests.doubles import recording

REQUESTS = {
    "copy": clocks.link_speed.request("upload"),
    "load_file": files.race_routes.request(),
    "program": run_request(capstone.sound_pipeline(), 1),
}


@pytest.fixture
def package(tmp_path):
    for folder in ("lablib/gpu", "lablib/live", "lablib/loading", "streamsan/program"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(fingerprints.ROOT / folder, tmp_path / folder, ignore=ignored)
    return tmp_path / "lablib"


def changed_in(package, monkeypatch):
    before = {name: request.fingerprint for name, request in REQUESTS.items()}
    monkeypatch.setattr(fingerprints, "ROOT", package.parent)
    return [name for name, request in REQUESTS.items() if request.fingerprint != before[name]]


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("loading/reader_pool.c", "piece + 1", "piece + 2", ["load_file"]),
        ("loading/loader.py", "POOL_SLOTS = 4", "POOL_SLOTS = 5", ["load_file"]),
        ("live/executor.py", "disable_timing=True", "disable_timing=False", ["program"]),
        ("gpu/timing.py", "perf_counter", "monotonic", ["load_file", "program"]),
    ],
)
def test_a_change_marks_the_results_that_depend_on_it(
    package, monkeypatch, file, old, new, changed
):
    edit(package / file, old, new)
    assert changed_in(package, monkeypatch) == changed


def test_a_kernel_is_measuring_code(package, monkeypatch):
    edit(package / "gpu/kernels.cu", "flags[1] = 1", "flags[1] = 2")
    assert {"copy", "program"} <= set(changed_in(package, monkeypatch))


def test_wording_layout_and_place_change_nothing(package, monkeypatch):
    edit(package / "gpu/timing.py", "The CPU's clock, in milliseconds.", "Now.")
    edit(package / "gpu/timing.py", "() * 1000", "(\n    )  *  1_000  # ms")
    edit(package / "gpu/timing.py", "lablib.gpu.memory", "lablib.live.memory")
    edit(package / "gpu/memory.py", "Use a smaller size.", "Ask for less.")
    edit(package / "gpu/kernels.cu", "flags[1] = 1;", "flags[1]\n=1; /* over */ // and out")
    (package / "live/executor.py").rename(package / "gpu/executor.py")
    assert changed_in(package, monkeypatch) == []


@pytest.mark.parametrize(
    ("fingerprint", "caveat"),
    [(None, ""), (fingerprints.digest([]), ""), ("other", "by other measuring code than today's")],
)
def test_the_source_says_when_the_code_is_known_to_differ(
    monkeypatch, tmp_path, fingerprint, caveat
):
    experiment = lablib.experiment(lambda: 1)
    mine = recording([(experiment.request(), 1)])
    mine.results[experiment.request().key].fingerprint = fingerprint
    format.save(mine, tmp_path / "mine.json")
    monkeypatch.setenv("LABLIB_RECORDING", str(tmp_path / "mine.json"))
    assert experiment().source.caveat == caveat
    assert str(experiment().source).endswith(caveat)
