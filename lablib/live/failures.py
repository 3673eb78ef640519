"""Turns an exception in the worker into a cause and a remedy."""

import errno
import re
import traceback

from lablib.errors import (
    CudaError,
    ExperimentFailed,
    LabError,
    NoRoom,
    OutOfMemory,
    Refused,
    Unavailable,
    Unusable,
)
from lablib.installation import OLD_DRIVER
from streamsan.wording import brief

_NO_MEMORY = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY")
_NO_FEATURE = ("cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED")
# The patterns are tried in order on the error's text. That is first put in lower case and stripped
# of underscores, because the runtime and the driver spell the same status differently.
_LAUNCH_FAILURES = [
    (
        r"gpu-architecture|nvrtcerrorinvalidoption|nobinaryforgpu|nokernelimage",
        "This CUDA version cannot compile for this GPU.",
        "For a GTX 10xx or older, install the cuda12 extra in place of cuda13. "
        "For a new GPU, upgrade the extra.",
    ),
    (
        r"ptxversion|invalidptx|invalidimage|invalidkernelimage|insufficientdriver|newerdriver"
        r"|jitcompilernotfound",
        "The driver is too old for the compiled kernels.",
        OLD_DRIVER,
    ),
    (
        r"open source file|cuda headers|\.h\b.*(not found|no such file)|nvrtc-builtins",
        "NVRTC lacks its CUDA headers or libraries.",
        "Install the cuda12 or cuda13 extra again, or set CUDA_PATH to a CUDA toolkit.",
    ),
    (
        r"devices?unavailable|alreadyinuse|notpermitted|notlicensed",
        "The GPU is busy, or closed to this process.",
        "Stop the program that holds it, or check its compute mode with nvidia-smi.",
    ),
    (
        r"memoryallocation|outofmemory|of free gpu memory",
        "The GPU's memory is full.",
        "Stop other programs and notebooks that hold GPU memory.",
    ),
]


def cannot_launch(error: Exception) -> Unusable:
    """Why a first, trivial kernel did not compile or run."""
    said = f"{type(error).__name__} {error}".lower().replace("_", "")
    for pattern, cause, remedy in _LAUNCH_FAILURES:
        if re.search(pattern, said):
            return Unusable(cause, remedy)
    return Unusable(
        f"A test kernel does not run ({status_of(error) or brief(error)}).",
        "Update the driver, and install the cuda12 or cuda13 extra again.",
    )


def status_of(error: BaseException) -> str:
    """The name of the CUDA status behind one of our errors or of CuPy's, or ""."""
    if isinstance(error, CudaError):
        return error.code
    named = re.match(r"cudaError\w+|CUDA_ERROR_\w+", str(error))
    return named[0] if named else ""


def is_a_lack(error: BaseException) -> bool:
    """Whether the machine lacks the memory or the feature, so that no code is at fault."""
    return isinstance(error, Unavailable | NoRoom) or status_of(error) in _NO_MEMORY + _NO_FEATURE


def explain(error: BaseException, caller: str) -> LabError:
    """An exception as a short message that names the first line outside the file `caller`."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != caller]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" on line {own[-1].lineno}, {own[-1].line}".removesuffix(", ") if own else ""
    detail = str(error).strip()[:600].rstrip(".")
    cause = f"{type(error).__name__}{where}{detail and ': '}{detail}."
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.ENOSPC)
    if is_full or isinstance(error, MemoryError) or status_of(error) in _NO_MEMORY:
        return OutOfMemory(cause, "Use a smaller size.")
    if isinstance(error, OSError) or status_of(error):
        return Refused(cause, "Check that line's arguments, and that this machine allows the call.")
    return ExperimentFailed(cause, "Mend that line, and run the cell again.")
