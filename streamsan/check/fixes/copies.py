"""The writer that makes an asynchronous copy of CuPy's or PyTorch's wait for its end."""

import ast

from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair
from streamsan.check.fixes.syntax import File, end, start
from streamsan.check.traced import api_name
from streamsan.program.calls import Memory

_FLAG_POSITIONS = {"get": 3, "asnumpy": 4, "copy_": 1, "cuda": 1, "to": 2}
"""Which positional argument says whether a copy waits."""
_TAKE_BLOCKING = ("ndarray.get", "cupy.asnumpy", "cupy.array", "cupy.asarray")


def make_blocking(change: Change, pair: Pair, only_if_futile: bool = False) -> str:
    """Not to wait is futile if the copy overlaps with nothing."""
    line, api = pair.first_line, pair.earlier.api
    in_torch = api.startswith("torch.")
    if not (api in _TAKE_BLOCKING or (in_torch and pair.program.direction(pair.earlier))):
        raise NoEdit
    is_pageable = Memory.PAGEABLE in map(pair.program.memory_of, pair.earlier.buffers)
    is_futile = pair.is_needed_at_once or (in_torch and pair.on_cpu and is_pageable)
    calls = _torch_copies(pair) if in_torch else _cupy_copies(pair, only_if_futile)
    if not calls or (only_if_futile and not is_futile):
        raise NoEdit
    replaced_up_to = (0, 0)
    for call in sorted(calls, key=lambda call: (start(call), -end(call)[0], -end(call)[1])):
        if start(call) >= replaced_up_to:
            change.draft(line.file).replace(call, _blocking(line.file, call, in_torch))
            replaced_up_to = end(call)
    if in_torch:
        return f"Drop non_blocking, so that {api_name(pair.earlier)} waits for its copy."
    return f"Pass blocking=True, so that {api} waits for its copy."


def _cupy_copies(pair: Pair, only_if_asked: bool) -> list[ast.Call]:
    """The line's calls that ask not to wait, or else those that do not wait by default."""
    calls = pair.first_line.calls_of(pair.earlier.api)
    asking = [call for call in calls if _asks_not_to_wait(call, in_torch=False)]
    return asking if asking or only_if_asked else calls


def _torch_copies(pair: Pair) -> list[ast.Call]:
    """The line's calls that ask not to wait, less those that are seen to be other copies."""
    line = pair.first_line
    calls = [call for call in line.calls if _asks_not_to_wait(call, in_torch=True)]
    calls = [call for call in calls if call in line.calls_of(pair.earlier.api)] or calls
    is_download = pair.program.direction(pair.earlier) == "download"
    return [call for call in calls if _names_the_cpu(call) == is_download] or calls


def _names_the_cpu(call: ast.Call) -> bool:
    return any("cpu" in ast.unparse(each) for each in (*call.args, *call.keywords))


def _asks_not_to_wait(call: ast.Call, in_torch: bool) -> bool:
    flag = _flag(call, in_torch)
    if isinstance(flag, ast.keyword) and flag.arg is None:
        return _name(call) in _FLAG_POSITIONS
    value = flag.value if isinstance(flag, ast.keyword) else flag
    return value is not None and ast.unparse(value) != str(not in_torch)


def _flag(call: ast.Call, in_torch: bool) -> ast.keyword | ast.expr | None:
    """The argument that says whether the copy waits, or else a `**` that may hold it."""
    keywords = {keyword.arg: keyword for keyword in call.keywords}
    positional = call.args[_FLAG_POSITIONS.get(_name(call), len(call.args)) :]
    if _name(call) == "to" and not positional:  # It may be given without a dtype.
        positional = [each for each in call.args if ast.unparse(each) == "True"]
    given = keywords.get("non_blocking" if in_torch else "blocking")
    return given or next(iter(positional), keywords.get(None))


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _blocking(file: File, call: ast.Call, in_torch: bool) -> str:
    """The text of a call that waits."""
    flag = _flag(call, in_torch)
    if flag is None:
        return file.segment(call).removesuffix(")").rstrip().rstrip(",") + ", blocking=True)"
    before, after = file.between(start(call), start(flag)), file.between(end(flag), end(call))
    if not isinstance(flag, ast.keyword):
        return f"{before}{not in_torch}{after}"
    if flag.arg is None:
        override = "non_blocking=False" if in_torch else "blocking=True"
        return f"{before}**dict({file.segment(flag.value)}, {override}){after}"
    if not in_torch:
        return f"{before}blocking=True{after}"
    if after.startswith(","):
        return before + after.removeprefix(",").lstrip()
    return before.rstrip().rstrip(",") + after
