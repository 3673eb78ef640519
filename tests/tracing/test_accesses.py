"""Each statement runs beside a pinned array `p` of 16 numbers, whose accesses are then compared."""

import textwrap

import numpy as np
import pytest

import lablib
from streamsan.trace.run import trace_script

SETUP = """
import array, collections, copy, ctypes, dataclasses, functools, hashlib, heapq, io, itertools
import logging, mmap, pickle, queue, struct, types, zlib, difflib
import cupy as cp, cupyx, numpy as np
p = cupyx.zeros_pinned(16, "int32")
m, plain, rng = p.reshape(4, 4), np.ones(16, "int32"), np.random.default_rng(0)
box = types.SimpleNamespace(p=p)
def keep(x): return x
"""
ALL = range(16)


def accesses(statement, tmp_path):
    """The elements that the CPU reads without writing them, those that it writes, and the gaps."""
    source = SETUP + textwrap.dedent(statement)
    program, error, _ = trace_script(tmp_path / "script.py", [], source)
    assert error is None
    found = {"host_read": set(), "host_write": set()}
    for call in program.calls:
        if call.op in found and call.site.line > SETUP.count("\n"):
            for part in call.buffers:
                found[call.op] |= {offset // 4 for offset in offsets(part)}
    return found["host_read"] - found["host_write"], found["host_write"], program.gaps


def offsets(part):
    if not part.strided:
        return range(part.lo, part.hi)
    steps = zip(np.indices(part.layout.shape), part.layout.strides, strict=True)
    return (part.layout.offset + sum(index * stride for index, stride in steps)).ravel().tolist()


READS = {
    "p[3]": [3],
    "[1][p[2, ...]]": [2],
    "'text'[: p[2, ...]]": [2],
    "cp.empty(p[2:3])": [2],
    "np.r_[p[:2], 1]": [0, 1],
    "p[-1]": [15],
    "m[1, 2]": [6],
    "m[1][2]": [6],
    "m[:, 1].sum()": [1, 5, 9, 13],
    "p[[1, 2, 7]]": [1, 2, 7],
    "p[np.arange(16) % 5 == 0]": [0, 5, 10, 15],
    "m[[0, 3], 1:3]": [1, 2, 13, 14],
    "m.T.flat[1]": [4],
    "p.flat[2:4]": [2, 3],
    "p.item(5)": [5],
    "m.item(1, 1)": [5],
    "np.take(m, [2], axis=0)": [8, 9, 10, 11],
    "p[:1] and 1": [0],
    "1 if p[2:3] else 0": [2],
    "not p[2:3]": [2],
    "0 <= p[2:3] < 4": [2],
    "a, b = p[4:6]": [4, 5],
    "(a, b), c = p[4:6], p": [4, 5],
    "for a, b in m[:2, :2]: pass": [0, 1, 4, 5],
    "for x in p: break": [0],
    "for x in reversed(p): break": [15],
    "for i, x in zip(range(2), p): pass": [0, 1],
    "next(p.flat)": [0],
    "memoryview(p)[2]": [2],
    "np.frombuffer(p, 'int32', offset=8)[0]": [2],
    "np.asarray(p)[0]": [0],
    "struct.unpack_from('i', p, 8)": [2],
    "ctypes.string_at(p.ctypes.data + 4, 4)": [1],
    "ctypes.c_int32.from_address(p.ctypes.data + 8).value": [2],
    "p.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))[3]": [3],
    "p[:4].view([('a', 'i4'), ('b', 'i4')])['b'].sum()": [1, 3],
} | dict.fromkeys(
    [
        *("p + 1", "-p", "plain * p", "plain + [p]", "[p] + plain", "p == plain", "3 in p"),
        *("plain[:] = p", "plain[p]", "plain += p", "x = 0; x += p", "x = [0]; x += p", "[*p]"),
        *("print({'a': [[p]]})", "f'{[p]}'", "'%s' % (p,)", "'{}'.format(p)", "repr(box)"),
        *("list(p)", "sum(p)", "max(p)", "sum(x for x in [p])", "[x for x in p]", "p.tolist()"),
        *("p.copy()", "p.astype(float)", "m.T.ravel()", "np.array(p)", "np.concatenate([p, p])"),
        *("np.sort(p)", "np.add(p, 1, plain)", "np.sum(a=p)", "np.ndarray.sum(p)", "rng.choice(p)"),
        *("np.add.reduce(p)", "np.copyto(plain, p)", "bytes(p)", "io.BytesIO().write(p)"),
        *("hashlib.sha256(p)", "zlib.crc32(p)", "pickle.dumps(box)", "copy.deepcopy([p])"),
        *("list(map(np.sum, [p]))", "max([p], key=np.sum)", "functools.partial(np.sum, p)()"),
        *(
            "logging.debug('%s', p)",
            "memoryview(p).tobytes()",
            "b''.join([p])",
            "np.linalg.norm(p)",
        ),
    ],
    ALL,
)
WRITES = {
    "p[3] = 1": [3],
    "m[:, 2] = 1": [2, 6, 10, 14],
    "p[2:4] += 1": [2, 3],
    "p[5] += 1": [5],
    "p[[1, 9]] = 1": [1, 9],
    "p.flat[3] = 1": [3],
    "p.put([2], 1)": [2],
    "np.add.at(p, [1, 4], 1)": [1, 4],
    "np.copyto(p, 1, where=np.arange(16) < 2)": [0, 1],
    "memoryview(p)[1] = 1": [1],
    "p[:4].view([('a', 'i4'), ('b', 'i4')])[1]['a'] = 1": [2],
    "io.BytesIO(bytes(8)).readinto(p)": [0, 1],
    "struct.pack_into('i', p, 12, 1)": [3],
    "ctypes.memset(p.ctypes.data + 4, 0, 8)": [1, 2],
    "ctypes.memmove(p.ctypes.data, plain.ctypes.data, 4)": [0],
    "(ctypes.c_int32 * 16).from_address(p.ctypes.data)[7] = 1": [7],
    "ctypes.c_int32.from_buffer(p, 4).value = 1": [1],
    "for row in m[:1]: row[:] = 1": [0, 1, 2, 3],
} | dict.fromkeys(
    [
        *("p += 1", "box.p *= 2", "x = [p]; x[0] -= 1", "p.real = 1", "p.flat = 1", "p[...] = 1"),
        *("p.fill(1)", "p.sort()", "p.byteswap(True)", "np.copyto(dst=p, src=1)", "rng.shuffle(p)"),
        *("np.add(plain, 1, out=p)", "np.add(plain, 1, p)", "np.cumsum(plain, 0, 'int32', p)"),
        *("rng.random(out=p.view('f8'))", "np.random.shuffle(p)", "np.putmask(p, plain, 1)"),
        *("np.divmod(plain, 2, out=(plain, p))", "np.clip(p, 0, 1, p)", "np.ndarray.fill(p, 1)"),
    ],
    ALL,
)
NO_ACCESS = [
    *("p[2:5]", "m[1]", "m.T", "p.real", "p.shape, p.nbytes, len(p)", "p is None", "[p] + [p]"),
    *("p.view('u1')", "np.asarray(p)", "p.ravel()", "np.split(p, 2)", "p.astype('i4', copy=False)"),
    *(
        "np.empty_like(p)",
        "np.shape(p)",
        "np.broadcast_arrays(plain, p)",
        "memoryview(p).cast('B')",
    ),
    *("queue.Queue().put(p)", "dict(a=p)", "[].append(p)", "keep(p)", "list([p])", "a, b = p, p"),
    *("collections.deque([p]).append(p)", "for row in m: pass", "list(m)", "enumerate(p)"),
    *(
        "sorted([p, p], key=len)",
        "next(itertools.cycle([p]))",
        "isinstance(p, list)",
        "p.ctypes.data",
    ),
    *("dataclasses.make_dataclass('A', ['a'])(p)", "collections.namedtuple('A', 'a')(p)"),
    *("ValueError(p)", "heapq.heappush([], (1, p))", "x = []; x += [p]", "copy.copy([p])"),
    "class A:\n def __add__(self, x): self.x = x\nA() + p",
    "class A:\n def __setitem__(self, key, x): self.x = x\nA()[0] = p",
    "collections.UserDict()[0] = p",
    "class A: pass\nsetattr(A(), 'p', p)",
    "difflib.SequenceMatcher(None, plain, plain)",
]


@pytest.mark.parametrize("statement", READS)
def test_a_read_is_seen_with_its_elements(statement, tmp_path):
    assert accesses(statement, tmp_path) == (set(READS[statement]), set(), ())


@pytest.mark.parametrize("statement", WRITES)
def test_a_write_is_seen_with_its_elements(statement, tmp_path):
    assert accesses(statement, tmp_path) == (set(), set(WRITES[statement]), ())


@pytest.mark.parametrize("statement", NO_ACCESS)
def test_storing_passing_and_viewing_are_no_accesses(statement, tmp_path):
    assert accesses(statement, tmp_path) == (set(), set(), ())


@pytest.mark.parametrize(
    ("statement", "reads"),
    [("p.sort()", True), ("p += 1", True), ("rng.shuffle(p)", True), ("p.fill(1)", False)],
)
def test_a_change_in_place_reads_too(statement, reads, tmp_path):
    program, *_ = trace_script(tmp_path / "script.py", [], SETUP + statement)
    assert any(call.op == "host_read" for call in program.calls) == reads


def test_a_script_that_fails_is_never_safe(tmp_path):
    outcome = trace_script(tmp_path / "script.py", [], SETUP + "1 / 0")
    assert isinstance(outcome.own_error, ZeroDivisionError)
    assert lablib.check(outcome.program).verdict == "incomplete"


def test_a_registered_mmap_is_watched(tmp_path):
    statement = """
        file = mmap.mmap(-1, 4096)
        cp.cuda.runtime.hostRegister(np.frombuffer(file, "u1").ctypes.data, 4096, 0)
        file[4:8] = b"abcd"; file.seek(16); file.write(b"abcd"); file.read(4); file[40]
    """
    assert accesses(statement, tmp_path) == ({5, 10}, {1, 4}, ())


@pytest.mark.parametrize(
    "statement",
    [
        "difflib.SequenceMatcher(None, p, p)",
        "difflib.SequenceMatcher(None, [[p]], [])",
        "np.nditer(p)",
        "import shelve; shelve.Shelf({})['key'] = p",
        "ctypes.CFUNCTYPE(None, ctypes.c_void_p)(keep)(p.ctypes.data)",
        "import ast; exec(compile(ast.parse('p[0] = 1'), '<tree>', 'exec'))",
        "s = difflib.SequenceMatcher(None, plain, []); "
        "cp.cuda.runtime.hostRegister(plain.ctypes.data, 64, 0); s.ratio()",
    ],
)
def test_code_that_cannot_be_seen_leaves_a_gap_at_its_line(statement, tmp_path):
    *_, gaps = accesses(statement, tmp_path)
    assert {gap.site.line for gap in gaps} == {SETUP.count("\n") + 1}
