"""A finding's example: the wrong value that a GPU reads, and never one that is made up."""

import json
import re
import textwrap
from pathlib import Path

import pytest

import lablib
from lablib import MiB
from lablib.classroom import TracedExercise, sample
from streamsan.play.data import game_data
from streamsan.trace.run import trace_script
from tests.play.board import Board

SCRIPTS = sorted(Path(__file__).with_name("values").glob("*.py"))
HEAD = "import os\nimport cupy as cp\nimport cupyx\nimport numpy as np\n"
EARLY_READ = """
host = cupyx.empty_pinned(8, "f")
host[:] = 7
x.get(out=host, blocking=False)
seen = host.sum()
"""


@pytest.fixture
def checked(tmp_path):
    def check(*parts):
        path = tmp_path / "script.py"
        path.write_text(HEAD + "\n".join(map(textwrap.dedent, parts)))
        return lablib.check(trace_script(path, []).program)

    return check


def numbers(report):
    example = report.findings[0].example
    return example.expected, example.got


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
@pytest.mark.sweep(every=5)
def test_the_example_is_the_wrong_value_that_the_gpu_printed(script):
    if "torch" in script.name:
        pytest.importorskip("torch")
    meant, got = re.match(
        r'"""An H200 prints: meant (\S+), got ([^"]+)', script.read_text()
    ).groups()
    report = lablib.check(trace_script(script, []).program)
    example = report.findings[0].example
    assert (example.expected[0], example.got[0]) == (float(meant), float(got))
    data = game_data(report.game)
    assert Board(data).play(data["losingOrder"]).win.startswith("Wrong value: ")


def test_the_report_and_the_json_give_the_example(checked):
    report = checked('x = cp.full(8, 3, "f")', EARLY_READ)
    sentence = (
        "Could read [7. 7. 7. ...] where program order gives [3. 3. 3. ...], in host on line 10."
    )
    assert f"Example: {sentence}" in " ".join(repr(report).split())
    (finding,) = json.loads(json.dumps(report.as_data()))["findings"]
    assert finding["example"] == {"text": sentence, "expected": [3, 3, 3], "got": [7, 7, 7]}


def test_only_elements_that_differ_are_shown(checked):
    report = checked('x = cp.full(8, 7, "f"); x[5] = 1', EARLY_READ)
    assert numbers(report) == ([1], [7])
    assert "in host[5] on" in report.findings[0].example.text


def test_a_race_between_equal_values_cannot_be_won(checked):
    report = checked('x = cp.full(8, 7, "f")', EARLY_READ)
    assert (report.verdict, numbers(report)) == ("race", (None, None))
    assert Board(game_data(report.game)).fewest_moves_to_win() is None


@pytest.mark.parametrize(
    "making",
    [
        'x = cp.empty(8, "f") + 1',
        'x = cp.asarray(np.empty(8, "f")) + 1',
        'x = cp.empty(8, "f"); x[::2] = 1',
        'x = cp.ones(8, "f"); put((1,), (8,), (x,))',
        'y = cp.ones(8, "f"); put((1,), (8,), (y,)); x = cp.full(8, float(y[0]), "f")',
        'x = cp.full(8, np.nan, "f")',
    ],
)
def test_no_value_is_made_up(checked, making):
    kernel = """put = cp.RawKernel('extern "C" __global__ void put(float* x) {}', "put")"""
    report = checked(kernel, making, EARLY_READ)
    assert report.findings[0].example.expected is None
    assert "program order gives the data of line 10" in report.findings[0].example.text


def test_new_memory_has_no_value(checked):
    report = checked("host = cp.ones(8).get(blocking=False)\nhost.sum()")
    assert numbers(report) == ([1, 1, 1], None)


def test_a_script_with_effects_is_not_run_again(checked, tmp_path):
    log = tmp_path / "runs.txt"
    report = checked(
        f"with open({str(log)!r}, 'a') as f: f.write('x')\nx = cp.ones(8, 'f')", EARLY_READ
    )
    assert "Could read the data of line 9 where" in repr(report)
    assert (numbers(report), log.read_text()) == ((None, None), "x")


def test_a_slow_script_is_not_run_again(checked, monkeypatch):
    monkeypatch.setattr("streamsan.trace.run.LONGEST_RUN_S", 0)
    assert numbers(checked("x = cp.ones(8, 'f')", EARLY_READ)) == (None, None)


def test_the_second_run_starts_from_the_environment_of_the_first(checked, monkeypatch):
    monkeypatch.setenv("VALUE", "3")
    making = 'x = cp.full(8, int(os.environ["VALUE"]), "f"); os.environ["VALUE"] = "4"'
    assert numbers(checked(making, EARLY_READ)) == ([3, 3, 3], [7, 7, 7])


def test_a_pools_block_is_seen_to_go_back_and_to_be_taken(checked):
    report = checked("""
        side, x = cp.cuda.Stream(non_blocking=True), cp.full(8, 3)
        cp.cuda.Device().synchronize()
        with side: total = x.sum()
        del x
        y = cp.full(8, 7)
    """)
    cells = game_data(report.game)["cells"]
    assert [text for text, _ in cells[0]["versions"]] == [
        "x",
        "x: dropped on line 9, and back in the pool",
        "y: made on line 10, in the block that x had",
    ]
    assert numbers(report) == ([3, 3, 3], [7, 7, 7])


def test_the_notation_names_the_writes_by_their_rounds():
    @lablib.program
    def refill(cuda):
        staging, data = cuda.host_alloc(MiB), cuda.malloc(MiB)
        for _ in range(2):
            cuda.host_write(staging)
            cuda.memcpy_async(data, staging)

    (finding,) = lablib.check(refill()).findings
    write = finding.lines[1]
    assert finding.example.text.startswith(
        f"Could read the data of line {write} (2nd time) "
        f"where program order gives the data of line {write}, "
    )


def test_a_failed_mark_shows_the_example_and_its_answer_can_be_played():
    def hasty(data):
        import cupy as cp
        import cupyx

        out = cupyx.zeros_pinned(data.shape, "f")
        (cp.asarray(data) * 2).get(out=out, blocking=False)
        return out

    exercise = TracedExercise("Double", lambda case: (sample(case, 8),), lambda data: 2 * data)
    assert "Example: Could read [0. 0. 0. ...] where" in exercise.judge(hasty).hint
    _, ending = exercise.play(hasty).report.game.losing_order
    assert "read [0. 0. 0. ...] from out" in ending
    with pytest.raises(lablib.LabError, match="Pass a plain function"):
        exercise.play(3)
