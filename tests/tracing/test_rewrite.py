"""Rewritten code means what it meant."""

import doctest
import importlib.util
import sys
import traceback
import warnings
from pathlib import Path
from types import ModuleType

import pytest

from streamsan.trace.sources import compiled

PRELUDE = """
out = []
def see(x):
    out.append(x)
    return x
class Loud:
    def __init__(self, name, truth=True): self.name, self.truth = name, truth
    def __bool__(self): return see((self.name, self.truth))[1]
    def __lt__(self, other): return see(self.name) and other
    def __del__(self): see("dropped " + self.name)
    def __repr__(self): return self.name
"""
PROGRAMS = {
    "self-tests": """
assert see(1) not in see([2]) and not see(0)
if see(3) not in [3]: raise ValueError
""",
    "order": """
see({})[see(1)] = see(2) + see(3) * see(4)
see([5])[see(0)] += see(6)
see(dict)(see({}), *see([]), a=see(7), **see({"b": 8}))
see(1) in see([2]), see(1) not in see([2]), see(3) < see(2) < see(1)
""",
    "short circuits": """
if Loud("a", False) and Loud("b") or not Loud("c"): pass
x = see(repr((Loud("d", False) and Loud("e")) or Loud("f")))
while (Loud("g") if Loud("h") else 0) and (Loud("i") < Loud("j", False) < Loud("k")): pass
""",
    "lifetimes": """
def drop(x):
    x = None
    see("after")
drop(Loud("argument"))
len([Loud("temporary")]); see("next")
for a, b in ((Loud(n), 0) for n in "xy"):
    del a
    see("in the loop")
""",
    "frames": """
import collections, sys
class A:
    __count = 1
    names = sorted(locals())
    def f(self):
        self.__count += 1
        return self.__count, sorted(locals()), sys._getframe().f_code.co_name
class B(A):
    def f(self): return super().f()
see((A.names, B().f(), collections.namedtuple("P", "x").__module__, sorted(globals())))
""",
    "generators and async": """
import asyncio
def g():
    x = see((yield 1) + (yield 2))
    yield from [max((yield x), 0)]
it = g(); see([next(it), it.send(3), it.send(4), it.send(5)])
async def numbers():
    yield await asyncio.sleep(0, 1) + 1
async def main():
    return [n * 2 async for n in numbers() if n]
see(asyncio.run(main()))
""",
    "match, walrus, decorators and annotations": '''
from functools import wraps
def twice(f): return wraps(f)(lambda *a, **k: f(*a, **k) * 2)
@twice
def f(x: list[int] | None, *, y=1 + 1) -> int:
    """Its docstring."""
    match x:
        case [-1 | 1 + 2j, *rest] if (n := len(rest)) > 0: return n
see((f([-1, 5]), f.__doc__, repr(f.__annotations__), [y := i + 1 for i in range(2)], y))
see(f"{y + 1!r:>{y * 3}} {y=}")
''',
}


def run(code):
    namespace = {"__name__": "sample"}
    exec(code, namespace)
    return list(namespace["out"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_the_same_things_in_the_same_order(name):
    source = PRELUDE + PROGRAMS[name]
    assert run(compiled(source, "sample.py")) == run(compile(source, "sample.py", "exec")) != []


@pytest.mark.parametrize(
    "source",
    ["x = (1 +\n  int('a'))", "(''\n  .strip()\n  .index(\n  'a'))", "x = {}\nx[\n0] += 1"],
)
def test_an_exception_keeps_its_line(source):
    def place(code):
        with pytest.raises((ValueError, KeyError)) as raised:
            exec(code, {})
        frames = traceback.extract_tb(raised.tb)
        return [(f.lineno, f.colno, f.end_colno) for f in frames if f.filename == "sample.py"]

    assert place(compiled(source, "sample.py")) == place(compile(source, "sample.py", "exec"))


def test_a_warning_names_the_users_line():
    with warnings.catch_warnings(record=True, action="always") as caught:
        exec(compiled("import numpy as np\nx = np.zeros(1)\nx / x\nnp.log(x)", "sample.py"), {})
    assert [(w.filename, w.lineno) for w in caught] == [("sample.py", 3), ("sample.py", 4)]


@pytest.mark.parametrize("name", ["difflib", "statistics", "pickletools"])
def test_a_library_module_passes_its_doctests_when_rewritten(name, monkeypatch):
    file, module = importlib.util.find_spec(name).origin, ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    exec(compiled(Path(file).read_bytes(), file), vars(module))
    failed, attempted = doctest.testmod(module, verbose=False)
    assert failed == 0 and attempted > 50
