import errno
import json
import os

import pytest

import lablib
from lablib.errors import BadRecording, LabError
from lablib.recordings import format
from lablib.tables import render
from tests.doubles import recording

REQUEST = lablib.experiment(lambda size: size).request(4096)
VALUE = {"copy_ms": [1.0, 0.25, 1e-07], "note": "5 µs", "rate": 12345.0, "stale": True}
ORIGINAL = recording([(REQUEST, VALUE)])


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "année 1.json"
    format.save(ORIGINAL, path)
    return path


def refusal(path):
    with pytest.raises(BadRecording) as caught:
        format.load(path)
    assert str(path) in caught.value.cause
    assert len(caught.value.cause) < len(str(path)) + 200
    return caught.value.cause


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize("content", [ORIGINAL, recording()])
def test_saving_what_was_loaded_gives_the_same_bytes(path, content):
    format.save(content, path)
    before = path.read_bytes()
    assert format.load(path) == content
    format.save(format.load(path), path)
    assert path.read_bytes() == before


RESAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "reindented": lambda text: json.dumps(json.loads(text), indent="\t").encode(),
    "unescaped": lambda text: json.dumps(json.loads(text), ensure_ascii=False).encode(),
    "sorted": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    "1.0 as 1": lambda text: text.replace(".0,", ",").replace("1e-07", "0.0000001").encode(),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_resaved_recording_reads_the_same(path, how):
    resaved = RESAVED[how](path.read_text())
    assert resaved != path.read_bytes()
    path.write_bytes(resaved)
    assert format.load(path) == ORIGINAL
    assert render(format.load(path).results[REQUEST.key].value) == render(VALUE)


def test_the_checksum_ignores_the_order_of_keys():
    assert format.digest({"a": 1, "b": {"c": 2, "d": 3}}) == format.digest(
        {"b": {"d": 3, "c": 2}, "a": 1}
    )


def test_the_checksum_is_the_one_that_recordings_hold():
    assert format.digest(["key", VALUE, None, False]) == "6eba4c7ff73e0c20701c"


def test_fields_from_a_later_release_survive_a_save(path):
    edit(path, '"cpus"', '"clock": 7, "cpus"')
    format.save(format.load(path), path)
    assert json.loads(path.read_text())["machine"]["clock"] == 7


def test_every_truncation_is_refused(path):
    whole = path.read_bytes().rstrip()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ('"format": 1', '"format": 2, "machine": 0', "newer format 2"),
        ('"format": 1', '"format": "1"', "no format number"),
        ('"format": 1', '"format": 1.0', "such as 1, but 1.0"),
        ('"format": 1', '"format": true', "no format number"),
        ('"format": 1', '"format": 0', "no format number"),
        ('"cpus": 1', '"cpus": "1"', "machine.cpus"),
        ('"cpus": 1', '"cpus": -1', "machine.cpus"),
        ('"gpu"', '"card"', "machine.gpu"),
        ("Test Double", "x" * 500, "machine.gpu"),
        ('"shared":false', '"shared":0', "shared"),
        ('"results": {', '"results": [], "rest": {', "results"),
        ("0.25", "0.26", "not as it was measured"),
        ('"stale":true', '"stale":1', "not as it was measured"),
        ('"crash":null', '"crash":"SIGSEGV"', "not as it was measured"),
        ('"checksum"', '"sum"', "not as it was measured"),
        (REQUEST.key, "0" * 20, "not as it was measured"),
        ("0.25", "NaN", "NaN"),
        ("4096", "-Infinity", "Infinity"),
        ("4096", "1e999", "1e999"),
        ("4096", "9" * 5000, "damaged"),
        ("0.25", "[" * 50_000 + "]" * 50_000, "damaged"),
    ],
    ids=lambda text: text[:24],
)
def test_damage_is_named(path, old, new, text):
    edit(path, old, new)
    assert text in refusal(path)


@pytest.mark.parametrize("content", [b"[]", b"null", b'{"cells": []}'])
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    assert "not a recording" in refusal(path)


def test_an_oversized_file_is_refused(path):
    os.truncate(path, format.MAX_BYTES + 1)
    assert "oversized" in refusal(path)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    assert "cannot be read" in refusal(tmp_path / "absent.json")
    assert "not a regular file" in refusal(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
def test_a_fifo_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), LabError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_keeps_the_old_file_and_leaves_no_litter(path, monkeypatch, fault, raised):
    def fail(_):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        format.save(recording(), path)
    assert format.load(path) == ORIGINAL
    assert list(path.parent.iterdir()) == [path]


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(LabError, match="would pass 16 MiB"):
        format.save(recording([(REQUEST, "x" * format.MAX_BYTES)]), path)
    assert format.load(path) == ORIGINAL


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(LabError, match=r"absent.*cannot be written"):
        format.save(ORIGINAL, tmp_path / "absent" / "mine.json")


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_saving_through_a_link_updates_its_target(path):
    link = path.with_name("link.json")
    link.symlink_to(path)
    format.save(recording(), link)
    assert link.is_symlink()
    assert format.load(path) == recording()
