"""The names that the manual shows, and those that users' files hold. Never take one out."""

import pkgutil
import sys

import pytest

import lablib
from lablib import KiB
from lablib.cli import main
from lablib.course.capstone.experiments import pipeline
from lablib.course.clocks.experiments import link_speed
from tests.environments import output_of

IN_THE_MANUAL = {
    "lablib": "program Cuda Program check run trace experiment load_file LabError KiB MiB GiB",
    "lablib:Cuda": (
        "malloc free malloc_async free_async host_alloc free_host pageable release host_register "
        "host_unregister device_pointer memcpy memcpy_async memset memset_async launch busy "
        "host_func host_read host_write host_work stream event event_record stream_wait_event "
        "event_synchronize event_poll stream_synchronize device_synchronize"
    ),
    "lablib.classroom": (
        "Question CheckerQuestion NONE_SOME_ALL none_some_all Exercise choices examples Rubric "
        "Flow TracedExercise Overlap all_but_one sample cpu_work explore load_lesson"
    ),
    "streamsan.trace.limits": "limits",
    "lablib.views.choices": "saved_in",
}
IN_NOTEBOOKS = {
    "lablib.course.capstone.experiments": (
        "blocking one_step_at_a_time pipeline sound_pipeline two_slots"
    ),
    "lablib.course.capstone.figures": "call_times",
    "lablib.course.capstone.lesson": "chunks repair some_chunks three_engines waiting_copies",
    "lablib.course.clocks.experiments": "copy_times link_speed pinning_cost",
    "lablib.course.clocks.figures": "bandwidth machines pinning two_clocks",
    "lablib.course.clocks.lesson": "pay_off pinning returns stopwatch",
    "lablib.course.clocks.machines": "recorded_speeds",
    "lablib.course.files.experiments": "race_routes ring ring_speed",
    "lablib.course.files.figures": "attributes race ring_speed",
    "lablib.course.files.lesson": "fastest loader slower_half small_ring",
    "lablib.course.pageable.experiments": (
        "find_threshold queue_depth upload_from_file which_copies_wait"
    ),
    "lablib.course.pageable.figures": "search waiting",
    "lablib.course.pageable.lesson": "overlap_downloads overwrite refill threshold upload",
    "lablib.course.places.experiments": "KINDS address_map machine_check touch",
    "lablib.course.places.figures": "address_map who_may_touch",
    "lablib.course.places.lesson": "cpu_read first_program join_streams kernel_read reachable",
    "lablib.course.pools.experiments": "cost_of_an_array",
    "lablib.course.pools.figures": "cost pool repairs",
    "lablib.course.pools.lesson": (
        "batch_sums deleted first_upload graph_input replayed side_stream"
    ),
    "lablib.course.pytorch.experiments": "lines_that_wait logging_loop numbered",
    "lablib.course.pytorch.figures": "blocks in_words lines logging repairs transfers",
    "lablib.course.pytorch.lesson": (
        "early_read hidden look_for_pytorch no_waits prefetched three_streams waiting_transfers"
    ),
    "lablib.course.registration.experiments": (
        "edge_cases flags_and_pointers register_files register_or_copy register_over_4_gib "
        "remap_while_registered under_a_lock_limit"
    ),
    "lablib.course.registration.figures": "file_table routes",
    "lablib.course.registration.lesson": "let_go lock_limit on_disk remapped row_by_row",
    "lablib.course.resize.experiments": "add_to grow_by_copy grow_in_place",
    "lablib.course.resize.figures": "cost_of_growing growth steps",
    "lablib.course.resize.lesson": "dangling grow_in_use peak policy reserved",
    "lablib.course.stale.experiments": (
        "copy_clocks cost_of_waiting stale_by_spelling watch_arrival"
    ),
    "lablib.course.stale.figures": "apparent_speed arrival spellings waiting",
    "lablib.course.stale.lesson": "async_copy classic faster one_wait read_in_turn",
    "lablib.course.zero_copy.experiments": (
        "mapped_or_copied mapped_speed rereading small_read_back"
    ),
    "lablib.course.zero_copy.figures": "caches mapped_or_copied read_back",
    "lablib.course.zero_copy.lesson": "passes take_turns traffic winner",
    "lablib.views.machine": "machine_check",
    "lablib.views.timeline": "timeline",
}
IN_ASSIGNMENTS = {
    "lablib.classroom.grading.release": "KeepStarters",
    "lablib.classroom.grading.records": "MarkAnswers",
    "lablib.classroom:Question": "judge_by",
}
IN_CONFIGURATION = {
    "lablib.classroom.saving": "_jupyter_server_extension_points",
    "lablib.classroom.course": "SHIPPED Course",
    "lablib.classroom.workspace": "lay_out",
    "lablib.cli.start": "LAB_SETTINGS WITHOUT_NBGRADER",
    "lablib.settings": "text",
}
IN_EXPERIMENTS = {
    "lablib.gpu": (
        "Buffer add_one buffer busy check clock copy device_array device_memory device_ms fill "
        "host_array is_done mapping_state progress read scratch_file scratch_folder status_name "
        "time_call time_limit transfer verify wait_for_gpu waits"
    ),
    "lablib.gpu.patterns": "pattern_file time_load",
    "lablib.gpu.growing": "ByCopy InPlace",
    "lablib.gpu.memory": "require_room",
    "lablib.gpu.timing": "gate",
    "lablib.loading.loader": "Loader",
    "lablib.loading.ring": "Reader",
    "lablib.errors": "LabError NotRecorded Unavailable",
}
NAMES = IN_THE_MANUAL | IN_NOTEBOOKS | IN_ASSIGNMENTS | IN_CONFIGURATION | IN_EXPERIMENTS

FLAGS = {
    "start": "--course --solutions --no-solutions --no-browser --no-server --port",
    "check": "--json --repeat",
    "colab": "--course --out --no-solutions",
    "doctor": "--course",
    "new": "--help",
    "record": "--course --missing --out --prune --lab",
    "handouts": "--course --paper --out",
    "slides": "--course --lab --out",
    "assign": "--course --lab --points",
    "grade": "--csv --unconfined",
    "bench": "--json",
    "verify": "--programs --seed",
}


def lacking(owner, names):
    return [name for name in names.split() if not hasattr(owner, name)]


@pytest.mark.parametrize("owner", NAMES)
def test_every_name_is_there(owner):
    if owner.startswith(("lablib.gpu", "lablib.loading")):
        pytest.importorskip("cupy")
    if owner.startswith("lablib.classroom.grading"):
        pytest.importorskip("nbgrader")
    assert lacking(pkgutil.resolve_name(owner), NAMES[owner]) == []


def test_reports_runs_and_results_have_their_attributes():
    @lablib.program
    def early_read(cuda):
        host = cuda.host_alloc(KiB)
        cuda.launch(writes=[host])
        cuda.host_read(host)

    report = lablib.check(early_read())
    (finding,) = report.findings
    assert lacking(report, "verdict findings advice hidden_waits hidden_wait_counts") == []
    assert lacking(finding, "lines elements fix") == []
    assert lacking(finding.fix, "text edits apply program") == []
    assert lacking(finding.fix.edits[0], "file first last lines") == []
    assert lacking(lablib.run(pipeline()), "trials wrong always_right live fault source") == []
    assert lacking(link_speed("upload"), "value source live crash") == []


@pytest.mark.parametrize("command", FLAGS)
def test_every_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    words = capsys.readouterr().out.replace(",", " ").split()
    assert [flag for flag in FLAGS[command].split() if flag not in words] == []


def test_refresh_runs_as_a_module():
    assert "usage:" in output_of(sys.executable, "-m", "lablib.classroom.refresh", "--help")


def test_an_experiment_still_takes_varies():
    def square(n):
        return n * n

    with_it, without = lablib.experiment(varies=["value"])(square), lablib.experiment(square)
    assert with_it.request(3).key == without.request(3).key
