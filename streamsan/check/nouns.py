"""What a report calls each call."""

from streamsan.program.model import Program


def noun(program: Program, index: int) -> str:
    call = program.calls[index]
    return program.direction(call) or call.row.noun


def on_line(program: Program, index: int) -> str:
    return f"the {noun(program, index)} on line {program.calls[index].site.line}"
