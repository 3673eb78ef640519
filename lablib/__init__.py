from lablib.checker.report import Report as check
from lablib.programs.builder import program
from lablib.units import GiB, KiB, MiB
