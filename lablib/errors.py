"""The errors that a learner can meet: the checker's, and those of measuring."""

from streamsan.errors import BadType as BadType
from streamsan.errors import BadValue as BadValue
from streamsan.errors import ExperimentFailed as ExperimentFailed
from streamsan.errors import LabError as LabError
from streamsan.errors import Unavailable as Unavailable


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
