"""The Python state of host functions. One runs at once in a trace, and later on a GPU.

Until the CPU has waited for it, a line that looks at what it changed, or changes what it looks at,
has an outcome that depends on timing, and so is not followed.
"""

import ast
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import (
    BuiltinMethodType,
    FrameType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from streamsan.program.calls import HOST_WAITS
from streamsan.program.model import Gap, Site
from streamsan.program.origin import nested_codes
from streamsan.program.packages import acts_unseen, is_own, is_own_module, names_in
from streamsan.trace.log import Log
from streamsan.trace.sites import cell_value, locals_of
from streamsan.trace.syntax import last_name, statement_at

Place = tuple[int, Hashable]
"""The id of a dict and a key, the id of another collection and None, or 0 and a closure's name."""

_COLLECTIONS = (list, tuple, set, deque)
_QUEUES_ONE = ("launch_host_func", "add_callback")
_WAITS = ("get", "wait", "result", "join", "acquire", "task_done")
"""Anything else that is done with a queue, a future or an event depends on timing."""
_MOST_OBJECTS = 1000


class _Reachable:
    """All that a function can reach by the names in its code."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.cells: list[tuple[str, Any]] = []
        self.holders: dict[int, Any] = {}
        self.signals: dict[int, Any] = {}
        self.opaque: dict[int, Any] = {}
        """The objects that cannot be looked into, such as files, and so count as changed."""
        self.names: set[str] = set()
        self._is_namespace: set[int] = set()
        self._function = function
        while self._explore():
            pass

    def _explore(self) -> bool:
        """Whether it found new names, which may lead further in the namespaces that it has seen."""
        known, pending, met = len(self.names), [self._function], dict[int, Any]()
        self.cells.clear()
        while pending and len(met) < _MOST_OBJECTS:
            if id(value := pending.pop()) not in met:
                met[id(value)] = value
                pending += self._parts(value)
        return len(self.names) > known

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType):
            cells = list(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
            parts = [*(cell_value(cell) for _, cell in cells), value.__defaults__]
            if not is_own(value.__code__.co_filename):
                return parts
            self.cells += cells
            self.names.update(n for code in nested_codes(value.__code__) for n in code.co_names)
            return parts + self._namespace(value.__globals__)
        if isinstance(value, MethodType | BuiltinMethodType | MethodWrapperType):
            return [value.__self__, getattr(value, "__func__", None)]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, (dict, *_COLLECTIONS)):
            self.holders[id(value)] = value
            return list(value.values() if isinstance(value, dict) else value)
        if value is logging:
            return [logging.root]
        if isinstance(value, logging.Logger):
            return _logged_to(value)
        if _is_users(value):
            methods = [getattr(type(value), name, None) for name in (*self.names, "__call__")]
            return self._namespace(names_in(value)) + [m for m in methods if callable(m)]
        if type(value).__module__.startswith(("queue", "_queue", "threading", "concurrent")):
            self.signals[id(value)] = value
        elif _has_hidden_state(value):
            self.opaque[id(value)] = value
        return []

    def _namespace(self, names: dict[str, Any]) -> list[Any]:
        self.holders[id(names)] = names
        self._is_namespace.add(id(names))
        return [names[name] for name in self.names & names.keys()]

    def contents(self) -> dict[Place, object]:
        """It holds no object but numbers, so that it keeps no array alive."""
        found: dict[Place, object] = {(0, name): _mark(cell_value(c)) for name, c in self.cells}
        for number, holder in self.holders.items():
            if not isinstance(holder, dict):
                found[number, None] = list(map(_mark, holder))
                continue
            keys = self.names & holder.keys() if number in self._is_namespace else holder
            found.update({(number, key): _mark(holder[key]) for key in keys})
        return found


@dataclass
class _Queued:
    stream: int
    call: int
    state: _Reachable
    changed: set[Place]
    contents: dict[Place, object]
    shared: set[str | Path]
    """The files that it used, and the modules with a state of their own."""


class HostFunctions:
    def __init__(self, log: Log) -> None:
        self._log, self._is_inside = log, False
        self.pending: list[_Queued] = []
        self._last_site = Site("", 0, "")
        self._shared: set[str | Path] = set()

    @property
    def is_active(self) -> bool:
        return self._is_inside or bool(self.pending)

    def note_call(self, module: str, name: str) -> None:
        package = module.partition(".")[0].lstrip("_")
        if "random" in module or "environ" in name or name == "getenv":
            self._share("random" if "random" in module else "os.environ")
        elif acts_unseen(module) or package in ("shelve", "sqlite3"):
            self._share(package)

    def on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if self.is_active and event.startswith(("open", "os.", "shutil.", "sqlite3.")) and args:
            if event in ("os.putenv", "os.unsetenv"):
                self._share("os.environ")
            elif isinstance(args[0], str | os.PathLike):
                self._share(Path(args[0]).absolute())

    def _share(self, thing: str | Path) -> None:
        if self._is_inside:
            self._shared |= {thing, *(thing.parents if isinstance(thing, Path) else ())}
            return
        if any(thing in each.shared and self._is_pending(each) for each in self.pending):
            self._log.not_followed(
                f"This uses {getattr(thing, 'name', thing)}, and so does a host function that may "
                "not have run yet. Wait for its stream first."
            )

    def run(self, function: Callable[[], object], stream: int) -> None:
        """Runs what the log's next call stands for."""
        self._look_for_changes()
        state = _Reachable(function)
        before, self._is_inside, self._shared = state.contents(), True, set()
        try:
            function()
        finally:
            self._is_inside = False
        after = state.contents()
        changed = {place for place in before | after if before.get(place) != after.get(place)}
        for other in self.pending:
            other.contents = other.state.contents()
            are_shared = changed & other.changed or state.signals.keys() & other.state.signals
            if other.stream != stream and are_shared:
                self._log.not_followed("Host functions of two streams change the same variable.")
        self.pending.append(
            _Queued(stream, len(self._log.calls), state, changed, after, self._shared)
        )

    def before_statement(self, frame: FrameType) -> None:
        if self._is_inside:
            return
        self._look_for_changes()
        self._last_site = self._log.site()
        if self.pending:
            scope = frame.f_globals, locals_of(frame), frame.f_code
            for chain, is_handed_on in _chains(statement_at(frame), scope):
                if self._is_changed(chain, is_handed_on, scope):
                    self._log.not_followed(
                        f"This looks at {ast.unparse(chain)}, which is changed by a host function "
                        "that may not have run yet. Wait for its stream first."
                    )

    def _is_pending(self, queued: _Queued) -> bool:
        """Leaves a gap if it may be over only by the chance of another thread's wait."""
        if self._log.completion.is_pending(queued.stream, queued.call):
            return True
        calls = self._log.calls[queued.call :]
        if any(c.op in HOST_WAITS and (c.thread or 0) != (calls[0].thread or 0) for c in calls):
            reason = "Another thread waits for the GPU while this host function is pending."
            self._log.gaps[Gap(reason, calls[0].site)] = None
        return False

    def _look_for_changes(self) -> None:
        self.pending[:] = filter(self._is_pending, self.pending)
        for each in self.pending:
            now = each.state.contents()
            if any(now.get(place) != mark for place, mark in each.contents.items()):
                reason = "This changes what a host function uses, which may not have run yet."
                self._log.gaps[Gap(reason, self._last_site)] = None
            each.contents = now

    def _is_changed(self, chain: ast.expr, is_handed_on: bool, scope: Any) -> bool:
        changed = set().union(*(each.changed for each in self.pending))
        places, value = _follow(chain, *scope)
        if isinstance(value, BuiltinMethodType | MethodWrapperType):
            value = value.__self__
        if any(id(value) in each.state.signals for each in self.pending):
            return isinstance(chain, ast.Attribute) and chain.attr not in _WAITS
        if not is_handed_on and any(id(value) in each.state.opaque for each in self.pending):
            return True
        if not is_handed_on and not isinstance(value, FunctionType | MethodType):
            whole = _Reachable(lambda: value)
            whole.names.update(key for _, key in changed if isinstance(key, str))
            whole._explore()
            places += [place for place in changed if place[0] in whole.holders]
        return not changed.isdisjoint(places)


def _chains(statement: ast.AST | None, scope: Any) -> Iterator[tuple[ast.expr, bool]]:
    """Each longest `a.b[c]` of a statement's own line, and whether it is only passed on."""
    blocks = ("body", "orelse", "cases")
    fields = ast.iter_fields(statement) if statement else ()
    pending = [
        (part, False) for name, field in fields if name not in blocks for part in _nodes(field)
    ]
    if isinstance(statement, ast.While) and all(map(_only_waits, statement.body)):
        return
    for node, is_handed_on in pending:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            yield node, is_handed_on or isinstance(node.ctx, ast.Store)
            while isinstance(node, ast.Attribute | ast.Subscript):
                pending += [(node.slice, False)] if isinstance(node, ast.Subscript) else []
                node = node.value
            pending += [] if isinstance(node, ast.Name) else [(node, False)]
        elif not isinstance(node, ast.Lambda):
            if isinstance(node, ast.Call):
                is_handed_on = last_name(node) in _QUEUES_ONE or _is_own_code(node.func, scope)
            passes = isinstance(node, ast.Call | ast.Tuple | ast.keyword)
            pending += [(part, passes and is_handed_on) for part in ast.iter_child_nodes(node)]


def _nodes(field: object) -> list[ast.AST]:
    parts = field if isinstance(field, list) else [field]
    return [part for part in parts if isinstance(part, ast.AST)]


def _only_waits(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Pass) or last_name(getattr(statement, "value", None)) == "sleep"
    )


def _is_own_code(node: ast.expr, scope: Any) -> bool:
    value = _follow(node, *scope)[1]
    return isinstance(value, FunctionType) and is_own(value.__code__.co_filename)


def _follow(node: ast.expr, outer: Any, local: Any, code: Any) -> tuple[list[Place], Any]:
    """The places that an expression goes through, and the last value that is known on its way."""
    if isinstance(node, ast.Constant):
        return [], node.value
    if isinstance(node, ast.Name):
        if node.id in code.co_cellvars + code.co_freevars:
            return [(0, node.id)], local.get(node.id)
        holder = local if node.id in local else outer
        return [(id(holder), node.id)], holder.get(node.id)
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return [], None
    places, owner = _follow(node.value, outer, local, code)
    if isinstance(node, ast.Attribute) and _is_users(owner):
        value = names_in(owner).get(node.attr, getattr(type(owner), node.attr, None))
        return [*places, (id(names_in(owner)), node.attr)], value
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name | ast.Constant):
        key = _follow(node.slice, outer, local, code)[1]
        if isinstance(owner, dict) and isinstance(key, int | str):
            return [*places, (id(owner), key)], owner.get(key)
    return places, owner


def _is_users(value: object) -> bool:
    module = sys.modules.get(type(value).__module__)
    is_instance = not isinstance(value, type) and (module is None or is_own_module(module))
    return (
        is_instance
        or isinstance(value, SimpleNamespace)
        or (isinstance(value, ModuleType) and is_own_module(value))
    )


def _logged_to(logger: logging.Logger | None) -> list[object]:
    """The streams that a logger writes to, which other code may read."""
    streams = []
    while logger:
        streams += [getattr(handler, "stream", None) for handler in logger.handlers]
        logger = logger.parent if logger.propagate else None
    return streams


def _has_hidden_state(value: object) -> bool:
    """An array's accesses are seen, and a logger's order does not matter."""
    if isinstance(value, Iterator | np.random.Generator | np.random.RandomState):
        return value not in (sys.stdout, sys.stderr)
    is_code = isinstance(value, type | ModuleType)
    module = type(value).__module__
    return not is_code and (acts_unseen(module) or module in ("random", "socket", "sqlite3"))


def _mark(value: object) -> object:
    return repr(value) if isinstance(value, int | float) else id(value)
