"""GPU Memory Lab: predict, reproduce and repair CUDA memory faults, with or without a GPU."""

from lablib.api import check, play, run, trace
from lablib.errors import LabError
from lablib.loading.load import load_file
from lablib.notebook import set_up_ipython
from lablib.recordings.experiments import experiment
from streamsan import extensions
from streamsan.program.builder import Cuda, program
from streamsan.program.model import Program
from streamsan.units import GiB, KiB, MiB

__all__ = [
    "Cuda",
    "GiB",
    "KiB",
    "LabError",
    "MiB",
    "Program",
    "check",
    "experiment",
    "load_file",
    "play",
    "program",
    "run",
    "trace",
]

extensions.STAND_INS["lablib.gpu"] = "lablib.tracing.gpu"
set_up_ipython()
