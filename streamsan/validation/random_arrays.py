"""Random programs that only make arrays, drop them, and call functions that need workspace."""

import random
from typing import Literal, NamedTuple

from streamsan.units import KiB, MiB

ITEM_SIZE = 8
_STEPS = 40
_MOST_ARRAYS = 16
_SCALES = (64, 8 * KiB, MiB, 2 * MiB, 9 * MiB, 24 * MiB)
_LARGEST_OPERAND = 2 * MiB
"""A trace would take long to sort more."""
_SETUP = {
    "cupy": "import cupy as cp, cupyx; total = cp.empty((), 'int64'); "
    "streams = [cp.cuda.Stream(non_blocking=True) for _ in range({streams})]",
    "torch": "import torch; total = torch.empty((), dtype=torch.int64, device='cuda'); "
    "values, order = (total.new_empty({items}) for _ in range(2)); "
    "streams = [torch.cuda.Stream() for _ in range({streams})]",
}
_WITH_STREAM = {"cupy": "with {}: ", "torch": "with torch.cuda.stream({}): "}
_EMPTY = {
    ("cupy", "device"): "cp.empty({}, 'int64')",
    ("cupy", "pinned"): "cupyx.empty_pinned({}, 'int64')",
    ("torch", "device"): "torch.empty({}, dtype=torch.int64, device='cuda')",
    ("torch", "pinned"): "torch.empty({}, dtype=torch.int64, pin_memory=True)",
}
_EMPTY_CACHE = {
    "cupy": "cp.get_default_memory_pool().free_all_blocks()",
    "torch": "torch.cuda.empty_cache()",
}
_CALLS = {
    "cupy": (
        "{a}.sort()",
        "cp.cumsum({a}, out={a})",
        "{a}.sum(out=total)",
        "{a}.max(out=total)",
        "{a}.argmax(out=total)",
        "cp.add({a}[1:], {a}[:-1], out={a}[1:])",
    ),
    "torch": (
        "torch.sort({a}, out=(values[: len({a})], order[: len({a})]))",
        "torch.cumsum({a}, 0, out=values[: len({a})])",
        "{a}.cumsum_(0)",
        "torch.sum({a}, 0, out=total)",
        "torch.argmax({a}, 0, out=total)",
    ),
}


class Array(NamedTuple):
    name: str
    memory: str
    size: int


class Step(NamedTuple):
    """One line. A drop's `recorded` is the stream that it gives to `record_stream`, if any."""

    action: Literal["make", "drop", "call", "other"]
    code: str
    array: Array = Array("", "", 0)
    recorded: str = ""


def random_steps(library: str, seed: int) -> list[Step]:
    """Most of a program's arrays are of one scale, so that they split and merge the same blocks."""
    rng = random.Random(seed)
    scale = rng.choice(_SCALES)
    last_stream = 32 if library == "torch" and seed % 4 == 3 else 1
    streams = ["streams[0]", f"streams[{last_stream}]"]
    setup = _SETUP[library].format(streams=last_stream + 1, items=_LARGEST_OPERAND // ITEM_SIZE)
    steps, alive, made = [Step("other", setup)], list[Array](), 0

    def make(memory: str, size: int, stream: str) -> None:
        nonlocal made
        items = max(2, size // ITEM_SIZE)
        array = Array(f"a{made}", memory, items * ITEM_SIZE)
        code = f"{array.name} = {_EMPTY[library, memory].format(items)}"
        steps.append(Step("make", _WITH_STREAM[library].format(stream) + code, array))
        alive.append(array)
        made += 1

    def drop(array: Array) -> None:
        alive.remove(array)
        code, recorded = f"del {array.name}", ""
        if library == "torch" and array.memory == "device" and rng.random() < 0.25:
            recorded = rng.choice(streams)
            code = f"{array.name}.record_stream({recorded}); {code}"
        steps.append(Step("drop", code, array, recorded))

    if rng.random() < 0.6:
        make("device", min(4 * scale, _SCALES[-1]), streams[0])
        drop(alive[0])
    for _ in range(_STEPS):
        (action,) = rng.choices(["make", "drop", "call", "empty"], [8, 6, 3, 1])
        (stream,) = rng.choices(streams, [3, 1])
        operands = [a for a in alive if a.memory == "device" and a.size <= _LARGEST_OPERAND]
        if action == "make" and made < _MOST_ARRAYS:
            most = scale if rng.random() < 0.7 else rng.choice(_SCALES)
            make("pinned" if rng.random() < 0.2 else "device", rng.randint(1, most), stream)
        elif action == "drop" and alive:
            drop(rng.choice(alive))
        elif action == "call" and operands:
            call = rng.choice(_CALLS[library]).format(a=rng.choice(operands).name)
            steps.append(Step("call", _WITH_STREAM[library].format(stream) + call))
        elif action == "empty":
            steps.append(Step("other", _EMPTY_CACHE[library]))
    return steps
