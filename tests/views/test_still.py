"""The still picture tells a finding's losing order, and its words fit where they are put."""

import runpy
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import lablib
from lablib.classroom.handouts.figures import PRINT
from lablib.views.order import order
from lablib.views.style import PAGE, Page

NAMES = {
    "short": "x",
    "long": "the_activations_of_the_second_layer_before_they_are_normalised",
    "wide": "WWW_MMM_" * 6,
}
UNPROMISED = "Our GPUs were not seen to do this."


def checked(function, *args):
    return lablib.check(lablib.program(function)(*args))


def relay(folder, lanes, name):
    """A fault whose losing order has moves in so many lanes, with `name` in all its names."""
    streams = [f"{name}{number}" for number in range(lanes - 1)]
    lines = [f"{name} = cuda.host_alloc(8)"]
    lines += [f"{stream} = cuda.stream()" for stream in streams]
    for stream in streams:
        lines.append(f"cuda.launch(writes=[{name}], stream={stream})")
        if stream != streams[-1]:
            lines.append(f"cuda.stream_synchronize({stream})")
    if not streams:
        lines.append(f"cuda.free_host({name})")
    lines.append(f"cuda.host_read({name})")
    (path := folder / "relay.py").write_text("\n    ".join([f"def {name}(cuda):", *lines]))
    return checked(runpy.run_path(str(path))[name])


def drawn(picture, page):
    token = PAGE.set(page)
    try:
        figure, _ = picture.draw()
    finally:
        PAGE.reset(token)
    FigureCanvasAgg(figure).draw()
    return figure


def is_inside(inner, outer):
    return outer.contains(*inner.p0) and outer.contains(*inner.p1)


def stale_read(cuda):
    data = cuda.host_alloc(8)
    cuda.launch(writes=[data])
    cuda.host_read(data)


@pytest.mark.sweep(every=5)
@pytest.mark.parametrize("page", [Page(), PRINT], ids=["notebook", "print"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lanes", range(1, 6))
def test_words_stay_in_their_boxes_on_the_page_and_clear_of_each_other(tmp_path, lanes, name, page):
    report = relay(tmp_path, lanes, NAMES[name])
    figure = drawn(order(report, note="There is no measured timeline. " * 6), page)
    (axes,) = figure.axes
    set_by_typst = ("title", "note") if page is PRINT else ()
    texts = [text for text in [*figure.texts, *axes.texts] if text.get_gid() not in set_by_typst]
    extents = {text: text.get_window_extent() for text in texts if text.get_text()}
    assert sum(text.get_gid() == "column" for text in extents) == lanes
    assert [text for text, extent in extents.items() if not is_inside(extent, figure.bbox)] == []
    assert [(a, b) for a, b in combinations(extents, 2) if extents[a].overlaps(extents[b])] == []
    assert len(axes.patches) == min(10, len(report.game.story[0])) + (lanes > 1)
    for box in (patch.get_window_extent() for patch in axes.patches):
        (label,) = [extent for extent in extents.values() if extent.overlaps(box)]
        assert is_inside(label, box)


def test_the_alt_text_tells_each_move_with_its_lane_and_what_goes_wrong():
    launch, read = (stale_read.__code__.co_firstlineno + offset for offset in (2, 3))
    assert checked(stale_read).picture.alt == (
        "How stale_read goes wrong: race. An order that CUDA allows, not a measurement. "
        f"1. CPU, line {launch}: queues the kernel in the default stream. "
        f"2. CPU, line {read}: reads data. "
        f"Not run yet: default stream, line {launch}: kernel writes data. "
        f"Wrong value: the CPU on line {read} read the initial contents from data. "
        f"It should read the data of line {launch}."
    )


def test_the_alt_text_has_the_names_that_the_picture_cuts_short(tmp_path):
    name = NAMES["wide"]
    picture = relay(tmp_path, 5, name).picture
    assert picture.alt.startswith(f"How {name} goes wrong: race.")
    assert all(f"{name}{number}, line" in picture.alt for number in range(4))
    (title,) = [text for text in picture.drawing[0].findobj(Text) if text.get_gid() == "title"]
    assert title.get_text().endswith("…: race")


def test_the_last_move_and_the_work_that_it_overtakes_stand_out_without_colour():
    first, last, overtaken = checked(stale_read).picture.drawing[0].axes[0].patches
    assert first.get_linewidth() < last.get_linewidth()
    assert first.get_linestyle() == last.get_linestyle() != overtaken.get_linestyle()
    assert overtaken.get_y() == last.get_y() and overtaken.get_x() > last.get_x()


@pytest.mark.parametrize(
    ("allocate", "verdict"), [("pageable", "unpromised"), ("host_alloc", "race")]
)
def test_only_an_unpromised_order_is_said_not_to_have_been_seen(allocate, verdict):
    def download(cuda):
        host, device = getattr(cuda, allocate)(8), cuda.malloc(8)
        cuda.memcpy_async(host, device)
        cuda.host_read(host)

    figure, alt = checked(download).picture.drawing
    (note,) = [text.get_text() for text in figure.findobj(Text) if text.get_gid() == "note"]
    assert f"goes wrong: {verdict}." in alt
    assert (UNPROMISED in note) == (UNPROMISED in alt) == (verdict == "unpromised")


def test_a_finding_that_changes_no_value_shows_the_overtaking_and_claims_no_wrong_value():
    def overwritten(cuda):
        one, other, data = cuda.stream(), cuda.stream(), cuda.malloc(8)
        cuda.launch(writes=[data], stream=one)
        cuda.launch(writes=[data], stream=other)
        cuda.device_synchronize()
        cuda.memset(data)

    report = checked(overwritten)
    alt, first = report.picture.alt, overwritten.__code__.co_firstlineno
    assert report.verdict == "race" and report.game.losing_order is None
    assert 0 < alt.index(f"other, line {first + 3}") < alt.index(f"one, line {first + 2}")
    assert alt.endswith("No read sees the wrong order here, unless it catches a step half done.")
    assert "Wrong value" not in alt and "Not run yet" not in alt


@pytest.mark.parametrize(
    ("lanes", "words"),
    [
        (4, "not a measurement. 1. CPU"),
        (5, "The first step is left out. 2. "),
        (6, "The first 4 steps are left out. 5. "),
    ],
)
def test_a_long_order_keeps_its_last_moves_and_their_numbers(tmp_path, lanes, words):
    report = relay(tmp_path, lanes, "x")
    assert words in report.picture.alt
    assert f" {len(report.game.story[0])}. CPU, line" in report.picture.alt
