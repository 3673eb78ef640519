"""Solutions to lab 09. Run this file, or copy a function into the notebook."""

from lablib.course.pools import lesson


def sum_each(batches):
    """The wait comes before this batch's sum, so the next upload waits only for earlier sums."""
    import cupy as cp

    from lablib import gpu

    main, side = cp.cuda.get_current_stream(), cp.cuda.Stream(non_blocking=True)
    sums = []
    for batch in batches:
        x = cp.asarray(batch)
        main.wait_event(side.record())
        side.wait_event(main.record())
        with side:
            gpu.busy(2, side)
            sums.append(x.sum())
    side.synchronize()
    return sums


def weigh_each(batches, weights):
    """The graph's input keeps a name, and `cp.asarray` holds each staging array for its upload."""
    import cupy as cp
    import cupyx

    from lablib import gpu

    results = []
    with cp.cuda.Stream(non_blocking=True) as stream:
        x, w = cp.zeros(weights.shape, "float32"), cp.asarray(weights)
        cp.multiply(x, w)  # compile before the capture
        stream.begin_capture()
        y = x * w
        graph = stream.end_capture()
        for batch in batches:
            staging = cupyx.empty_pinned(batch.shape, "float32")
            staging[:] = batch
            gpu.busy(2, stream)
            x[:] = cp.asarray(staging)
            graph.launch()
            results.append(y.copy())
        stream.synchronize()
    return results


marks = [lesson.batch_sums.mark(sum_each), lesson.replayed.mark(weigh_each)]
print(*marks, sep="\n\n")
