"""A call whose outcome depends on a buffer's contents must not be `safe` during a download."""

import inspect

import numpy as np
import pytest

from streamsan.trace.limits import limits
from streamsan.trace.run import trace_script
from tests.tracing import contents
from tests.tracing.contents import Call, Sweep, members

pytestmark = pytest.mark.filterwarnings("ignore")

PYTHON = """
builtins array base64 bisect cmath collections contextlib copy dataclasses functools hashlib heapq
itertools json math operator pprint statistics struct types weakref zlib
"""
OBJECTS = [
    *("[q, q]", "[p, q]", "(p, q)", "{1: p}", "{1}", "'{}'", "'{0.item}'", "b'\\0\\1'", "1", "1.0"),
    *("bytearray(2)", "range(1, 3)", "slice(p)", "array.array('q', [1, 2])", "struct.Struct('q')"),
    *("collections.deque([q, q])", "collections.deque([p, q])", "collections.Counter(a=p, b=q)"),
    *("collections.OrderedDict(a=p)", "collections.UserList([p, q])", "collections.ChainMap()"),
    *("io.BytesIO(b'12345678')", "random.Random(0)", "hashlib.sha256()"),
]
QUEUES = [f"(r := queue.{kind}()).put" for kind in ("Queue", "LifoQueue", "PriorityQueue")]
NUMPY = """
np np.linalg np.fft np.random np.ma np.lib np.lib.array_utils np.lib.recfunctions np.lib.scimath
np.lib.stride_tricks np.add np.random.default_rng(0)
"""
TORCH = "torch torch.nn.functional torch.linalg torch.fft torch.special"
ENDLESS = {"p.index", "q.index"}
"""A tensor's `index(0, 1)` never returns."""
ARGUMENTS = contents.DIRECT + contents.IN_CONTAINERS + contents.FROM_CALLBACKS
METHOD_ARGUMENTS = ["", "q", "0", "1", "0, q", "q, q", "0, 1", "0, q, q"]
"""For the methods of `p`, and of what holds it."""
DOWNLOADS = {
    "cupy": """
import cupy as cp, cupyx
sources = {shape: cp.asarray(one.ravel()) for shape, one in values.items()}
def download(shape):
    cp.cuda.Device().synchronize()
    q = values[shape].copy()
    p = cupyx.empty_pinned(q.size, q.dtype)
    sources[shape].get(out=p, blocking=False)
    return p.reshape(q.shape), q
""",
    "torch": """
import torch
sources = {shape: torch.tensor(one).cuda() for shape, one in values.items()}
def download(shape):
    torch.cuda.synchronize()
    return sources[shape].to("cpu", non_blocking=True), torch.from_numpy(values[shape].copy())
""",
}
BATCH = 250


@pytest.fixture(autouse=True)
def harmless(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "seconds", 600)
    state = np.random.get_state()
    yield
    np.random.set_state(state)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.random.fork_rng(devices=[]):
        yield torch


def names(sweep, owners, wanted=lambda member: True):
    found = (pair for owner in owners for pair in members(owner, sweep.scope))
    return [name for name, member in found if wanted(member) and name not in ENDLESS]


def python_functions(sweep):
    def is_no_exception(member):
        return not (isinstance(member, type) and issubclass(member, BaseException))

    functions = names(sweep, PYTHON.split(), is_no_exception)
    arguments = ARGUMENTS + contents.PYTHONS_OWN
    return sweep.accessing_calls(functions, arguments, every_carrier=not sweep.torch)


def python_methods(sweep):
    methods = names(sweep, [f"(r := {code})" for code in OBJECTS])
    yield from sweep.accessing_calls(methods, ARGUMENTS + METHOD_ARGUMENTS)
    for put in QUEUES:
        yield from filter(None, [sweep.accessing(f"[{put}(q), r.put(p), r.get() is p]")])


def numpy_calls(sweep):
    functions = names(sweep, [*NUMPY.split(), "q"])
    functions += [
        name for name in names(sweep, ["np.testing"]) if name.endswith(("equal", "close"))
    ]
    yield from sweep.accessing_calls(functions, ARGUMENTS)
    methods = names(sweep, ["p", "p.flat", "memoryview(p)", "np.ma.asarray(p)"])
    yield from sweep.accessing_calls(methods, METHOD_ARGUMENTS)


def torch_calls(sweep):
    def is_documented(member):
        """The others are PyTorch's inner operators, some of which trust their arguments."""
        return inspect.isroutine(member) and bool(member.__doc__)

    functions = names(sweep, [*TORCH.split(), "q"], is_documented)
    arguments = [*contents.DIRECT, "[p, q]", "iter([p, q])", "p.numpy()", "lambda *_: p"]
    yield from sweep.accessing_calls(functions, arguments)
    methods = names(sweep, ["p"], is_documented)
    yield from sweep.accessing_calls(methods, METHOD_ARGUMENTS)


def missed_calls(library, calls, folder):
    """The calls that leave neither an access nor a gap. Each gets a buffer of its own."""
    values = (f"{shape}=np.array({one.tolist()})" for shape, (one, _) in contents.CONTENTS.items())
    head = f"{contents.IMPORTS}values = dict({', '.join(values)}){DOWNLOADS[library]}"
    first_line, missed = head.count("\n") + 1, []
    while calls:
        source = head + "".join(
            f"p, q = download({call.shape!r})\ntry: consume({call.code})\nexcept Exception: pass\n"
            for call in calls[:BATCH]
        )
        program, error, _ = trace_script(folder / "sweep.py", [], source)
        assert error is None
        buffers, accessed, gaps = [], set(), set()
        for call in program.calls:
            if call.op in ("host_read", "host_write"):
                accessed |= {len(buffers) - 1 for b in call.buffers if b.allocation in buffers[-1:]}
            elif call.kind == "device_to_host" and "blocking=" in call.site.text:
                buffers.append(call.writes[0].allocation)
        for gap in program.gaps:
            gaps |= {s.line for s in (gap.site, *gap.site.callers) if s.file.endswith("sweep.py")}
        assert buffers, program.gaps
        ran, calls = calls[: len(buffers)], calls[len(buffers) :]  # A gap may stop the trace.
        for number, call in enumerate(ran):
            if number not in accessed and first_line + 3 * number + 1 not in gaps:
                missed.append(call)
    return missed


@pytest.mark.parametrize(
    ("library", "find", "floor"),
    [
        ("cupy", python_functions, 1500),
        ("cupy", python_methods, 300),
        ("cupy", numpy_calls, 3000),
        ("torch", python_functions, 550),
        ("torch", torch_calls, 2000),
    ],
)
def test_every_call_that_depends_on_the_contents_is_seen(library, find, floor, tmp_path, request):
    sweep = Sweep(request.getfixturevalue("torch") if library == "torch" else None)
    calls = list(find(sweep))
    assert len(calls) >= floor
    missed = missed_calls(library, calls, tmp_path)
    summary = f"Of {sweep.tried} calls, {len(calls)} access p, and {len(missed)} were missed."
    if missed:
        pytest.fail("\n".join([summary, *(f"{c.code}  # {c.shape}" for c in missed)]), False)
    print(summary)


@pytest.mark.parametrize(
    ("code", "is_access"),
    [
        ("p.sum()", True),
        ("p.fill(7)", True),
        ("np.copyto(q, p)", True),
        ("map(float, p)", True),
        ("print(p)", True),
        ("p[::-1]", False),
        ("Box([p])", False),
        ("id(p)", False),
    ],
)
def test_the_sweep_tells_an_access_from_a_view(code, is_access):
    assert bool(Sweep().accessing(code)) == is_access


@pytest.mark.parametrize("library", DOWNLOADS)
def test_a_call_with_no_access_and_no_gap_counts_as_missed(library, tmp_path):
    if library == "torch":
        pytest.importorskip("torch")
    calls = [Call(code, "vector") for code in ("p.sum()", "p.shape", "p.tolist()", "q.sum()")]
    assert missed_calls(library, calls, tmp_path) == calls[1::2]
