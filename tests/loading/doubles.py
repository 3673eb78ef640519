"""What a ring needs in order to run with no GPU."""

from collections import deque

import numpy as np


class LazyCuda:
    """One stream over NumPy arrays, that copies as late as it may, so a slot reused early shows."""

    def __init__(self):
        self.pending = deque()

    def stream(self, non_blocking):
        return None

    def event(self):
        return object()

    def stream_wait_event(self, stream, event):
        pass

    def memcpy_async(self, dst, src, stream):
        self.pending.append((None, dst, src))

    def event_record(self, event, stream):
        self.pending.append((event, None, None))

    def event_synchronize(self, event):
        while any(queued is event for queued, _, _ in self.pending):
            self._step()

    def stream_synchronize(self, stream):
        while self.pending:
            self._step()

    def _step(self):
        event, dst, src = self.pending.popleft()
        if event is None:
            dst[:] = src


def random_file(folder, size):
    path = folder / "données 1.bin"
    path.write_bytes(np.random.default_rng(size).bytes(size))
    return path
