"""Solutions to lab 05. Run this file, or copy a function into the notebook."""

from lablib.course.zero_copy import lesson


def doubled_in_place(batches):
    """Two slots take turns, and each has an event after the last kernel that read it."""
    import cupy as cp

    from lablib import gpu

    slots = [gpu.buffer("mapped", batches[0].nbytes) for _ in range(2)]
    read, doubled = [cp.cuda.Event() for _ in slots], []
    for i, batch in enumerate(batches):
        slot = slots[i % 2]
        read[i % 2].synchronize()
        slot.host.view("float32")[:] = batch
        gpu.busy(5)
        doubled.append(slot.device.view("float32") * 2)
        read[i % 2].record()
    return cp.stack(doubled).get()


def bytes_on_the_link(size, launches, fraction, mapped):
    """The two are equal at 1 / fraction launches. Scattered loads waste packets, so sooner."""
    return size * fraction * launches if mapped else size


marks = [lesson.take_turns.mark(doubled_in_place), lesson.traffic.mark(bytes_on_the_link)]
print(*marks, sep="\n\n")
