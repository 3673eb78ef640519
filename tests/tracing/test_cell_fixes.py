"""Fixes for a notebook, whose cells are never run again."""

import re
from dataclasses import replace
from textwrap import dedent

import pytest

import lablib
from streamsan.program.model import Site
from streamsan.trace.run import trace_script


def traced(path, source):
    """The program of a script that may not be run again. Its magics are left out."""
    path.write_text(re.sub(r"(?m)^%", "# %", source))
    program, error, _ = trace_script(path, [])
    assert error is None
    return replace(program, runs_once="is a test's")


def as_notebook(program, cells):
    """The program of a script, as if its text had been these cells."""
    texts = {f"<cell {number}>": text for number, text in enumerate(cells)}
    places = [(name, n) for name, text in texts.items() for n in range(1, text.count("\n") + 1)]

    def moved(site):
        return site and Site(*places[site.line - 1], site.text, tuple(map(moved, site.callers)))

    return replace(
        program,
        calls=tuple(call._replace(site=moved(call.site)) for call in program.calls),
        allocations=tuple(each._replace(site=moved(each.site)) for each in program.allocations),
        retrace=program.retrace._replace(texts=texts),
        cells=tuple(texts),
    )


def assert_only_the_last_cell_is_fixed(path, notebook):
    """`---` parts the cells, and `->` leads to the last one as it is after its fix."""
    before, expected = dedent(notebook).lstrip("\n").split("->\n")
    *earlier, last = before.split("---\n")
    program = as_notebook(traced(path, "".join([*earlier, last])), [*earlier, last])
    fix = lablib.check(program).findings[0].unchecked_fix
    assert {edit.file for edit in fix.edits} == {program.cells[-1]}
    assert fix.apply(last) == expected
    assert lablib.check(traced(path, "".join([*earlier, expected]))).verdict == "safe"


NOTEBOOKS = {
    "a module's alias, among magics": """
        %matplotlib inline
        import cupy as xp, cupyx
        ---
        host = cupyx.empty_pinned(8)
        xp.empty(8).set(host)
        later = xp.ones(8)
        ---
        %time
        host[0] = 1
        ->
        %time
        xp.cuda.Stream.null.synchronize()
        host[0] = 1
    """,
    "a download that another cell could make blocking": """
        import cupy as cp, cupyx
        side, host = cp.cuda.Stream(), cupyx.empty_pinned(8)
        ---
        cp.ones(8).get(side, out=host, blocking=False)
        ---
        print(host)
        ->
        side.synchronize()
        print(host)
    """,
    "a stream whose name has gone to another": """
        import cupy as cp, cupyx
        side, host = cp.cuda.Stream(), cupyx.empty_pinned(8)
        cp.empty(8).set(host, stream=side)
        ---
        side = cp.cuda.Stream()
        host[0] = 1
        ->
        side = cp.cuda.Stream()
        cp.cuda.Device().synchronize()
        host[0] = 1
    """,
    "a second buffer, with names that no cell has": """
        import cupy as cp, cupyx
        side, host, x, done = cp.cuda.Stream(), cupyx.empty_pinned(8), cp.empty(8), 0
        ---
        for i in range(3):
            host[:] = i
            x.set(host, stream=side)
        ->
        host2 = cupyx.empty_pinned(8)
        done2, done3 = cp.cuda.Event(), cp.cuda.Event()
        for i in range(3):
            host, host2 = host2, host
            done2, done3 = done3, done2
            done2.synchronize()
            host[:] = i
            x.set(host, stream=side)
            done2.record(side)
    """,
    "one expression, with a helper from another cell": """
        import cupy as cp
        side = cp.cuda.Stream(non_blocking=True)
        def produce():
            with side:
                return cp.ones(8)
        ---
        print(produce().sum())
        ->
        result = produce()
        cp.cuda.Stream.null.wait_event(side.record())
        print(result.sum())
    """,
    "a class that is imported by its name": """
        from cupy import empty
        from cupy.cuda import Stream
        from cupyx import empty_pinned
        ---
        host = empty_pinned(8)
        empty(8).set(host)
        host[0] = 1
        ->
        host = empty_pinned(8)
        empty(8).set(host)
        Stream.null.synchronize()
        host[0] = 1
    """,
    "an import that is needed": """
        from cupy import empty
        from cupyx import empty_pinned
        ---
        host = empty_pinned(8)
        empty(8).set(host)
        host[0] = 1
        import cupy as cp
        ->
        import cupy
        host = empty_pinned(8)
        empty(8).set(host)
        cupy.cuda.Stream.null.synchronize()
        host[0] = 1
        import cupy as cp
    """,
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_fixed_in_the_cell_that_was_running(name, tmp_path):
    assert_only_the_last_cell_is_fixed(tmp_path / "job.py", NOTEBOOKS[name])
