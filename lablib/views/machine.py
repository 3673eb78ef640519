"""A machine's facts in words, for `lablib doctor` and for lab 00."""

from lablib.recordings.features import FEATURES, OF_THE_MACHINE
from lablib.recordings.format import Machine
from lablib.recordings.result import Result
from lablib.tables import table
from streamsan.units import format_size


def machine_check(result: Result) -> str:
    """The machine behind a result, and whether that is this one."""
    machine = result.source.machine
    return repr(result) if machine is None else f"{table(describe(machine))}\n[{result.source}]"


def describe(machine: Machine) -> list[tuple[str, str]]:
    link = "not reported; nvidia-smi -q may show it"
    if machine.pcie:
        link = f"PCIe {machine.pcie[0]} x{machine.pcie[1]}"
    rows = [
        ("GPU", f"{machine.gpu}, {format_size(machine.memory)}"),
        ("Driver", f"{machine.driver} (CUDA {machine.cuda})"),
        ("CuPy", machine.cupy),
        ("Link", link),
    ]
    for name in OF_THE_MACHINE:
        feature, present = FEATURES[name], name in machine.features
        rows.append(
            ("Has", feature.what) if present else ("Lacks", f"{feature.what}. {feature.remedy}")
        )
    return rows
