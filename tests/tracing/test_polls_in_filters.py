"""A poll that filters a comprehension decides what the code does."""

import lablib


def drop_when_done():
    import cupy as cp

    side = cp.cuda.Stream(non_blocking=True)
    x = cp.ones(4)
    side.wait_event(cp.cuda.get_current_stream().record())
    with side:
        too_early = side.record()
        y = x * 2
    kept = [(x, too_early)]
    del x
    kept = [(array, event) for array, event in kept if not event.done]
    other = cp.zeros(4)
    side.synchronize()
    return y, other


def test_an_array_that_a_filter_drops_too_soon_is_found():
    assert lablib.check(lablib.trace(drop_when_done)).verdict == "lifetime"
