"""What a report calls each call."""

from itertools import takewhile
from pathlib import Path

from streamsan.program.model import Program, Site


def noun(program: Program, index: int) -> str:
    call = program.calls[index]
    return program.direction(call) or call.row.noun


def on_line(program: Program, index: int) -> str:
    """Names a call by the user's line, or by the library's own if one has made it."""
    call = program.calls[index]
    if call.inside:
        return f"the {noun(program, index)} on {call.inside.place} of {installed_name(call.inside)}"
    return f"the {noun(program, index)} on {call.site.place}"


def installed_name(site: Site) -> str:
    """A library's file, from its package's name on."""
    path = Path(site.file)
    packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    return path.relative_to(path.parents[len(packages)]).as_posix() if packages else path.name
