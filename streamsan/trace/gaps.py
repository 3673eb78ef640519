"""The kinds of gap that other code tells apart, so that none has to know a gap's wording."""

from streamsan.program.model import Gap, Stop


class NotFollowed(BaseException):
    """The run cannot go on. The log holds the gap, so catching this hides nothing."""


class NoTorch(Stop):
    """The code imports PyTorch, which is not installed."""


class WrongTorch(Gap):
    """This version of PyTorch cannot be followed. The reason names one that can."""


class NoCudaCall(Gap):
    """The run made no CUDA call, so there was nothing to check."""


class DependsOnVersion(Gap):
    """The versions of CuPy do different things here."""


class TimeLimit(Stop):
    """The run was stopped at its limit of seconds."""


class MemoryLimit(Stop):
    """The run was stopped at its limit of memory."""


class CallLimit(Stop):
    """The run was stopped at its limit of CUDA calls."""
