"""What a running trace knows to be complete."""

from streamsan.program.model import Call, Site
from streamsan.trace.completion import Completion

BLOCKING, NON_BLOCKING = 1, 2


def call(op, **fields):
    return Call(op, Site("", 1, ""), **fields)


def completion(*calls):
    return Completion(list(calls), [True, True, False])


def test_an_event_stands_for_the_work_before_it_and_is_no_work_itself():
    known = completion(
        call("event_record", event=0, stream=NON_BLOCKING),
        call("launch", stream=NON_BLOCKING),
        call("event_record", event=1, stream=NON_BLOCKING),
        call("launch", stream=NON_BLOCKING),
    )
    assert known.pending(event=0) == {}
    assert known.pending(event=1) == {NON_BLOCKING: 1}
    assert known.pending(NON_BLOCKING) == known.pending() == {NON_BLOCKING: 3}


def test_a_copy_to_the_host_completes_only_the_blocking_streams():
    known = completion(
        call("launch", stream=BLOCKING),
        call("launch", stream=NON_BLOCKING),
        call("memcpy", kind="device_to_host"),
    )
    assert known.pending() == {NON_BLOCKING: 1}


def test_a_wait_that_is_only_observed_completes_nothing():
    known = completion(
        call("launch"),
        call("memcpy_async", kind="device_to_host"),
        call("free"),
        call("free_host"),
        call("host_unregister"),
    )
    assert known.is_pending(0, 0)


def test_one_threads_wait_counts_for_all():
    known = completion(
        call("launch", thread=0), call("device_synchronize", thread=1), call("launch", thread=0)
    )
    assert (known.is_pending(0, 0), known.is_pending(0, 2)) == (False, True)


def test_the_calls_and_the_streams_may_grow_between_two_questions():
    calls, is_blocking = [call("launch")], [True]
    known = Completion(calls, is_blocking)
    assert known.pending() == {0: 0}
    is_blocking += [False] * 5
    assert known.pending(5) == {}
    calls += [call("launch", stream=5), call("stream_synchronize")]
    assert known.pending() == {5: 1}
