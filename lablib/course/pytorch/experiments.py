"""Lab 10: the same faults in PyTorch."""

import linecache
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from streamsan.program.builder import Cuda, program


def numbered(addresses: list[int]) -> list[int]:
    """Each address as 0, 1, 2 and so on, in the order of their first use."""
    distinct = list(dict.fromkeys(addresses))
    return [distinct.index(address) for address in addresses]


def without_comment(line: str) -> str:
    return line.partition("  #")[0].rstrip()


def lines_that_wait(function: Callable[[], object]) -> list[dict[str, Any]]:
    """For each line in the function's loop, whether it waits for a gate that is put before it.

    A line waits if it does so on every turn. A first use may wait where later ones do not.
    """
    from lablib.gpu.timing import gate

    code, turns = function.__code__, defaultdict[int, list[bool]](list)

    def before_line(frame: FrameType, event: str, _: object) -> Any:
        gates.close()
        if event == "line":
            ran_out, waits = gates.enter_context(gate()), turns[frame.f_lineno]
            gates.callback(lambda: waits.append(ran_out()))
        return before_line

    earlier = sys.gettrace()
    with ExitStack() as gates:
        sys.settrace(lambda frame, *_: before_line if frame.f_code is code else None)
        try:
            function()
        finally:
            sys.settrace(earlier)
    return [
        {"line": without_comment(linecache.getline(code.co_filename, number)), "waits": all(waits)}
        for number, waits in sorted(turns.items())
        if len(waits) > 1
    ]


@program
def logging_loop(cuda: Cuda, every: int) -> None:
    loss, number, main = cuda.malloc(4), cuda.host_alloc(4), cuda.stream()
    for step in range(1, 5):
        cuda.host_work(2)
        cuda.busy(2, stream=main)
        cuda.launch(writes=[loss], stream=main)
        if step % every == 0:
            cuda.memcpy_async(number, loss, stream=main)
            cuda.stream_synchronize(main)
            cuda.host_read(number)
