"""What a lab asks for: one call of an experiment, or one run of a program."""

from dataclasses import dataclass
from typing import Any

from lablib.jobs import Job
from lablib.recordings.fingerprints import fingerprint
from streamsan.program.model import Program


@dataclass(frozen=True)
class Request:
    """It can be pickled. The fields from `needs` on are the options of `lablib.experiment`."""

    name: str
    key: str | None
    """None if the result cannot be recorded."""
    arguments: dict[str, Any]
    job: Job
    code: Any = None
    """The `keys.identity` of the job's function."""
    needs: frozenset[str] = frozenset()
    seconds: float = 60
    fresh: bool = False
    earlier_versions: bool = False

    @property
    def program(self) -> Program | None:
        program = self.job.arguments.get("program")
        return program if isinstance(program, Program) else None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.code)
