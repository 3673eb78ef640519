"""The errors that a learner can meet: the checker's, and those of measuring."""

from streamsan.errors import BadType, BadValue, ExperimentFailed, LabError, Unavailable

__all__ = [
    "BadRecording",
    "BadType",
    "BadValue",
    "CudaError",
    "ExperimentFailed",
    "LabError",
    "NoRoom",
    "NotRecorded",
    "OutOfMemory",
    "Refused",
    "Unavailable",
    "Unusable",
]


class NoRoom(BadValue):
    """A size beyond the memory that is free."""


class Unusable(Unavailable):
    """The GPU cannot be used until the user mends something, so results show the remedy."""


class NotRecorded(LabError):
    """A value was asked of a result that no recording holds."""


class BadRecording(LabError):
    """A recording file cannot be read."""


class Refused(ExperimentFailed):
    """CUDA or the operating system refused a call that an experiment made."""


class OutOfMemory(Refused, NoRoom):
    """The call was refused for want of memory or of disk space."""


class CudaError(LabError):
    """A CUDA call failed. `code` is the status's name, such as `cudaErrorInvalidValue`."""

    code = ""
    call = ""
