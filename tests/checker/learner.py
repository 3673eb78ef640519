"""A learner who writes programs as text, and pastes what a report prints.

Nothing here looks at a fix's edits: the printed report is all that it pastes from.
"""

import itertools
import linecache
import re

import lablib

_cells = itertools.count()
_INSTRUCTION = re.compile(
    r"  (Before|After|Replace|Delete) lines? (\d+)(?: to (\d+))?"
    r"(?: of the cell that begins `.*`)?(?:, add:| with:|\.)"
)
CHECKED = "  (Checked: this removes the finding.)"


def run_cell(text, namespace=None):
    """Run a text as a notebook runs a cell: its source is in linecache, and in no file."""
    name = f"<cell {next(_cells)}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    exec(compile(text, name, "exec"), namespace)
    return namespace


def check(text):
    return lablib.check(lablib.program(run_cell(text)["main"])())


def paste(text, printed):
    """Carry out the instructions of a printed finding, one after the other."""
    printed = printed.splitlines()
    assert printed.pop() == CHECKED, "\n".join([text, *printed])
    starts = [number for number, line in enumerate(printed) if _INSTRUCTION.fullmatch(line)]
    lines = text.splitlines()
    for start, stop in itertools.pairwise([*starts, len(printed)]):
        verb, first, last = _INSTRUCTION.fullmatch(printed[start]).groups()
        first, last = int(first), int(last or first)
        lo, hi = {"Before": (first - 1,) * 2, "After": (first,) * 2}.get(verb, (first - 1, last))
        lines[lo:hi] = printed[start + 1 : stop]
    return "\n".join(lines) + "\n"


def follow(text, choose=lambda findings: findings[0]):
    """Paste one fix after another, while any is checked. Returns each text with its verdict."""
    steps = []
    for _ in range(60):
        report = check(text)
        steps.append((text, report.verdict))
        findings = list(report.findings)
        while findings and not (chosen := choose(findings)).checked_fix:
            findings.remove(chosen)
        if not findings:
            return steps
        text = paste(text, str(chosen))
    raise AssertionError(f"The fixes never end:\n{steps[0][0]}")


_OPENING = """\
def fill(gpu, target, queue):
    gpu.launch(writes=[target], stream=queue)

def fetch(c, to, source, on=None):
    c.memcpy_async(
        to, source, "default", on
    )

def drop(c, buffer):
    c.host_unregister(buffer)
    c.release(buffer)

def main(cuda):
    d, ds = cuda.malloc(64), [cuda.malloc(64) for _ in range(2)]
    h, p = cuda.host_alloc(64), cuda.pageable(64)
    a, qs = cuda.stream(), [cuda.stream(non_blocking=True) for _ in range(2)]
    e = cuda.event(); i = 0; s = a
"""
_STREAMS = ["a", "s", "None", "qs[0]", "qs[1]", "qs[i % 2]", "qs[i % 2]", "cuda.stream()"]
_WORK = [
    "cuda.launch(reads=[{gpu}], writes=[{gpu}], stream={stream})",
    "cuda.launch([{gpu}], [], {stream})",
    "cuda.launch(writes=[{gpu}])",
    "cuda.launch(\n    reads=[{gpu}],  # the input\n    stream={stream},\n)",
    "cuda.memcpy_async({device}, {host}, stream={stream})",
    "cuda.memcpy_async({host}, {device},\n                  stream={stream})",
    "cuda.memcpy({device}, {host})",
    "cuda.memset_async({gpu}[:32], {stream})",
    "cuda.host_read({host})",
    "cuda.host_write({host})",
    "cuda.host_func(reads=[{host}], stream={stream})",
    "fill(cuda, {gpu}, {stream})",
    "fetch(cuda, {host}, {device}, on={stream})",
    "[cuda.launch(writes=[{gpu}], stream=q) for q in qs]",
    "(lambda q: cuda.memset_async({gpu}, q))({stream})",
    "s = cuda.stream()",
    "cuda.event_record(e, stream={stream})",
    "cuda.stream_wait_event({stream}, e)",
    "cuda.stream_synchronize({stream})",
]
_REGISTERED_USE = [
    "cuda.launch(reads=[p], stream={stream})",
    "cuda.launch(writes=[mapped])",
]
_LIFE = [
    "cuda.host_register(p)",
    "cuda.host_unregister(p)",
    "cuda.host_unregister(p)",
    "cuda.release(p)",
    "cuda.release(p)",
    "drop(cuda, p)",
    "cuda.free({device})",
    "cuda.free_async({device}, {stream})",
    "cuda.free_host(h)",
    "[cuda.free(b) for b in ds]",
    "d = cuda.malloc_async(64, {stream})",
]


def random_source(rng):
    """Half of the programs also register, unregister and free, in any order."""
    forms, opening = list(_WORK), []
    if rng.random() < 0.5:
        forms += _LIFE + rng.sample(_LIFE, 2) * rng.choice([0, 3])
        if rng.random() < 0.7:
            opening = ["cuda.host_register(p)", "mapped = cuda.device_pointer(p)"]
            forms += 2 * _REGISTERED_USE

    def simple():
        choices = {
            "stream": _STREAMS,
            "device": ["d", "d", "ds[i % 2]", "ds[0]"],
            "gpu": ["d", "d", "ds[i % 2]", "h"],
            "host": ["h", "h", "p"],
        }
        return re.sub(r"{(\w+)}", lambda field: rng.choice(choices[field[1]]), rng.choice(forms))

    def block(most, depth):
        return "\n".join(statement(depth) for _ in range(rng.randint(1, most)))

    def statement(depth):
        roll = rng.random() if depth < 2 else 1
        if roll < 0.15:
            return f"for i in range({rng.randint(2, 4)}):\n{_indented(block(3, depth + 1))}"
        if roll < 0.2:
            return f"for i in range(3): {simple()}"
        if roll < 0.25:
            return f"if i % 2:\n{_indented(block(2, depth + 1))}\nelse: {simple()}"
        return f"{simple()}; {simple()}" if roll < 0.32 else simple()

    return _OPENING + _indented("\n".join([*opening, simple(), simple(), block(5, 0)])) + "\n"


def _indented(text):
    return "\n".join(f"    {line}" for line in text.splitlines())
