"""`@lablib.experiment`: a function of real CUDA calls, run on the GPU or found in a recording."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, overload

from lablib.errors import BadType, BadValue
from lablib.jobs import Job
from lablib.plain import plain
from lablib.recordings.backend import obtain
from lablib.recordings.features import FEATURES
from lablib.recordings.keys import experiment_key, identity
from lablib.recordings.request import Request
from lablib.recordings.result import Result
from streamsan.units import byte_count

P = ParamSpec("P")


class Experiment(Generic[P]):
    def __init__(self, function: Callable[P, Any], **options: Any) -> None:
        if not inspect.isfunction(function):
            raise BadType(
                f"lablib.experiment takes a function, not {type(function).__name__}.",
                "Write @lablib.experiment above a def.",
            )
        self._function, self._options = function, options
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result:
        return obtain(self.request(*args, **kwargs))

    def request(self, *args: P.args, **kwargs: P.kwargs) -> Request:
        function, arguments = self._function, self._bind(args, kwargs)
        code = identity(function)
        key, job = experiment_key(code, arguments), Job.of(function, arguments)
        return Request(function.__name__, key, arguments, job, code, **self._options)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        signature = inspect.signature(self._function, follow_wrapped=False)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            name = self._function.__name__
            raise BadType(
                f"{name}: {error}.", f"It takes {', '.join(signature.parameters) or 'nothing'}."
            ) from None
        bound.apply_defaults()
        if "size" in bound.arguments:
            byte_count(bound.arguments["size"])
        return {name: plain(value) for name, value in bound.arguments.items()}


@overload
def experiment(function: Callable[P, Any], /) -> Experiment[P]: ...
@overload
def experiment(
    *,
    needs: Iterable[str] = (),
    fresh: bool = False,
    seconds: float = 60,
    varies: Iterable[str] = (),
    earlier_versions: bool = False,
) -> Callable[[Callable[P, Any]], Experiment[P]]: ...
def experiment(
    function: Any = None,
    /,
    *,
    needs: Iterable[str] = (),
    fresh: bool = False,
    seconds: float = 60,
    varies: Iterable[str] = (),
    earlier_versions: bool = False,
) -> Any:
    """Run a function in the GPU's worker process, or look its result up in a recording.

    The function does its own imports, and takes and returns plain data. An argument named `size`
    must be a number of bytes.

    needs: the features that it uses. On a machine that lacks one, the recorded result is shown.
    fresh: use a worker of its own, for code that changes the process or depends on its state.
    seconds: how long it may run without reporting progress.
    varies: has no effect.
    earlier_versions: accept a result that was recorded for an earlier version of the code.
    """
    needs = frozenset([needs] if isinstance(needs, str) else needs)
    if unknown := sorted(needs - FEATURES.keys()):
        raise BadValue(f"{unknown[0]!r} is not a feature.", f"Use {', '.join(FEATURES)}.")
    make = functools.partial(
        Experiment,
        needs=needs,
        fresh=fresh,
        seconds=seconds,
        earlier_versions=earlier_versions,
    )
    return make if function is None else make(function)
