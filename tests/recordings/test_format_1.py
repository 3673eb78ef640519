"""format-1.json is a real recording, as `lablib record` wrote it. It is never replaced."""

import json
from pathlib import Path

import pytest

import lablib
from lablib import KiB
from lablib.recordings import store
from lablib.recordings.format import load

FIXTURE = Path(__file__).with_name("format-1.json")


def test_it_opens_whole():
    stored, recording = json.loads(FIXTURE.read_bytes()), load(FIXTURE)
    assert (stored["format"], len(recording.results)) == (1, 166)
    assert {key: entry.model_dump() for key, entry in recording.results.items()} == stored[
        "results"
    ]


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
