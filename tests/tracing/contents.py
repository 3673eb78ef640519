"""Finds the calls that read or write a buffer `p`, by running each on two different contents."""

import array
import builtins
import io
import re
import types
from collections import deque
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np

IMPORTS = """
import array, asyncio, base64, bisect, builtins, cmath, collections, contextlib, copy, dataclasses
import functools, hashlib, heapq, io, itertools, json, math, operator, pprint, queue, random
import statistics, struct, types, weakref, zlib
import numpy as np, numpy.lib.recfunctions
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

@dataclasses.dataclass(order=True)
class Box:
    item: object

def consume(result):
    if type(result) is tuple:
        return [consume(part) for part in result]
    if not isinstance(result, Iterator):
        return result
    items = []
    for item in result:
        items.append(consume(item))
        if len(items) == 8:
            break
    return items
"""
CONTENTS = {
    "vector": (np.array([1, 3, 2, 1]), np.zeros(4, "int64")),
    "matrix": (np.array([[2.0, 1.0], [1.0, 3.0]]), np.zeros((2, 2))),
    "scalar": (np.array(1), np.array(0)),
}
"""`p` holds one or the other. The ordinary array `q` always holds the first."""

DIRECT = ["p", "p, q", "q, p", "p, 1", "1, p", "q, q, p", "p, q, q", "q, out=p", "q, q, out=p"]
IN_CONTAINERS = ["(a := [p, q])", "{'key': p}", "iter([p, q])", "Box(p)"]
FROM_CALLBACKS = ["(p for _ in 'ab')", "lambda *_: p, q", "lambda *_: p, 0, q"]
PYTHONS_OWN = [
    *("(a := [p, q]), q", "(a := [q, q]), p", "(a := [p, q]), 1", "1, (a := [p, q])"),
    *("[p], [q]", "{'key': p}, {'key': q}", "Box(p), Box(q)", "(a := [Box(p), Box(q)])"),
    *("iter([p, q]), q", "'ab', iter([p, q])", "'ab', key=lambda c: p if c == 'a' else q"),
    *("lambda *_: p, 'ab'", "'ab', lambda *_: p", "operator.add, [p, q]", "[p, q], operator.add"),
    *("'q', p", "'q', p, 0, 7", "'q', (a := bytearray(8)), 0, p", "'%s', p", "'%s', [p]"),
]
"""More arguments, which suit the standard library."""
CARRIERS = [
    "functools.partial({function}, {arguments})()",
    "map({function}, *zip([{arguments}]))",
    "itertools.starmap({function}, [[{arguments}]])",
    "ThreadPoolExecutor(1).submit({function}, {arguments}).result()",
    "asyncio.run(asyncio.to_thread({function}, {arguments}))",
]
_PLAIN = (int, float, complex, str, bytes, bytearray, array.array, range, np.number, np.bool_)
_ADDRESS = re.compile(r" at 0x\w+")
_LEFT_OUT = re.compile(
    # These prompt, exit, run other code, or use files.
    r"input|breakpoint|exit|quit|help|copyright|credits|license|exec|eval|compile|main|test|info"
    r"|show_.*|open|chdir|load.*|save.*|dump|.*file.*|genfromtxt|fromregex|memmap|share_memory_"
    # These change what the whole process shares, or ask for a GPU.
    r"|set_.*|seterr.*|setbufsize|use_.*|.*seed|init_num_threads|.*autocast.*|finalize|fork|wait"
    r"|cuda|xpu|ipu|mtia|to|pin_memory|record_stream|get_device_module"
    # These reach memory that is not theirs, or that holds anything at all.
    r"|as_strided.*|.*empty.*|masked_all.*|ndarray|recarray|new|resize_.*|CodeType"
    # These would call their second argument at some later time.
    r"|ref|proxy|ReferenceType"
    # These give the sweep's own variables.
    r"|globals|locals|vars|dir"
)


class Call(NamedTuple):
    code: str
    shape: str


def members(owner, scope):
    """The public callables of a module or of an object, which `owner` is the code for."""
    value = eval(owner, {**scope, "p": scope["wrap"](np.ones((2, 2))), "q": 1})
    for name in sorted(set(getattr(value, "__all__", None) or dir(value))):
        is_module = isinstance(value, types.ModuleType)
        member = getattr(value if is_module else type(value), name, None)
        if callable(member) and not name.startswith("_") and not _LEFT_OUT.fullmatch(name):
            yield (name if value is builtins else f"{owner}.{name}"), member


class Sweep:
    """Runs calls with no tracer. With `torch`, `p` and `q` are tensors."""

    def __init__(self, torch=None):
        self.torch, self.tried = torch, 0
        self.scope = {"torch": torch, "wrap": torch.from_numpy if torch else np.asarray}
        exec(IMPORTS, self.scope)

    def accessing_calls(self, functions, argument_lists, every_carrier=False):
        """Each function's first plain call that accesses `p` is also made through a callback.

        The functions take turns at the carriers, unless each is to have every one.
        """
        for number, function in enumerate(functions):
            found = {each: self.accessing(f"{function}({each})") for each in argument_lists}
            yield from filter(None, found.values())
            first = next((each for each in found if found[each] and "=" not in each), None)
            if first is not None:
                for carrier in CARRIERS if every_carrier else [CARRIERS[number % len(CARRIERS)]]:
                    if call := self.accessing(carrier.format(function=function, arguments=first)):
                        yield call

    def accessing(self, code):
        """The call, with the first shape of `p` for which it reads or writes, run after run."""
        self.tried += 1
        compiled = compile(f"consume({code})", "<sweep>", "eval")
        for shape, (one, other) in CONTENTS.items():
            kept = []  # So that a result that tells only of addresses never comes twice.
            first = self._run(compiled, one, one, kept)
            if first.error is TypeError and shape != "scalar":
                continue
            if first.error in (TypeError, AttributeError):
                break
            second = self._run(compiled, other, one, kept)
            if (first != second or first.wrote) and [second, first, first] == [
                self._run(compiled, contents, one, kept) for contents in (other, one, one)
            ]:
                return Call(code, shape)
        return None

    def _run(self, compiled, contents, plain, kept):
        memory, wrap = contents.copy(), self.scope["wrap"]
        scope = {**self.scope, "p": wrap(memory), "q": wrap(plain.copy())}
        if "random" in compiled.co_names:
            np.random.seed(0)
        if self.torch:
            self.torch.default_generator.manual_seed(0)
        with redirect_stdout(io.StringIO()) as printed:
            try:
                result = eval(compiled, scope)
            except Exception as error:
                return Outcome(type(error), None, False)
        kept.append((scope, result))
        values = [result, printed.getvalue(), *(scope.get(name) for name in "qar")]
        return Outcome(None, self._value(values, memory), memory.tobytes() != contents.tobytes())

    def _value(self, thing, memory, depth=6):
        """Something to compare, in which a view of `memory` is only its shape."""
        if isinstance(thing, _PLAIN):
            return _ADDRESS.sub("", repr(thing))
        if self.torch and isinstance(thing, self.torch.Tensor):
            return self._tensor_value(thing, memory)
        if isinstance(thing, np.ma.MaskedArray):
            parts = [np.asarray(thing), np.ma.getmaskarray(thing)]
        elif isinstance(thing, np.ndarray | memoryview):
            thing = np.asarray(thing)
            if np.may_share_memory(thing, memory):
                return thing.shape
            if not thing.dtype.hasobject:
                return thing.shape, repr(thing.tolist())
            parts = thing.ravel().tolist()
        elif isinstance(thing, dict):
            parts = [*thing, *thing.values()]
        elif isinstance(thing, set | frozenset):  # Its order may depend on its items' addresses.
            parts = sorted(thing, key=repr)
        elif isinstance(thing, list | tuple | deque):
            parts = list(thing)
        elif isinstance(thing, io.BytesIO | io.StringIO):
            return thing.closed or thing.getvalue()
        elif hasattr(type(thing), "hexdigest") and thing.digest_size:
            return thing.hexdigest()
        else:
            parts = [] if callable(thing) else list(getattr(thing, "__dict__", {}).values())
        return type(thing), depth and [self._value(part, memory, depth - 1) for part in parts]

    def _tensor_value(self, tensor, memory):
        if tensor.layout != self.torch.strided or tensor.is_nested or tensor.is_quantized:
            return tensor.layout
        if tensor.untyped_storage().data_ptr() == memory.ctypes.data:
            return tensor.shape
        return tensor.shape, repr(tensor.tolist())


class Outcome(NamedTuple):
    error: type | None
    value: object
    wrote: bool
