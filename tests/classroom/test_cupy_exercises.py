"""The core labs' exercises in CuPy: starters, solutions, near misses and other styles."""

import ast
import runpy
import textwrap

import pytest

from lablib.classroom.course import SHIPPED
from lablib.course.files.lesson import loader
from lablib.course.pageable.lesson import overlap_downloads
from lablib.course.places.lesson import join_streams
from lablib.course.registration.lesson import row_by_row
from lablib.course.resize.lesson import grow_in_use
from lablib.course.stale.lesson import read_in_turn
from lablib.course.zero_copy.lesson import take_turns

EXERCISES = {
    "00": (join_streams, "weighted_sum", "race"),
    "02": (overlap_downloads, "squares", "only by luck"),
    "03": (read_in_turn, "medians_of_squares", "race"),
    "04": (row_by_row, "doubled_rows", "only by luck"),
    "05": (take_turns, "doubled_in_place", "race"),
    "06": (grow_in_use, "append", "wrong"),
    "07": (loader, "load", "overlap"),
}
IMPORTS = """\
import cupy as cp, cupyx, numpy as np
from cuda.bindings import runtime as rt
from lablib import gpu
"""
SYNC = "cp.cuda.Device().synchronize()"

# A change to the solution, and a part of the hint that it must get, or None if it is right.
EDITS = [
    ("00", "right.wait_event(left.record())", "pass", "race"),
    ("00", "right.wait_event(left.record())", "left.wait_event(right.record())", "race"),
    ("00", "y *= 3", "right.wait_event(left.record()); y *= 3", "overlap"),
    ("00", "y.get(stream=right)", "y.get()", "race"),
    ("00", "work()", f"{SYNC}; work()", "overlap"),
    ("00", "y.get(stream=right)", "2 * a + 3 * b", "GPU must compute"),
    ("00", "return y.get(stream=right)", "right.synchronize(); return y", None),
    ("02", "cupyx.empty_pinned", "__import__('numpy').empty", "overlap"),
    ("02", "stream.synchronize()", "pass", "race"),
    ("02", "blocking=False", "blocking=True", "overlap"),
    ("02", "for _ in batches]", "] * 3", "overlap"),
    ("02", "    work()", f"    {SYNC}; work()", "overlap"),
    ("02", "stream.synchronize()", SYNC, None),
    ("03", "arrived.synchronize()", SYNC, "overlap"),
    ("03", "arrived.synchronize()", "arrivals[0].synchronize()", "race"),
    ("03", "arrived.synchronize()", "arrived.done", "race"),
    ("03", "blocking=False", "blocking=True", "overlap"),
    ("03", "arrived.synchronize()", "while not arrived.done: pass", None),
    ("04", "cp.cuda.get_current_stream().synchronize()", "pass", "only by luck"),
    ("04", "work()", f"{SYNC}; work()", "overlap"),
    ("04", "runtime.hostUnregister(row.ctypes.data)", "pass", "may pin"),
    ("04", "runtime.hostUn", "len(doubled) < 4 and runtime.hostUn", "nothing registered"),
    ("04", "gpu.device_array(pointer, row.nbytes)", "cp.asarray(row)", "no copy"),
    ("04", "in table:", "in map(__import__('numpy').copy, table):", "no copy"),
    ("04", "cp.cuda.get_current_stream().synchronize()", "runtime.deviceSynchronize()", None),
    ("05", "read[i % 2].synchronize()", "pass", "race"),
    ("05", "read[i % 2].synchronize()", SYNC, "overlap"),
    ("05", "read[i % 2].record()", "read[1 - i % 2].record()", "overlap"),
    ("05", "range(2)", "range(3)", "pin"),
    ("05", 'slot.device.view("float32")', 'cp.asarray(slot.host.view("float32"))', "uploads"),
    ("05", '"mapped"', '"pinned"', None),
    ("06", "side.wait_event(main.record())", "pass", "race"),
    ("06", "side.wait_event(main.record())", "main.synchronize()", "stops the CPU"),
    ("06", "grown += 1", "buffer += 1", "wrong"),
    ("06", "with side:", "with main:", "overlap"),
    ("06", "grown += 1", "grown += 1; del buffer\n        with main: cp.asarray(first)", "pool"),
    ("06", "grown += 1", "grown = grown + 1", None),
    ("07", "emptied[i % 2].synchronize()", "pass", "race"),
    ("07", "emptied[i % 2].synchronize()", SYNC, "overlap"),
    ("07", "MiB //", "2 * MiB //", "pin"),
    ("07", "range(0, len(data), chunk)", "range(0, len(data) - chunk + 1, chunk)", "wrong"),
    ("07", "MiB //", "MiB // 4 //", None),
]

OTHER_STYLES = {
    "00": """
        def answer(a, b, work):
            with cp.cuda.Stream() as left:
                x = cp.asarray(a) * 2
            with cp.cuda.Stream() as right:
                y = cp.asarray(b) * 3
            total = x + y
            work()
            return cp.asnumpy(total)""",
    "02": """
        def answer(batches, work):
            device, downloads = cp.asarray(batches), cp.cuda.Stream(non_blocking=True)
            results = [cupyx.empty_like_pinned(batch) for batch in batches]
            for x, result in zip(device, results):
                cp.square(x, out=x)
                downloads.wait_event(cp.cuda.get_current_stream().record())
                x.get(stream=downloads, out=result, blocking=False)
            work()
            downloads.synchronize()
            return np.stack(results)""",
    "03": """
        def answer(batches):
            streams = [cp.cuda.Stream() for _ in batches]
            host = [cupyx.empty_like_pinned(batch) for batch in batches]
            for stream, batch, result in zip(streams, batches, host):
                with stream:
                    (cp.asarray(batch) ** 2).get(out=result, blocking=False)
            medians = np.empty(len(host))
            for i, stream in enumerate(streams):
                stream.synchronize()
                medians[i] = np.percentile(host[i].copy(), 50)
            return medians""",
    "04": """
        def answer(table, work):
            out, stream, size = cp.empty(table.shape, "f"), cp.cuda.Stream(), table[0].nbytes
            for i in range(len(table)):
                address = table.ctypes.data + i * size
                cp.cuda.runtime.hostRegister(address, size, 0)
                with stream:
                    cp.multiply(gpu.device_array(address, size).view("f"), 2, out=out[i])
                done = stream.record()
                work()
                done.synchronize()
                cp.cuda.runtime.hostUnregister(address)
            return out.get()""",
    "05": """
        def answer(batches):
            slots = cupyx.empty_pinned((2, batches.shape[1]), "f")
            streams, out = [cp.cuda.Stream(), cp.cuda.Stream()], cp.empty(batches.shape, "f")
            for i, batch in enumerate(batches):
                slot = slots[i % 2]
                with streams[i % 2] as stream:
                    stream.synchronize()
                    np.copyto(slot, batch)
                    out[i] = 2 * gpu.device_array(slot.ctypes.data, slot.nbytes).view("f")
            return out.get()""",
    "06": """
        def answer(first, second, work):
            doubled, side = cp.asarray(first) * 2, cp.cuda.Stream(non_blocking=True)
            with side:
                extra = cp.asarray(second)
            cp.cuda.get_current_stream().wait_event(side.record())
            grown = cp.concatenate([doubled, extra]) + 1
            work()
            return grown.get()""",
    "07": """
        def answer(data):
            out, n, ring = cp.empty_like(data), 2**17, []
            for lo in range(0, len(data), n):
                if len(ring) < 3:
                    slot, stream = cupyx.empty_pinned(n, "f"), cp.cuda.Stream()
                else:
                    slot, stream = ring.pop(0)
                stream.synchronize()
                count = min(n, len(data) - lo)
                slot[:count] = data[lo : lo + count]
                out[lo : lo + count].set(slot[:count], stream)
                ring.append((slot, stream))
            return (out + 1).get()""",
}


def definition(number, source):
    name = EXERCISES[number][1]
    (node,) = [node for node in ast.parse(source).body if getattr(node, "name", "") == name]
    return ast.get_source_segment(source, node)


@pytest.fixture
def hint(tmp_path):
    def hint_for(number, source):
        path = tmp_path / f"answer_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(f"from lablib import MiB\n{source}\n", encoding="utf-8")
        return EXERCISES[number][0].hint_for(runpy.run_path(path)[ast.parse(source).body[0].name])

    return hint_for


def solution(number):
    return definition(number, SHIPPED.lab(number).solutions.read_text(encoding="utf-8"))


@pytest.mark.parametrize("number", EXERCISES)
@pytest.mark.sweep(every=4)
def test_the_starter_fails_for_the_labs_own_reason_and_the_solution_passes(hint, number):
    header = f"def {EXERCISES[number][1]}("
    (starter,) = [cell for cell in SHIPPED.lab(number).cells if header in cell.source]
    assert EXERCISES[number][2] in hint(number, definition(number, starter.source))
    assert hint(number, solution(number)) is None


@pytest.mark.parametrize(("number", "old", "new", "wanted"), EDITS)
@pytest.mark.sweep(every=6)
def test_a_changed_solution_gets_its_own_hint(hint, number, old, new, wanted):
    assert solution(number).count(old) == 1
    got = hint(number, solution(number).replace(old, new))
    assert got is None if wanted is None else wanted in (got or ""), got


@pytest.mark.parametrize("number", OTHER_STYLES)
@pytest.mark.sweep(every=6)
def test_an_answer_in_another_style_passes(hint, number):
    head, body = textwrap.dedent(OTHER_STYLES[number]).strip().split("\n", 1)
    assert hint(number, f"{head}\n{textwrap.indent(IMPORTS, '    ')}{body}") is None


def test_reading_the_new_array_of_a_blocking_download_may_overlap(hint):
    source = """def answer(batches):
    import cupy as cp, numpy as np
    streams, squares = [cp.cuda.Stream(non_blocking=True) for _ in batches], []
    for stream, batch in zip(streams, batches):
        with stream:
            squares.append(cp.asarray(batch) ** 2)
    return [np.median(x.get(stream=stream)) for x, stream in zip(squares, streams)]"""
    assert hint("03", source) is None
    at_the_end = source.replace(
        "[np.median(x.get(stream=stream))", "np.median([x.get(stream=stream)"
    )
    assert "No CPU read can overlap" in hint("03", f"{at_the_end}, 1)")
