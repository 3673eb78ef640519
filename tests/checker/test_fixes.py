"""Fixes, tested as a learner uses them: by pasting the printed text into the source."""

import io
import linecache
import pickle
import random
import re
from collections import Counter
from dataclasses import replace
from textwrap import dedent, indent

import pytest

import lablib
from lablib import LabError
from streamsan.check.fixes import conflict_changes, traced_fixer
from streamsan.check.fixes.pair import Pair
from tests.checker.learner import check, follow, paste, random_source, run_cell

OPENING = """\
def main(cuda):
    d, h, p = cuda.malloc(64), cuda.host_alloc(64), cuda.pageable(64)
    qs = [cuda.stream(), cuda.stream()]
"""


def source(body):
    return OPENING + indent(dedent(body).strip("\n"), "    ") + "\n"


# Each is a program's body, and then the same after its one fix.
REPAIRS = {
    "streams that alternate on one line": """
        for i in range(4): cuda.launch(reads=[d], writes=[d], stream=qs[i % 2])
        ->
        done = cuda.event()
        for i in range(4):
            cuda.stream_wait_event(qs[i % 2], done)
            cuda.launch(reads=[d], writes=[d], stream=qs[i % 2])
            cuda.event_record(done, stream=qs[i % 2])
    """,
    "a new stream in every round": """
        for _ in range(3):
            cuda.memset_async(d, cuda.stream())
        ->
        for _ in range(3):
            cuda.device_synchronize()
            cuda.memset_async(d, cuda.stream())
    """,
    "a comprehension": """
        [cuda.launch(writes=[d], stream=q) for q in qs]
        ->
        [cuda.launch(writes=[d], stream=qs[0]) for q in qs]
    """,
    "an event between two streams": """
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.launch([d], [d], qs[1])
        cuda.stream_synchronize(qs[1])
        cuda.free(d)
        ->
        done = cuda.event()
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.event_record(done, stream=qs[0])
        cuda.stream_wait_event(qs[1], done)
        cuda.launch([d], [d], qs[1])
        cuda.stream_synchronize(qs[1])
        cuda.free(d)
    """,
    "an event in a loop, with a name that is free": """
        ds = [cuda.malloc(64) for _ in range(3)]
        for done in ds:
            cuda.memcpy_async(
                done, h, stream=qs[0]
            )  # the upload
            cuda.launch(reads=[done], stream=qs[1])
        ->
        ds = [cuda.malloc(64) for _ in range(3)]
        done2 = cuda.event()
        for done in ds:
            cuda.memcpy_async(
                done, h, stream=qs[0]
            )  # the upload
            cuda.event_record(done2, stream=qs[0])
            cuda.stream_wait_event(qs[1], done2)
            cuda.launch(reads=[done], stream=qs[1])
    """,
    "two statements on the first line": """
        cuda.launch(writes=[h]); cuda.busy(50)
        cuda.host_read(h)
        ->
        cuda.launch(writes=[h]); cuda.busy(50)
        cuda.stream_synchronize(None)
        cuda.host_read(h)
    """,
    "an event that is already in place": """
        ready = cuda.event()
        cuda.launch(writes=[h])
        cuda.event_record(ready)
        if h: cuda.host_read(h)  # too soon
        ->
        ready = cuda.event()
        cuda.launch(writes=[h])
        cuda.event_record(ready)
        if h:
            cuda.event_synchronize(ready)
            cuda.host_read(h)  # too soon
    """,
    "two buffers that the user alternates": """
        hs = [h, cuda.host_alloc(64)]
        for i in range(6):
            cuda.host_write(hs[i % 2])
            cuda.memcpy_async(d, hs[i % 2], stream=qs[0])
        ->
        hs = [h, cuda.host_alloc(64)]
        done = cuda.event()
        for i in range(6):
            cuda.host_write(hs[i % 2])
            cuda.event_synchronize(done)
            cuda.memcpy_async(d, hs[i % 2], stream=qs[0])
            cuda.event_record(done, stream=qs[0])
    """,
    "a stream with no name": """
        cuda.launch(writes=[h], stream=cuda.stream())
        for _ in range(20):
            cuda.host_read(h)
        ->
        cuda.launch(writes=[h], stream=cuda.stream())
        for _ in range(20):
            cuda.device_synchronize()
            cuda.host_read(h)
    """,
    "every stream of a list": """
        for i, q in enumerate(qs):
            cuda.launch(writes=[h[32 * i : 32 * i + 32]], stream=q)
        cuda.host_read(h)
        ->
        for i, q in enumerate(qs):
            cuda.launch(writes=[h[32 * i : 32 * i + 32]], stream=q)
        for each in qs:
            cuda.stream_synchronize(each)
        cuda.host_read(h)
    """,
    "a buffer that is refilled once": """
        cuda.memcpy_async(d[:32], h[:32], stream=qs[0])
        cuda.host_write(h)
        cuda.memcpy_async(d[32:], h[:32], stream=qs[0])
        ->
        cuda.memcpy_async(d[:32], h[:32], stream=qs[0])
        cuda.stream_synchronize(qs[0])
        cuda.host_write(h)
        cuda.memcpy_async(d[32:], h[:32], stream=qs[0])
    """,
    "no second buffer, where a read needs the old bytes": """
        cuda.host_write(h)
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.host_write(h[:32])
        cuda.host_read(h)
        ->
        cuda.host_write(h)
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.stream_synchronize(qs[0])
        cuda.host_write(h[:32])
        cuda.host_read(h)
    """,
    "two buffers that take turns": """
        for _ in range(4):
            cuda.host_write(h)
            cuda.memcpy_async(d, h, stream=qs[0])
        ->
        h2 = cuda.host_alloc(64)
        done, done2 = cuda.event(), cuda.event()
        for _ in range(4):
            h, h2 = h2, h
            done, done2 = done2, done
            cuda.event_synchronize(done)
            cuda.host_write(h)
            cuda.memcpy_async(d, h, stream=qs[0])
            cuda.event_record(done, stream=qs[0])
    """,
    "register, release, launch, unregister": """
        cuda.host_register(p)
        cuda.release(p)
        cuda.launch(reads=[p], stream=qs[1])
        cuda.host_unregister(p)
        ->
        cuda.host_register(p)
        cuda.launch(reads=[p], stream=qs[1])
        cuda.stream_synchronize(qs[1])
        cuda.host_unregister(p)
        cuda.release(p)
    """,
    "a free that is too early in each round": """
        for _ in range(3):
            new = cuda.malloc(64)
            cuda.free(d)
            cuda.memcpy_async(new, d)
            d = new
        ->
        for _ in range(3):
            new = cuda.malloc(64)
            cuda.memcpy_async(new, d)
            cuda.stream_synchronize(None)
            cuda.free(d)
            d = new
    """,
    "a second registration": """
        cuda.host_register(p)
        cuda.host_register(p)
        cuda.memcpy_async(d, p, stream=qs[0])
        cuda.stream_synchronize(qs[0])
        cuda.host_unregister(p)
        ->
        cuda.host_register(p)
        cuda.memcpy_async(d, p, stream=qs[0])
        cuda.stream_synchronize(qs[0])
        cuda.host_unregister(p)
    """,
    "a long kernel in each stream": """
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.busy(9, stream=qs[0])
        cuda.busy(1, stream=qs[1])
        cuda.launch(reads=[d], stream=qs[1])
        ->
        done = cuda.event()
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.event_record(done, stream=qs[0])
        cuda.busy(9, stream=qs[0])
        cuda.busy(1, stream=qs[1])
        cuda.stream_wait_event(qs[1], done)
        cuda.launch(reads=[d], stream=qs[1])
    """,
    "a loop over streams": """
        for q in qs:
            cuda.busy(1, stream=q)
            cuda.launch(reads=[d], writes=[d], stream=q)
        ->
        done = cuda.event()
        for q in qs:
            cuda.busy(1, stream=q)
            cuda.stream_wait_event(q, done)
            cuda.launch(reads=[d], writes=[d], stream=q)
            cuda.event_record(done, stream=q)
    """,
    "a wait before its record": """
        e = cuda.event()
        cuda.launch(writes=[d], stream=qs[0])
        cuda.stream_wait_event(qs[1], e)
        cuda.event_record(e, qs[0])
        cuda.launch(reads=[d], stream=qs[1])
        ->
        e = cuda.event()
        cuda.launch(writes=[d], stream=qs[0])
        cuda.stream_wait_event(qs[1], e)
        cuda.event_record(e, qs[0])
        cuda.stream_wait_event(qs[1], e)
        cuda.launch(reads=[d], stream=qs[1])
    """,
    "a wait before its record, in a stream between the two": """
        e = cuda.event()
        cuda.launch(writes=[h])
        cuda.event_synchronize(e)
        cuda.event_record(e, qs[0])
        cuda.host_read(h)
        ->
        e = cuda.event()
        cuda.launch(writes=[h])
        cuda.event_synchronize(e)
        cuda.event_record(e, qs[0])
        cuda.stream_synchronize(None)
        cuda.host_read(h)
    """,
    "a record before its work": """
        e = cuda.event()
        cuda.event_record(e, qs[0])
        cuda.launch(writes=[h], stream=qs[0])
        cuda.event_synchronize(e)
        cuda.host_read(h)
        ->
        e = cuda.event()
        cuda.launch(writes=[h], stream=qs[0])
        cuda.event_record(e, qs[0])
        cuda.event_synchronize(e)
        cuda.host_read(h)
    """,
    "a wait for the wrong stream": """
        cuda.memcpy_async(h, d, stream=qs[0])
        cuda.stream_synchronize(qs[1])
        cuda.host_read(h)
        ->
        cuda.memcpy_async(h, d, stream=qs[0])
        cuda.stream_synchronize(qs[1])
        cuda.stream_synchronize(qs[0])
        cuda.host_read(h)
    """,
    "a wait for another stream that is needed too": """
        cuda.launch(writes=[h[:32]], stream=qs[0])
        cuda.launch(writes=[h[32:]], stream=qs[1])
        cuda.stream_synchronize(qs[1])
        cuda.host_read(h)
        ->
        cuda.launch(writes=[h[:32]], stream=qs[0])
        cuda.launch(writes=[h[32:]], stream=qs[1])
        cuda.stream_synchronize(qs[1])
        cuda.stream_synchronize(qs[0])
        cuda.host_read(h)
    """,
    "a queued free": """
        cuda.free_async(d, qs[0])
        cuda.launch([d], stream=qs[1])
        ->
        cuda.launch([d], stream=qs[1])
        cuda.stream_synchronize(qs[1])
        cuda.free_async(d, qs[0])
    """,
    "a free that belongs after its loop": """
        for _ in range(3):
            cuda.launch(writes=[d])
            cuda.free(d)
        ->
        for _ in range(3):
            cuda.launch(writes=[d])
        cuda.device_synchronize()
        cuda.free(d)
    """,
    "a second free": """
        cuda.free(d)
        cuda.free(d)
        ->
        cuda.free(d)
    """,
    "an unregistration of what is not registered": """
        cuda.host_write(p)
        cuda.host_unregister(p)
        ->
        cuda.host_write(p)
    """,
    "a missing unregistration": """
        cuda.host_register(p)
        cuda.launch(reads=[p], stream=qs[0])
        cuda.host_work(1)
        cuda.release(p)
        ->
        cuda.host_register(p)
        cuda.launch(reads=[p], stream=qs[0])
        cuda.host_work(1)
        cuda.stream_synchronize(qs[0])
        cuda.host_unregister(p)
        cuda.release(p)
    """,
    "pageable memory in a kernel": """
        a, b = cuda.pageable(8), cuda.pageable(8)
        cuda.launch(reads=[b])
        cuda.device_synchronize()
        cuda.release(b)
        ->
        a, b = cuda.pageable(8), cuda.host_alloc(8)
        cuda.launch(reads=[b])
        cuda.device_synchronize()
        cuda.free_host(b)
    """,
    "no second buffer, where it would never be freed": """
        for _ in range(4):
            cuda.host_write(h)
            cuda.memcpy_async(d, h, stream=qs[0])
        cuda.device_synchronize()
        cuda.free_host(h)
        ->
        for _ in range(4):
            cuda.stream_synchronize(qs[0])
            cuda.host_write(h)
            cuda.memcpy_async(d, h, stream=qs[0])
        cuda.device_synchronize()
        cuda.free_host(h)
    """,
    "no second buffer, where another name keeps the first": """
        first = h
        for _ in range(4):
            cuda.host_write(h)
            cuda.memcpy_async(d, first, stream=qs[0])
        ->
        first = h
        for _ in range(4):
            cuda.stream_synchronize(qs[0])
            cuda.host_write(h)
            cuda.memcpy_async(d, first, stream=qs[0])
    """,
    "a kind that runs the other way": """
        cuda.memcpy_async(d, h, kind="device_to_host")
        ->
        cuda.memcpy_async(d, h, kind="default")
    """,
}


@pytest.mark.parametrize("name", REPAIRS)
def test_the_printed_fix_gives_the_expected_source(name):
    before, after = map(source, REPAIRS[name].rstrip().split("        ->\n"))
    finding = check(before).findings[0]
    assert paste(before, str(finding)) == finding.fix.apply(before) == after
    assert check(after).verdict == "safe"
    assert finding.fix.program.shape() == check(after).program.shape()


# Each is a program's body, and then the advice that it gets in place of an edit.
ADVICE = {
    "an access in the other's argument": """
        def filled(buffer):
            cuda.launch(writes=[buffer], stream=cuda.stream())
            return buffer
        cuda.host_read(filled(h))
        ->
        Make the CPU read on line 7 wait for the kernel on line 5.
    """,
    "every range from a loop": """
        for lo in (0, 32):
            cuda.host_register(p[lo : lo + 32])
        cuda.release(p)
        ->
        Unregister it first.
    """,
    "a device pointer from an earlier registration": """
        cuda.host_register(p)
        mapped = cuda.device_pointer(p)
        cuda.host_unregister(p)
        cuda.host_register(p)
        cuda.launch(reads=[mapped])
        ->
        Call cuda.device_pointer again after the new registration.
    """,
    "a registration in every round": """
        for _ in range(2):
            cuda.host_register(p)
            cuda.memcpy(d, p)
        cuda.host_unregister(p)
        ->
        Register the whole range once, or parts that do not overlap.
    """,
    "the wrong free, of memory in use": """
        cuda.memcpy_async(d, h, stream=qs[0])
        cuda.release(h)
        ->
        Use cuda.free_host.
    """,
    "a device pointer for device memory": """
        cuda.launch(writes=[cuda.device_pointer(d)])
        ->
        Ask only for memory from cuda.host_alloc, or memory that is registered.
    """,
    "a device pointer for freed device memory": """
        cuda.free(d)
        cuda.device_pointer(d)
        ->
        Remove the call: device memory has no mapping to look up.
    """,
    "a line that frees two buffers twice": """
        for _ in range(2): cuda.free(d); cuda.release(p)
        ->
        Remove one of the two calls.
    """,
    "the wrong free": """
        cuda.free(h)
        ->
        Use cuda.free_host.
    """,
}


@pytest.mark.parametrize("name", ADVICE)
def test_a_finding_that_no_edit_removes_gets_advice(name):
    body, advice = ADVICE[name].split("        ->\n")
    finding = check(source(body)).findings[0]
    assert str(finding).endswith(f"  Fix: {advice.strip()}")
    assert (finding.fix.edits, finding.fix.checked) == ((), False)


@pytest.mark.slow
def test_pasting_one_fix_after_another_ends_at_safe_or_at_advice_on_a_buffers_life():
    started, ended = Counter(), Counter()
    for seed in range(250):
        rng = random.Random(seed)
        steps = follow(random_source(rng), rng.choice if seed % 2 else lambda found: found[0])
        verdicts = [verdict for _, verdict in steps]
        started[verdicts[0]] += 1
        ended[verdicts[-1]] += 1
        assert verdicts[0] == "error" or "error" not in verdicts, steps[0][0]
        if verdicts[0] not in ("error", "lifetime"):
            assert verdicts[-1] == "safe", steps[0][0]
        assert not re.search(r"#\d|buffer\d", steps[-1][0])
    assert min(started[verdict] for verdict in ("error", "lifetime", "race")) >= 15
    assert set(ended) <= {"safe", "error", "lifetime"}
    assert ended["safe"] >= 210


def test_a_device_pointer_is_suggested_only_where_it_makes_the_kind_right():
    def fix(kind):
        return check(source(f"cuda.memcpy_async(d, h, kind={kind!r})")).findings[0].fix.text

    assert "pass cuda.device_pointer(h)" in fix("device_to_device")
    assert "device_pointer" not in fix("device_to_host")
    assert "runs the other way" in fix("device_to_host")


def test_pageable_buffers_are_not_told_to_take_turns_since_their_copies_cannot_overlap():
    text = source("for _ in range(4): cuda.host_write(p); cuda.memcpy_async(d, p, stream=qs[0])")
    assert "p2" not in follow(text)[-1][0]


def test_one_fix_orders_a_loop_that_races_both_ways():
    body = """
        e = cuda.event()
        for _ in range(3):
            cuda.launch(writes=[d], stream=qs[0])
            cuda.stream_wait_event(qs[1], e)
            cuda.event_record(e, qs[0])
            cuda.launch(reads=[d], stream=qs[1])
    """
    assert [verdict for _, verdict in follow(source(body))] == ["race", "safe"]


def test_a_fixed_program_has_checked_fixes_of_its_own():
    text = source("cuda.launch(writes=[h])\ncuda.host_read(h)\ncuda.free(d)\ncuda.memset(d)")
    report = check(text)
    for _ in range(2):
        fix = report.findings[0].fix
        text, report = fix.apply(text), lablib.check(fix.program)
    assert (report.verdict, check(text).verdict) == ("safe", "safe")


def test_an_edit_in_another_cell_names_that_cell():
    helper = "def both(gpu, x):\n\tgpu.launch(writes=[x])\n\tgpu.host_read(x)\n"
    namespace = run_cell(source("both(cuda, h)"), run_cell(helper))
    finding = lablib.check(lablib.program(namespace["main"])()).findings[0]
    where = "Before line 3 of the cell that begins `def both(gpu, x):`"
    assert f"{where}, add:\n\tgpu.stream_synchronize(None)" in finding.fix.text
    run_cell(paste(helper, str(finding)), namespace)
    assert lablib.check(lablib.program(namespace["main"])()).verdict == "safe"


def test_a_fix_for_two_files_is_applied_to_one_at_a_time():
    helper = "def fill(cuda, x):\n    cuda.launch(writes=[x])\n"
    fix = check(source("cuda.launch(writes=[h])\ncuda.host_read(h)")).findings[0].fix
    fix = fix._replace(edits=(*fix.edits, fix.edits[0]._replace(file="other", first=1, last=0)))
    with pytest.raises(LabError, match="file="):
        fix.apply(helper)
    assert fix.apply(helper, "other") == "    cuda.stream_synchronize(None)\n" + helper


def test_a_method_is_edited_with_its_own_names():
    text = dedent("""\
        class Reader:
            def __init__(self, cuda):
                self.gpu, self.queue = cuda, cuda.stream()

            def read(self, größe):
                größe = self.gpu.host_alloc(größe); self.gpu.memset_async(größe, self.queue)
                self.gpu.host_read(größe)

        def main(cuda):
            Reader(cuda).read(64)
    """)
    assert "        self.gpu.stream_synchronize(self.queue)\n" in follow(text)[-1][0]


def test_checking_a_fix_leaves_no_trace(capsys):
    log, rng, rounds = [], random.Random(1), 0

    @lablib.program
    def noisy(cuda, sizes, rng):
        nonlocal rounds
        rounds += 1
        print("building")
        log.append(len(log))
        data = cuda.host_alloc(sizes.pop() + rng.randrange(99) + random.randrange(99) + rounds)
        cuda.launch(writes=[data])
        cuda.host_read(data)

    sizes = [64, 128]
    program = noisy(sizes, rng)
    states = rng.getstate(), random.getstate()
    fix = lablib.check(program).findings[0].fix
    assert fix.edits
    assert fix.program.allocations == program.allocations
    assert (log, sizes, rounds, capsys.readouterr().out) == ([0], [64], 1, "building\n")
    assert (rng.getstate(), random.getstate()) == states
    assert lablib.check(noisy(sizes, rng)).verdict == "race"


def test_a_variable_that_changed_after_the_build_does_not_change_the_fix():
    namespace = run_cell("N = 8\n" + source("cuda.launch(writes=[h[:N]])\ncuda.host_read(h)"))
    program = lablib.program(namespace["main"])()
    namespace["N"] = "changed"
    assert lablib.check(program).findings[0].fix.edits
    assert namespace["N"] == "changed"


def without_source(program):
    del linecache.cache[program.calls[0].site.file]
    return program


def with_other_source(program):
    file = program.calls[0].site.file
    linecache.cache[file] = (0, None, ["\n", *linecache.getlines(file)], file)
    return program


@pytest.mark.parametrize(
    "spoil",
    [
        without_source,
        with_other_source,
        lambda program: pickle.loads(pickle.dumps(program)),
        lambda program: replace(program, calls=program.calls[:-1]),
    ],
)
@pytest.mark.parametrize("mistake", ["cuda.host_read(h)", "cuda.release(p); cuda.host_read(p)"])
def test_where_no_edit_can_be_checked_there_is_only_advice(spoil, mistake):
    text = source(f"cuda.launch(writes=[h])\n{mistake}\ncuda.busy(1)")
    finding = lablib.check(spoil(check(text).program)).findings[0]
    assert (finding.fix.edits, "Checked" in str(finding)) == ((), False)
    assert lablib.check(finding.fix.program).verdict == "safe"


def test_a_function_that_writes_to_a_file_is_not_run_again(tmp_path):
    @lablib.program
    def logged(cuda, file):
        file.write("built")
        data = cuda.host_alloc(64)
        cuda.launch(writes=[data])
        cuda.host_read(data)

    with (tmp_path / "log").open("w") as file:
        assert "Checked" not in str(lablib.check(logged(file)))
    assert (tmp_path / "log").read_text() == "built"
    text = io.StringIO()  # A repeat gets a copy of this.
    assert "Checked" in str(lablib.check(logged(text)))
    assert text.getvalue() == "built"


TRACED_REPAIRS = {
    "CuPy, a second buffer": (
        "Use a second buffer",
        """
        import cupy as cp, cupyx
        staging, stream = cupyx.empty_pinned(8), cp.cuda.Stream()
        rows = cp.empty((4, 8))
        for i in range(4):
            staging[:] = i
            rows[i].set(staging, stream=stream)
        stream.synchronize()
        return rows[:, 0].get().tolist()
        """,
    ),
    "CuPy, a record before its work": (
        "Record the event after the download",
        """
        import cupy as cp, cupyx
        out, stream, x = cupyx.empty_pinned(4), cp.cuda.Stream(), cp.arange(4.0)
        done = stream.record()
        x.get(stream=stream, out=out, blocking=False)
        done.synchronize()
        return out.tolist()
        """,
    ),
    "PyTorch, a record before its work": (
        "Record the event after the download",
        """
        import torch
        x, done = torch.arange(4.0, device="cuda"), torch.cuda.Event()
        done.record()
        out = x.to("cpu", non_blocking=True)
        done.synchronize()
        return out.tolist()
        """,
    ),
}


@pytest.mark.parametrize("name", TRACED_REPAIRS)
def test_traced_code_gets_the_same_fixes_and_keeps_its_result(name, monkeypatch):
    if name.startswith("PyTorch"):
        pytest.importorskip("torch")
    monkeypatch.setattr(traced_fixer, "SECONDS", 300)
    words, body = TRACED_REPAIRS[name]
    text = "def main():" + indent(dedent(body), "    ")
    finding = lablib.check(lablib.trace(run_cell(text)["main"])).findings[0]
    assert finding.fix.text.startswith(words)
    fixed = lablib.trace(run_cell(paste(text, str(finding)))["main"])
    assert (lablib.check(fixed).verdict, fixed.value) == ("safe", [0, 1, 2, 3])


def test_a_second_buffer_is_offered_untried_only_if_no_view_keeps_the_first(monkeypatch):
    monkeypatch.setattr(traced_fixer, "SECONDS", 0)
    text = "def main():" + indent(dedent(TRACED_REPAIRS["CuPy, a second buffer"][1]), "    ")
    viewed = text.replace("    rows =", "    view = staging[:]\n    rows =")
    plain, with_view = (
        lablib.check(lablib.trace(run_cell(each)["main"])).findings[0].fix
        for each in (text, viewed.replace("set(staging", "set(view"))
    )
    assert not plain.checked and plain.text.startswith("Use a second buffer")
    assert [edit.lines for edit in with_view.edits] == [("        stream.synchronize()",)]


def test_a_line_that_races_in_many_streams_is_fixed_without_a_look_at_every_pair(monkeypatch):
    made = []
    monkeypatch.setattr(conflict_changes, "Pair", lambda *args: made.append(1) or Pair(*args))
    text = source("for q in [cuda.stream() for _ in range(200)]: cuda.memset_async(d, q)")
    assert [verdict for _, verdict in follow(text)] == ["race", "safe"]
    assert 0 < len(made) < 200
