"""What a run's polls are told. A GPU may say "not yet" for as long as the code has another way on.

The first run says "done". A repeat says "not yet" at its `slow` lines: three times, or if it is
`stubborn`, until the code only goes round in circles.
"""

import ast
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from streamsan.program.model import Site
from streamsan.trace.call_log import CallLog
from streamsan.trace.sites import locals_of
from streamsan.trace.syntax import Tree, expression_at, last_name, tree_of

_POLLS = {"query", "done", "eventQuery", "streamQuery", "cudaEventQuery", "cudaStreamQuery"}
_OF_THREADS = ("is_alive", "wait")
_RAISE_WHEN_LATE = ("get", "get_nowait", "result", "timeout", "wait_for")
"""These of queues, futures and asyncio are polls too, where they have a time limit."""
_FEW, _MANY_IN_A_ROW = 3, 50
_CIRCLES, _SECONDS_IN_CIRCLES, _SECONDS_OF_COUNTING = 200, 1.0, 3.0
"""These seconds are processor time, which a busy machine does not stretch."""
_HOUR = 3600


@dataclass
class _Streak:
    """The refusals at one line since it was last told "done"."""

    began: float = field(default_factory=time.process_time)
    states: set[Hashable] = field(default_factory=set)
    circles: int = 0


class Polls:
    def __init__(self, slow: Collection[Site] | None = (), stubborn: bool = False) -> None:
        """With None for `slow`, every line is."""
        self.slow, self.stubborn = slow, stubborn
        self.open: dict[Site, None] = {}
        """The lines at which either answer was possible, and may matter."""
        self.refused = Counter[Site]()
        self.has_given_in = False
        self._fixed: dict[tuple[Site, int], bool | None] = {}
        self._asked: dict[Hashable, list[float]] = defaultdict(list)
        self._streaks: dict[Site, _Streak] = defaultdict(_Streak)
        self._circling: set[Site] = set()
        self._tested: dict[tuple[str, int], list[ast.expr]] = {}
        self._skipped_seconds, self._is_refusing = 0, False

    def answer(self, log: CallLog, work: Hashable) -> bool:
        """Whether the current line's poll finds this pending work done."""
        site, frames = log.site(), log.sites.frames()
        place = site, frames[0].f_lasti if frames else 0
        if place not in self._fixed:
            self._fixed[place] = _only_answer(*expression_at(frames[0])) if frames else None
        if (done := self._fixed[place]) is not None:
            return done
        self.open[site] = None
        if self.slow is not None and site not in self.slow:
            return True
        self.refused[site] += 1
        (times := self._asked[site, work]).append(time.process_time())
        if self.stubborn:
            done = self._is_stuck(log, frames, times)
        else:
            done = len(times) > _FEW or not self.refused[site] % _MANY_IN_A_ROW
        self.has_given_in |= done
        self._is_refusing = not done
        return done

    def _is_stuck(self, log: CallLog, frames: list[FrameType], times: list[float]) -> bool:
        """The code is not stuck while a number that its loops test keeps taking new values."""
        site = log.site()
        streak, state = self._streaks[site], tuple(map(self._tested_values, frames))
        self._skipped_seconds += _HOUR if len(times) > 1 else 0
        streak.circles += state in streak.states
        streak.states.add(state)
        if times[-1] - times[0] > _SECONDS_OF_COUNTING:
            log.not_followed(
                "This loop may give up on its poll, after more rounds than were tried."
            )
        elif streak.circles < (_FEW if site in self._circling else _CIRCLES) and (
            streak.circles < _FEW or times[-1] - streak.began < _SECONDS_IN_CIRCLES
        ):
            return False
        self._circling.add(site)
        del self._streaks[site]
        return True

    def _tested_values(self, frame: FrameType) -> Hashable:
        place = frame.f_code.co_filename, frame.f_lineno
        if place not in self._tested:
            self._tested[place] = _tested_in_loops(tree_of(frame), frame.f_lineno)
        scope = locals_of(frame)
        values = (_value(node, scope, frame.f_globals) for node in self._tested[place])
        return tuple(value for value in values if isinstance(value, int | float))

    def clocks(self) -> dict[int, Callable[..., Any]]:
        """For a stubborn run, functions of `time` by which each deadline passes without a wait."""

        def read(clock: Callable[[], float], per_second: int) -> float:
            return clock() + self._skipped_seconds * per_second

        def sleep(seconds: float) -> None:
            time.sleep(0 if self._is_refusing else seconds)

        clocks: dict[int, Callable[..., Any]] = {id(time.sleep): sleep}
        for name in ("time", "monotonic", "perf_counter"):
            for clock, per_second in (getattr(time, name), 1), (getattr(time, f"{name}_ns"), 10**9):
                clocks[id(clock)] = partial(read, clock, per_second)
        return clocks


def _only_answer(tree: Tree, poll: ast.AST | None) -> bool | None:
    """The answer that stands for both, if the code does the same after either."""
    if poll is not None and last_name(poll) in _RAISE_WHEN_LATE:
        tries = [node for node in tree.around(poll) if isinstance(node, ast.Try | ast.With)]
        return all(_only_tries_again(tree, each) for each in tries) or None
    if poll is None or last_name(poll) not in (*_POLLS, *_OF_THREADS):
        return None
    if last_name(poll) in _POLLS and tree.is_only_printed(poll):
        return False
    test = poll
    while _has_one_condition(tree.parents[test]):
        test = tree.parents[test]
    statement = tree.parents[test]
    if isinstance(statement, ast.While) and _is_idle(tree, statement.body):
        return True
    if not isinstance(statement, ast.If) or statement.orelse:
        return None
    match tree.parents[statement], statement.body, ast.unparse(test):
        case ast.While(ast.Constant(), body), [ast.Break() | ast.Return()], _:
            return _is_idle(tree, [other for other in body if other is not statement]) or None
        case _, [ast.Expr(ast.Call(ast.Attribute(owner, "synchronize")))], text:
            name = ast.unparse(owner)
            return text in (f"not {name}.query()", f"not {name}.done") or None
    return None


def _only_tries_again(tree: Tree, block: ast.Try | ast.With) -> bool:
    """Whether a block lets an exception through, or goes on to the next round of a `while`."""
    if isinstance(block, ast.With):
        return all(last_name(item.context_expr) != "suppress" for item in block.items)
    is_in_loop = isinstance(tree.parents[block], ast.While)
    lasts = (handler.body[-1] for handler in block.handlers)
    return all(
        isinstance(s, ast.Raise) or (is_in_loop and isinstance(s, ast.Continue)) for s in lasts
    )


def _has_one_condition(node: ast.AST) -> bool:
    """As `not poll()`, `poll()[0] != 0` and `all(poll() for ...)` have."""
    if isinstance(node, ast.Call):
        return last_name(node) in ("all", "bool", "int")
    return isinstance(node, ast.UnaryOp | ast.Compare | ast.Subscript | ast.GeneratorExp)


def _is_idle(tree: Tree, body: list[ast.stmt]) -> bool:
    """Whether a loop's rounds only let time pass, or count themselves for a message."""
    for statement in body:
        match statement:
            case ast.Pass() | ast.Continue() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Call() as call) if last_name(call) == "sleep":
                pass
            case ast.AugAssign(ast.Name(), _, ast.Constant() as step) if tree.is_only_printed(step):
                pass
            case _:
                return False
    return True


def _tested_in_loops(tree: Tree, line: int) -> list[ast.expr]:
    """The variables of the loops around a line, and what the tests in those loops look at."""
    tests: list[ast.expr] = []
    for loop in tree.nodes:
        if isinstance(loop, ast.For | ast.While) and loop.lineno <= line <= (loop.end_lineno or 0):
            tests += [vars(node)["test"] for node in ast.walk(loop) if hasattr(node, "test")]
            if isinstance(loop, ast.For) and last_name(loop.iter) != "count":
                tests.append(loop.target)
    return [node for test in tests for node in ast.walk(test) if isinstance(node, ast.expr)]


def _value(node: ast.expr, scope: dict[str, Any], outer: dict[str, Any]) -> object:
    """A variable's or an attribute's value, found without running any code."""
    if isinstance(node, ast.Name):
        return scope.get(node.id, outer.get(node.id))
    if isinstance(node, ast.Attribute):
        return getattr(_value(node.value, scope, outer), "__dict__", {}).get(node.attr)
    is_date = isinstance(node, ast.Call) and last_name(node) in ("now", "utcnow")
    return time.monotonic() if is_date else None
