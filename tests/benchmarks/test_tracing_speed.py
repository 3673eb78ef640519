import lablib
from streamsan.program.calls import Action
from tools.bench import tracing_speed as benchmark


def test_every_program_is_safe_so_that_all_of_it_is_checked():
    rows = benchmark.tracing_speed(sizes=(80, 160), width=16, repeats=2)
    assert [(row["program"], row["operations"], row["verdict"]) for row in rows] == [
        ("arithmetic", 80, "safe"),
        ("arithmetic", 160, "safe"),
        ("pipeline", 80, "safe"),
        ("pipeline", 160, "safe"),
        ("columns", 16, "safe"),
    ]


def test_a_program_makes_as_many_operations_as_its_row_says():
    for function in (benchmark.arithmetic, benchmark.pipeline, benchmark.columns):
        short, long = (lablib.trace(function, count).calls for count in (160, 320))
        made = [sum(call.row.action is not Action.ALLOCATE for call in c) for c in (short, long)]
        assert made[1] - made[0] == 160
