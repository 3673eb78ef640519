"""Solutions to lab 06. Run this file, or copy a function into the notebook."""

from lablib.course.resize import lesson


def append(first, second, work):
    """Only the copy waits for the doubling, and from then on the data are in the grown buffer."""
    import cupy as cp

    from lablib import gpu

    main, side = cp.cuda.Stream(), cp.cuda.Stream()
    with main:
        buffer = cp.asarray(first)
        gpu.busy(5, main)
        buffer *= 2
    with side:
        grown = cp.empty(len(first) + len(second), cp.float32)
        grown[len(first) :] = cp.asarray(second)
        side.wait_event(main.record())
        grown[: len(first)] = buffer
        grown += 1
        work()
        return grown.get()


def next_capacity(capacity, needed):
    """A factor keeps the copying in proportion. Doubling would leave too much idle."""
    return max(needed, capacity * 3 // 2)


marks = [lesson.grow_in_use.mark(append), lesson.policy.mark(next_capacity)]
print(*marks, sep="\n\n")
