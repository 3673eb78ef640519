"""Syntax that Pythons parse or compile differently. As a script, prints every sample's key."""

import contextlib
import functools
import importlib
import json
import math
import pkgutil
from typing import Any

import lablib.course
from lablib import MiB, experiment
from lablib.recordings.experiments import Experiment

STEPS = [1, 2.5, "three"]


def double(n, factor=2, *, cut=math.floor):
    return cut(n * factor)


@contextlib.contextmanager
def opened():
    yield STEPS


@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1


@experiment
def strings(n=3, width=8):
    return [
        f"{n}",
        f"a{n!r}b{n:>8}c{n:{width}}d{n:>{width}.{n}f}{n:}",
        f"before {n=} and {n = :>4} after {{braces}} \N{MICRO SIGN}\n",
        f"one {n} two{width}",
        rf"\d{n:_>4}{f'{n:02}'}",
        f"""{n}
  {width}""",
        (b"\xff", 1e100, 2j, ..., None),
    ]


@experiment
def comprehensions(size=MiB):
    rows = [double(n) for n in STEPS if n for _ in range(size)]
    return {n: {m for m in rows if (last := m)} for n in rows}, sum(math.e for _ in rows), last


@experiment
def nested(*sizes, scale=2, **options):
    class Box:
        side: int = MiB

        def volume(self) -> Any:
            return self.side**3

    @functools.cache
    def inner(n: Any, /, *, by=lambda n: -n):
        nonlocal sizes
        return by(factorial(n))

    with opened() as steps, contextlib.suppress(KeyError):
        match steps:
            case [1, *rest] if rest:
                del rest[::2]
            case {"a": None, **others}:
                sizes = others
    try:
        assert sizes, "none"
    except* ValueError as errors:
        raise TypeError from errors
    return inner(Box().volume())


def closure(offset):
    def helper():
        return [offset + n for n in STEPS]

    return experiment(lambda: helper())


closed = closure(1)
one, two, outer = experiment(lambda: 1), experiment(lambda: 2), experiment(lambda: lambda: 3)
inner = experiment(outer.__wrapped__())


def requests():
    scopes = {"samples": globals()}
    for module in pkgutil.iter_modules(lablib.course.__path__):
        scopes[module.name] = vars(
            importlib.import_module(f"lablib.course.{module.name}.experiments")
        )
    found = {}
    for where, scope in scopes.items():
        for name, value in scope.items():
            if isinstance(value, Experiment):
                function = value.__wrapped__
                required = function.__code__.co_argcount - len(function.__defaults__ or ())
                found[f"{where}.{name}"] = value.request(*[1] * required)
    return found


def keys():
    return {name: request.key for name, request in requests().items()}


if __name__ == "__main__":
    print(json.dumps(keys(), indent=0))
