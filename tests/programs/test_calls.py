"""Every row of the table of calls is complete, and a failure names what a row lacks."""

import inspect
from dataclasses import replace

import pytest

from lablib import Cuda
from lablib.recordings.features import FEATURES
from streamsan.check.rules import DOCUMENTED
from streamsan.program.calls import ARGUMENTS, CALLS, Action

NEEDED_ARGUMENTS = {
    Action.ALLOCATE: {"result", "size"},
    Action.FREE: {"pointer"},
    Action.REGISTER: {"pointer", "size"},
    Action.UNREGISTER: {"pointer"},
    Action.MAP: {"result", "pointer"},
    Action.COPY: {"pointer", "source", "size"},
    Action.FILL: {"pointer", "value", "size"},
    Action.RECORD: {"event"},
}


def lacks(op, row):
    method = vars(Cuda).get(op)
    if method is None:
        yield "a method on Cuda"
    elif not method.__doc__ or (
        row.function.startswith("cuda") and row.function not in method.__doc__
    ):
        yield f"a docstring that names {row.function}"
    elif row.takes_stream and "stream" not in inspect.signature(method).parameters:
        yield "a stream parameter"

    needs_rule = row.is_work or row.action is Action.FREE or (row.waits_for and not row.queued)
    has_rule = any(f"{rule.situation}, ".startswith(f"{row.rule}, ") for rule in DOCUMENTED)
    if (needs_rule or row.rule) and not has_rule:
        yield "a documented rule"
    if row.action is Action.WAIT and not row.waits_for:
        yield "what it waits for"
    if row.action in (Action.ALLOCATE, Action.FREE) and not row.memory:
        yield "its kinds of memory"
    if row.action in (Action.COPY, Action.FILL, Action.KERNEL, Action.RECORD) and not row.queued:
        yield "a place in a stream"
    if row.feature and row.feature not in FEATURES:
        yield f"the feature {row.feature}"
    yield from lacks_to_be_made(row)


def lacks_to_be_made(row):
    if row.arguments is None:
        is_code = row.action in (Action.KERNEL, Action.HOST_CODE)
        if row.function.startswith("cuda") and not (is_code or row.is_set_up):
            yield "its arguments"
        return
    needed = NEEDED_ARGUMENTS.get(row.action, set()) | {row.waits_for} - {None, "device"}
    for name in sorted(needed - set(row.argument_names)):
        yield f"the argument {name}"
    for name in row.argument_names:
        if not (name in ARGUMENTS or name.isdigit() or name.startswith("cuda")):
            yield f"a meaning for the argument {name}"


@pytest.mark.parametrize("op", CALLS)
def test_a_row_lacks_nothing(op):
    assert list(lacks(op, CALLS[op])) == []


def test_every_method_has_a_row():
    assert [name for name in vars(Cuda) if name[0] != "_" and name not in CALLS] == []


@pytest.mark.parametrize(
    ("op", "change", "lacking"),
    [
        ("memset_async", {"rule": None}, "a documented rule"),
        ("memset_async", {"rule": "cudaMem"}, "a documented rule"),
        ("memset_async", {"arguments": None}, "its arguments"),
        ("memset_async", {"arguments": "pointer size stream"}, "the argument value"),
        ("memset_async", {"queued": False}, "a place in a stream"),
        ("memset_async", {"cuda_name": "cudaMemset2D"}, "a docstring that names cudaMemset2D"),
        ("event_poll", {"waits_for": None}, "what it waits for"),
        ("event_poll", {"arguments": "event flags"}, "a meaning for the argument flags"),
        ("free", {"memory": ()}, "its kinds of memory"),
        ("free", {"feature": "graphs"}, "the feature graphs"),
    ],
)
def test_what_a_row_lacks_is_named(op, change, lacking):
    assert list(lacks(op, replace(CALLS[op], **change))) == [lacking]
