"""What a report calls each call."""

from lablib.programs.calls import COPIES, Memory
from lablib.programs.model import Program

_COPIES = {(False, True): "upload", (True, False): "download"}


def noun(program: Program, index: int) -> str:
    call = program.calls[index]
    if call.op not in COPIES:
        return call.row.noun
    source, target = (program.memory_of(buffer) is Memory.DEVICE for buffer in call.buffers)
    return _COPIES.get((source, target), "copy")


def on_line(program: Program, index: int) -> str:
    return f"the {noun(program, index)} on line {program.calls[index].site.line}"
