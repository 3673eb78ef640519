import re

import pytest

import lablib
from lablib import MiB
from lablib.course.capstone import experiments as capstone
from lablib.course.clocks import experiments as clocks
from lablib.course.clocks.figures import bandwidth, link_limit, pinning
from lablib.course.files import experiments as files
from lablib.course.files.figures import ring_speed
from lablib.course.pageable.figures import search
from lablib.course.places import experiments as places
from lablib.course.places.figures import who_may_touch
from lablib.course.resize import experiments as resize
from lablib.course.resize.figures import cost_of_growing
from lablib.course.stale import experiments as stale
from lablib.course.stale import figures as show
from lablib.course.zero_copy import experiments as zero_copy
from lablib.course.zero_copy.figures import caches, mapped_or_copied
from lablib.errors import NotRecorded
from lablib.recordings.result import Result, Source
from lablib.views.style import LOOKS
from lablib.views.timeline import length, timeline
from tests import doubles


def test_each_kind_of_memory_differs_without_colour():
    assert len({look.hatch for look in LOOKS.values()}) == len(LOOKS)
    assert len({look.marker for look in LOOKS.values()}) == len(LOOKS)


def test_a_figure_names_its_source():
    result = stale.stale_by_spelling(MiB)
    figure, alt = show.spellings(result, MiB).drawing
    assert str(result.source) in alt
    assert str(result.source) in [text.get_text() for text in figure.texts]


def test_an_absent_result_draws_a_notice():
    picture = show.spellings(stale.stale_by_spelling(12345), 12345)
    assert "not recorded: needs a GPU" in picture.alt
    assert picture.png().startswith(b"\x89PNG")


def unrecorded_race():
    @lablib.program
    def mine(cuda):
        data = cuda.host_alloc(123)
        cuda.launch(writes=[data])
        cuda.host_read(data)

    return lablib.run(mine())


def test_a_run_without_trials_is_drawn_from_the_checker_and_passes_no_assertion():
    run, recorded = unrecorded_race(), lablib.run(capstone.sound_pipeline())
    for picture in (run.picture, timeline(run, recorded)):
        assert "mine goes wrong: race. An order that CUDA allows, not a measurement" in picture.alt
        assert "There is no measured timeline" in picture.alt
        assert "recorded on" not in picture.alt
    assert recorded.always_right
    with pytest.raises(NotRecorded, match=r"no trials.*lablib\.check"):
        assert run.always_right
    recorded.wrong = 1
    assert not recorded.always_right


def test_a_run_that_shares_a_scale_lends_nothing_but_its_length():
    run, longer = lablib.run(capstone.sound_pipeline()), lablib.run(capstone.one_step_at_a_time())
    shared = timeline(run, [unrecorded_race(), longer])
    assert shared.alt == timeline(run).alt
    assert shared.drawing[0].axes[0].get_xlim()[1] > length(longer) > length(run)


def test_a_timeline_says_when_its_run_was_slow():
    run = lablib.run(capstone.sound_pipeline())
    run.total_ms = [length(run) / 1.02]
    assert "slow" not in timeline(run).alt
    run.total_ms = [length(run) / 1.24]
    assert "This run was slow" in timeline(run).alt


ABSENT = Result("edited", Source())


def like(result, value):
    return Result(result.name, result.source, value)


def test_an_added_size_blanks_only_its_own_picture():
    steps = ["touch", "register", "host_alloc", "pageable_upload", "pinned_upload"]
    cost = like(clocks.link_speed("upload"), {"size": MiB} | {f"{s}_ms": [1.0] for s in steps})
    costs = {MiB: cost, 3 * MiB: ABSENT}
    assert pinning(costs, MiB).alt == pinning({MiB: cost}, MiB).alt
    assert "not recorded" in pinning(costs, 3 * MiB).alt


@pytest.mark.parametrize(
    ("draw", "missing"),
    [
        (
            lambda: bandwidth(
                {"pageable": ABSENT, "pinned": clocks.copy_times("pinned", "upload")}, "upload"
            ),
            "pageable",
        ),
        (
            lambda: who_may_touch(
                {
                    "CPU": {"pinned": ABSENT},
                    "kernel": {"pinned": places.touch("kernel", "pinned")},
                }
            ),
            "CPU, pinned",
        ),
        (lambda: cost_of_growing([ABSENT, resize.add_to(16 * MiB)]), "result 1 of 2"),
        (lambda: ring_speed(files.ring_speed(MiB), ABSENT), "edited"),
    ],
)
def test_a_figure_of_several_results_draws_those_that_exist(draw, missing):
    figure, alt = draw().drawing
    assert figure.axes
    assert f"Not recorded, so not drawn: {missing}. [recorded on" in alt


def test_the_cache_figure_leaves_out_a_size_that_is_mostly_launch():
    times = zero_copy.rereading()
    ways = {"one_pass_ms": 1, "one_launch_ms": 1, "eight_launches_ms": 8, "without_L1_ms": 8}
    rows = [
        {"size": n * MiB} | {way: [0.01 + 0.02 * n * passes] for way, passes in ways.items()}
        for n in (1, 16, 64)
    ]
    alt = caches(like(times, rows)).alt
    assert "at 16 MiB, 64 MiB:" in alt
    assert "Left out: 1 MiB," in alt


def test_two_strides_are_compared_in_one_picture():
    sparse, dense = (zero_copy.mapped_or_copied(128 * MiB, stride) for stride in (128, 16))
    figure, alt = mapped_or_copied(sparse, dense).drawing
    assert re.search(r"reads 16 MiB in .* stride 16 it reads 128 MiB in", alt)
    assert len(figure.axes[0].lines) == 3


@pytest.mark.parametrize(
    ("waited", "threshold", "words"), [(True, 4096, "at every size"), (False, None, "never waited")]
)
def test_the_search_is_titled_truly_where_it_finds_no_step(waited, threshold, words):
    tried = [{"size": size, "waited": waited} for size in (4096, 64 * MiB)]
    found = like(clocks.link_speed("upload"), {"threshold_size": threshold, "tried": tried})
    assert words in search(found).alt


def test_the_wrong_result_for_a_figure_is_explained():
    with pytest.raises(lablib.LabError, match="cannot draw this"):
        show.arrival(clocks.link_speed("upload")).png()


@pytest.mark.parametrize(
    ("pcie", "limit"), [([5, 16], 63.0), ([3, 8], 7.9), (None, None), ([9, 1], None)]
)
def test_the_link_limit_follows_the_specification(pcie, limit):
    found = link_limit(doubles.machine().model_copy(update={"pcie": pcie}))
    assert (found and round(found, 1)) == limit
