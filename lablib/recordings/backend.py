"""The one place that chooses between measuring a result and looking it up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from lablib import settings
from lablib.errors import BadValue, CudaError, NoRoom, Refused, Unavailable, Unusable
from lablib.recordings.lookup import look_up
from lablib.recordings.request import Request
from lablib.recordings.result import Result

MODES = ("auto", "live", "recorded")

Answer = Callable[[Request], Result]
_interceptor: ContextVar[Answer | None] = ContextVar("interceptor", default=None)


def mode() -> str:
    setting = settings.text("LABLIB_MODE") or "auto"
    if setting.lower() not in MODES:
        raise BadValue(f"LABLIB_MODE is {setting!r}.", f"Set it to one of {', '.join(MODES)}.")
    return setting.lower()


def obtain(request: Request) -> Result:
    """Measures, or looks up, as the mode says. In `auto`, what cannot run here is looked up."""
    if answer := _interceptor.get():
        return answer(request)
    if mode() == "recorded":
        return look_up(request)
    from lablib.recordings.measuring import measure  # Recorded mode never loads `lablib.live`.

    try:
        result = measure(request)
    except Unavailable as lack:
        if mode() == "live":
            raise Unavailable(
                f"LABLIB_MODE is live, but {request.name} cannot run here. {lack.cause}",
                f"{lack.remedy} With LABLIB_MODE=auto the recording stands in.",
            ) from None
        return _fall_back(request, lack.cause, lack.remedy if isinstance(lack, Unusable) else "")
    except (NoRoom, CudaError, Refused) as refusal:
        # A call that is recorded has worked elsewhere, so the cause lies with this machine.
        if mode() == "auto" and (recorded := _fall_back(request, refusal.cause)):
            return recorded
        raise
    if result.crash == "SIGKILL" and mode() == "auto":
        return _fall_back(request, "The worker was killed, probably for want of memory.") or result
    return result


def _fall_back(request: Request, why: str, remedy: str = "") -> Result:
    result = look_up(request)
    return replace(result, source=replace(result.source, why=why, remedy=remedy))


@contextmanager
def intercept(answer: Answer) -> Iterator[None]:
    """Let `answer` take the requests that the block makes. Other threads are not affected."""
    token = _interceptor.set(answer)
    try:
        yield
    finally:
        _interceptor.reset(token)
