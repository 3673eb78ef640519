"""GPU Memory Lab: predict, reproduce and repair CUDA memory faults, with or without a GPU."""

from lablib.api import check, run
from lablib.errors import LabError
from lablib.loading.load import load_file
from lablib.programs.builder import program
from lablib.programs.model import Program
from lablib.recordings.experiments import experiment
from lablib.units import GiB, KiB, MiB

__all__ = [
    "GiB",
    "KiB",
    "LabError",
    "MiB",
    "Program",
    "check",
    "experiment",
    "load_file",
    "program",
    "run",
]
