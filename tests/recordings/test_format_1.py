"""format-1.json is a real recording, as `lablib record` wrote it. It is never replaced."""

import json
from pathlib import Path

import pytest

import lablib
from lablib import KiB
from lablib.course.clocks import experiments as clocks
from lablib.course.files import experiments as files
from lablib.course.registration import experiments as registration
from lablib.course.stale import experiments as stale
from lablib.recordings import store
from lablib.recordings.format import load

FIXTURE = Path(__file__).with_name("format-1.json")


def test_it_opens_whole():
    stored, recording = json.loads(FIXTURE.read_bytes()), load(FIXTURE)
    assert (stored["format"], len(recording.results)) == (1, 166)
    assert {
        key: entry.model_dump(exclude_unset=True) for key, entry in recording.results.items()
    } == stored["results"]


@pytest.mark.parametrize("windows", [False, True])
def test_it_still_answers_a_program(monkeypatch, tmp_path, windows):
    @lablib.program
    def small_upload(cuda):
        pinned, device, stream = cuda.host_alloc(4 * KiB), cuda.malloc(4 * KiB), cuda.stream()
        cuda.busy(1, stream=stream)
        cuda.launch(writes=[pinned], stream=stream)
        cuda.memcpy_async(device, pinned)

    path = FIXTURE
    if windows:
        path, text = (
            tmp_path / "resaved.json",
            json.dumps(json.loads(FIXTURE.read_bytes()), indent=4),
        )
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setattr(store, "DEFAULT", path)
    run = lablib.run(small_upload())
    assert (run.source.machine.gpu, run.trials, run.wrong) == ("NVIDIA H200", 100, 100)
    assert run.timeline


def test_it_answers_experiments_that_have_changed_since(monkeypatch):
    monkeypatch.setenv("LABLIB_RECORDING", str(FIXTURE))
    changed = [stale.watch_arrival, stale.cost_of_waiting, registration.register_over_4_gib]
    by_name = {experiment.__name__: experiment for experiment in changed}
    entries = [entry for entry in load(FIXTURE).results.values() if entry.name in by_name]
    assert {entry.name for entry in entries} == set(by_name)
    for entry in entries:
        result = by_name[entry.name](**entry.arguments)
        assert (result.value, result.source.machine.gpu) == (entry.value, "NVIDIA H200")
    assert not stale.cost_of_waiting(kernel_ms=77)


def test_only_the_result_of_its_old_loader_carries_a_caveat(monkeypatch):
    monkeypatch.setenv("LABLIB_RECORDING", str(FIXTURE))
    assert str(files.race_routes().source).endswith("; possibly with an earlier load_file")
    assert str(clocks.link_speed("upload").source).endswith("2026-12-25")
