import textwrap
from pathlib import Path

from lablib.classroom import course
from lablib.classroom.handouts import code, prose
from lablib.classroom.handouts.card import WAITS, card
from lablib.classroom.handouts.folklore import FOLKLORE, claims_about
from lablib.classroom.handouts.notation import Notation
from streamsan.check.rules import Basis, HostWait, Rule

CELL = textwrap.dedent("""\
    @lablib.experiment(needs=["mapping"])
    def probe(size):
        import cupy as cp

        from lablib import gpu

        gpu.busy(1)  # a kernel

        return cp.zeros(size)


    result = probe(size=4)
    assert result.wrong == 0
    result
    lesson.first.reveal(result)
    lesson.second.reveal(probe(8))
    print(lesson.third.mark(
        probe
    ))
""")


def test_a_listing_drops_the_plumbing_and_keeps_the_line_numbers():
    assert code.listing(CELL) == [
        (2, "def probe(size):"),
        (7, "    gpu.busy(1)  # a kernel"),
        (8, ""),
        (9, "    return cp.zeros(size)"),
        (10, ""),
        (12, "result = probe(size=4)"),
        (16, "probe(8)"),
    ]


def test_a_definition_is_found_by_name():
    assert [line.number for line in code.definition(CELL, "probe")] == [2, 7, 8, 9]
    assert code.definition(CELL, "result") == [(12, "result = probe(size=4)")]
    assert code.definition(CELL, "absent") == []


def test_a_name_is_explained_once():
    notation, lines = Notation(), code.listing(CELL)
    assert prose.plain(notation.note(lines, False)).startswith("cp is CuPy. gpu.busy queues")
    assert notation.note(lines, False) == []


def test_the_ordering_calls_are_listed_under_the_first_program_to_repair():
    notation, lines = Notation(), code.listing("cuda.stream()")
    notes = [prose.plain(notation.note(lines, to_repair)) for to_repair in (False, True, True)]
    assert ["event_record" in note for note in notes] == [False, True, False]


def test_prose_keeps_styles_and_link_text():
    (block,) = prose.blocks("**a `b`**\n[c](d.html)")
    assert [(span["text"], span["styles"]) for span in block["spans"]] == [
        ("a ", ["strong"]),
        ("b", ["strong", "code"]),
        (" ", []),
        ("c", []),
    ]


def test_the_card_keeps_what_is_seen_apart_from_what_is_promised():
    data = card(
        [
            Rule("cudaNew, pinned", Basis.PROMISED, HostWait.NOTHING, "", "manual"),
            Rule("cudaNew, pinned", Basis.SEEN, HostWait.DEVICE, "", "bench"),
        ]
    )
    (row,) = data["others"]
    assert (row["promised"], row["seen"]) == (WAITS[HostWait.NOTHING], WAITS[HostWait.DEVICE])
    assert data["sources"] == {"promised": ["manual"], "seen": ["bench"]}


def test_every_kind_of_wait_has_its_own_words():
    assert len({WAITS[host_wait][1] for host_wait in HostWait}) == len(HostWait)


def test_folklore_points_at_labs_that_exist():
    assert claims_about(course.SHIPPED.labs()) == list(FOLKLORE)
    assert claims_about([course.Lab(Path("02_my_own.ipynb"))]) == []
