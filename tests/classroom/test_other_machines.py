"""The labs on machines that we cannot run.

Each machine here is a TEST DOUBLE: shipped results, altered in memory to what such a machine is
documented or expected to give. None of it was measured, and none of it is ever saved.
"""

import contextlib
import dataclasses
from collections.abc import Callable

import pytest

from lablib.classroom.course import SHIPPED as COURSE
from lablib.classroom.exercises import Mark
from lablib.classroom.predictions import Reveal
from lablib.classroom.walk import visit_everything
from lablib.course.resize.experiments import add_to
from lablib.errors import NoRoom, Unavailable
from lablib.recordings import lookup, measuring, store
from lablib.recordings.format import load
from lablib.recordings.result import Source
from lablib.recordings.runs import Run
from lablib.views.explorer import Explorer
from streamsan.units import GiB, MiB
from tests import shell

SHIPPED = load(store.SHIPPED / "h100.json")
LABEL = "a test double, not a measurement"


@dataclasses.dataclass
class Double:
    """`alter(request, value)` changes a shipped value in place."""

    alter: Callable = lambda request, value: None
    attributes: dict = dataclasses.field(default_factory=dict)
    facts: dict = dataclasses.field(default_factory=dict)
    lacks: frozenset = frozenset()

    @contextlib.contextmanager
    def as_the_gpu(self):
        """Takes the place of measuring, so that what it refuses falls back as it really would."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LABLIB_MODE", "auto")
            patch.setattr(measuring, "measure", self.measure)
            yield

    def measure(self, request):
        if lacking := request.needs & self.lacks:
            raise Unavailable(f"This machine lacks {min(lacking)}.", "Use the recording.")
        result = lookup.look_up(request, [SHIPPED])
        if not result:
            return result
        if not result.crash:
            self.alter(request, result.value)
        real = SHIPPED.machine
        facts = self.facts | {
            "gpu": LABEL,
            "features": [feature for feature in real.features if feature not in self.lacks],
            "attributes": real.attributes | self.attributes,
        }
        return dataclasses.replace(result, source=Source(real.model_copy(update=facts)))


class Taken:
    """A lab, run from top to bottom on a double. A cell that fails, fails the test."""

    def __init__(self, number, double):
        self.double = double
        with double.as_the_gpu():
            self.values = shell.values(COURSE.lab(number).cells)
        self.reveals = {reveal.question.name: reveal for reveal in self.all(Reveal)}
        assert all(reveal.answer and reveal.why for reveal in self.reveals.values())
        exercises = sum("exercise" in cell.tags for cell in COURSE.lab(number).cells)
        assert [bool(mark.hint) for mark in self.all(Mark)] == [True] * exercises

    def all(self, sort):
        return [value for value in self.values if isinstance(value, sort)]

    def reveal(self, name, answer):
        """The explanation, after checking that the double's own result gave `answer`."""
        reveal = self.reveals[name]
        assert reveal.answer == answer
        assert LABEL in reveal.source
        return reveal.why

    def picture(self, **setting):
        """The alt text of the picture for one setting of the controls that have these names."""
        explorer = next(e for e in self.all(Explorer) if set(e.choices) == set(setting))
        with self.double.as_the_gpu():
            return explorer.render(setting)[1].alt

    def shows(self, words):
        return any(words in getattr(value, "alt", "") for value in self.values)


def scaled(samples, factor):
    return [factor * sample for sample in samples]


@pytest.mark.parametrize("reports_an_address", [False, True])
def test_with_hmm_a_kernel_reads_pageable_memory(reports_an_address):
    def alter(request, value):
        if request.name == "ask_cuda":
            value[0]["GPU can address it"] = reports_an_address
        if request.name == "kernel_reads_pageable_memory":
            value.update(dict.fromkeys(value, "cudaSuccess"))
        if request.name == "touch" and value.pop("error", None):
            value["read"] = 7

    lab = Taken("00", Double(alter, {"PageableMemoryAccess": 1}))
    why = lab.reveal("places.reachable", "all four" if reports_an_address else "three")
    assert ("HMM" in why) == reports_an_address
    assert "No memory stands behind" in lab.reveal("places.cpu_read", "the process crashes")
    why = lab.reveal("places.kernel_read", "it works")
    assert why.startswith("This system has HMM")
    assert why.index("On a system with neither") < why.index("sticky")
    assert lab.shows("kernel: reads it, reads it, reads it, reads it")


def test_with_hmm_lab_07_reports_it():
    lab = Taken("07", Double(attributes={"PageableMemoryAccess": 1}))
    assert lab.shows("yes (PageableMemoryAccess)")


def copies_take_turns(request, value):
    """Delays each copy until the one before it is over."""
    if program := request.job.arguments.get("program"):
        copies = [row for row in value["timeline"] if "memcpy" in program.calls[row[0]].op]
        free_at = 0
        for row in sorted(copies, key=lambda row: row[3]):
            delay = max(free_at - row[3], 0)
            row[3], row[4] = row[3] + delay, row[4] + delay
            free_at = row[4]


@pytest.mark.slow
def test_with_one_copy_engine_the_pipelines_stay_right():
    double = Double(copies_take_turns, {"AsyncEngineCount": 1})
    pageable, capstone = Taken("02", double), Taken("08", double)
    assert "took the bytes during the call" in pageable.reveal("pageable.overwrite", "none")
    assert "Verdict: safe" in pageable.picture(memory="pinned", streams=3)
    assert "gives pageable memory" in capstone.reveal("capstone.waiting_copies", "the download")
    assert "Verdict: safe" in capstone.picture(version="after, 2 slots")


def test_without_read_only_registration_and_on_an_older_linux():
    def alter(request, value):
        if request.name == "register_files" and request.arguments["flag"] == "ReadOnly":
            for attempt in value:
                attempt["status"] = "cudaErrorNotSupported"
        if request.name == "register_a_file":
            value["status"] = "cudaSuccess"

    lab = Taken("04", Double(alter, {"HostRegisterReadOnlySupported": 0}))
    why = lab.reveal("registration.on_disk", "it accepts")
    assert why.startswith("This Linux, or this file system, allows it")
    assert "`ReadOnly`, which not every device has" in why
    assert lab.picture(flag="ReadOnly").count("cudaErrorNotSupported") == 9


def test_without_memory_pools_the_resize_in_stream_order_comes_from_a_recording():
    lab = Taken("06", Double(attributes={"MemoryPoolsSupported": 0}, lacks={"pools"}))
    assert "must both exist" in lab.reveal("resize.peak", "about twice the new size")
    (in_stream_order,) = lab.all(Run)
    assert in_stream_order.always_right
    assert "lacks pools" in str(in_stream_order.source)


def small_card(request, value):
    if request.name == "rereading":
        for row in value:
            if row["size"] > MiB:
                row["one_launch_ms"] = scaled(row["one_pass_ms"], 8)
    if request.name == "add_to" and 2 * value["size"] > 4 * GiB:
        raise NoRoom(f"{value['size'] // GiB} GiB does not fit twice.", "Use a smaller size.")


def test_a_card_of_4_gib_has_caches_too_small_to_hide_rereading():
    lab = Taken("05", Double(small_card, facts={"memory": 4 * GiB}))
    assert "did not keep 4 MiB" in lab.reveal("zero_copy.passes", "about eight times as long")


def test_on_a_card_of_4_gib_the_edit_that_does_not_fit_shows_the_recording():
    with Double(small_card, facts={"memory": 4 * GiB}).as_the_gpu(), shell.shell() as running:
        visit_everything(COURSE.lab("06"), running)
        fits, too_large = add_to(GiB), add_to(8 * GiB)
    assert LABEL in str(fits.source)
    assert too_large.source.machine == SHIPPED.machine
    assert "8 GiB does not fit twice" in str(too_large.source)


@pytest.mark.parametrize(
    ("pinning_slowdown", "fastest", "words"),
    [(1, "mmap, register, copy", "with few cores"), (10, "mmap, copy", "neither registering nor")],
)
def test_with_two_cpus_the_ring_loses(pinning_slowdown, fastest, words):
    def alter(request, value):
        if request.name == "race_routes":
            _, mapped, registered, ring = value
            ring["load_ms"] = scaled(mapped["load_ms"], 1.1)
            registered["load_ms"] = scaled(registered["load_ms"], pinning_slowdown)
        if request.name == "ring_speed":
            for row in value[2:]:
                row["load_ms"] = value[1]["load_ms"]
        if request.name == "load_the_obvious_way":
            value["upload_ms"] = scaled(value["read_ms"], 2)

    lab = Taken("07", Double(alter, facts={"cpus": 2}))
    assert words in lab.reveal("files.fastest", fastest)
    assert "across the link costs more" in lab.reveal("files.slower_half", "cp.asarray")


def spills_to_ram(request, value):
    """Device buffers lie in host RAM, and the desktop takes and frees GPU memory meanwhile."""
    if request.name == "concatenate":
        value["peak_size"] = -2 * MiB
    if request.name == "grow_step_by_step":
        for step in value[1:]:
            step["free_size"] -= 24 * MiB
    if request.name == "read_or_copy":
        value["copied_ms"] = scaled(value["mapped_ms"], 9 / 8)


def test_where_windows_spills_device_buffers_into_ram():
    double = Double(spills_to_ram, facts={"system": "Windows 11"}, lacks={"linux"})
    zero_copy, resize = Taken("05", double), Taken("06", double)
    assert "Windows can spill" in zero_copy.reveal("zero_copy.winner", "they are close")
    assert "may lie in host RAM" in resize.reveal("resize.peak", "about the new size")
    assert resize.reveals["resize.peak"].evidence == "The peak was 0 B."
    assert resize.reveal("resize.reserved", "none").startswith("Reserving takes only addresses")
