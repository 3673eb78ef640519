"""What a traced run may do outside its process. It does so once, and never with made-up values."""

import sys
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import FrameType

import psutil

from streamsan.program.guard import STARTS_A_PROCESS, Effect, Guard
from streamsan.program.packages import acts_unseen
from streamsan.trace.backups import Backups
from streamsan.trace.log import Log
from streamsan.trace.syntax import expression_at, last_name

_MEASURES = (
    *("elapsed", "clock", "gpu_times", "time_call", "memory", "mem_", "meminfo"),
    *("_name", "properties", "attribute", "capability", "utiliz", "power", "temperature"),
)
"""A function with one of these in its name gives the user's line a figure that a trace made up."""


class _MadeUp(Enum):
    KERNEL = "The values of a kernel that cannot be run are made up"
    FIGURE = "The GPU's times, name and memory figures are made up"


class Outside:
    """Stops a run before an effect that it must not have.

    The code could act unseen by what it `shares` from before the run, such as an open file, and by
    an `unaudited` module. Each of these completes "the code ...".
    """

    def __init__(self, log: Log, may_act: bool, shares: str = "", unaudited: str = "") -> None:
        self._log, self._may_act = log, may_act
        self.guard = Guard(self._before)
        self.guard.discards_temporaries = not may_act
        self._shares, self._unaudited = shares, unaudited
        self._refused = ""
        """What a repeat was about to do when it was stopped."""
        self._made_up: _MadeUp | None = None
        self._is_lost = False
        """Whether a kernel's values have got to where they are no longer followed."""
        self._writes_unseen = "" if _only_plots(unaudited) else unaudited
        self._judged: set[tuple[str, int, int]] = set()
        self._backups = Backups()
        self._open_at_stop: set[Path] | None = None
        log.on_unknown_values, log.on_figure = self._unknown_values, self._figure
        log.on_lost_values = self._lost_values

    @property
    def runs_once(self) -> str:
        leftovers = "uses pinned memory from before its run" if self._log.has_leftovers else ""
        unseen = self._shares or self._unaudited
        return self._refused or self.guard.first_effect or unseen or leftovers

    @property
    def has_made_up(self) -> bool:
        return bool(self._made_up)

    def finish(self) -> str:
        """If made-up values stopped the run, it gives back the files that it could not replace.

        Returns a sentence that says so, or nothing.
        """
        lost = [] if self._open_at_stop is None else self._backups.put_back(self._open_at_stop)
        self._backups.discard()
        if not lost:
            return ""
        more = f" and {len(lost) - 1} more" if lost[1:] else ""
        return f"The run had removed or emptied {lost[0].name}{more}, which was undone."

    def imported(self, module: str) -> None:
        if acts_unseen(module):
            if not self._may_act:
                self._before(Effect(_uses(module)))
            self._unaudited = self._unaudited or _uses(module)
        if module.partition(".")[0] in sys.stdlib_module_names:  # Its calls are not all noted.
            self.note_call(module)

    def note_call(self, module: str) -> None:
        """A package that acts unseen and is in use must not meet values that have been lost."""
        if not self._writes_unseen and acts_unseen(module) and not _only_plots(_uses(module)):
            self._writes_unseen = _uses(module)
        if self._is_lost:
            self._lost_values()

    def note_decision_by_nan(self) -> None:
        if self._log.has_made_up_time:
            self._log.not_followed(
                "This decides by a time of the GPU's, and a trace has none: its times are NaN."
            )

    def given_nan(self, function: str) -> None:
        """A time that was made up is NaN, so it is known wherever it goes."""
        if acts_unseen(function.rpartition(".")[0]):
            self._before(Effect(f"calls {function}"))

    def _before(self, effect: Effect) -> None:
        if not self._may_act:
            self._refused = effect.does
            self._log.stop(f"A second run was stopped before the code {effect.does}.")
        if self._made_up:
            self._stop(self._made_up, f"before the code {effect.does}")
        if effect.destroys and any(b.unknown and b.data is not None for b in self._log.blocks):
            self._stop(_MadeUp.KERNEL, f"before the code {effect.does}")
        if effect.destroys and effect.path:
            with self.guard.looking_away(), suppress(OSError):  # As when it cannot be read.
                self._backups.keep(effect.path)

    def _unknown_values(self) -> None:
        if self._made_up is not _MadeUp.KERNEL:
            self._release(_MadeUp.KERNEL, self._shares)

    def _lost_values(self) -> None:
        self._is_lost = True
        if self._writes_unseen:
            self._stop(_MadeUp.KERNEL, f"here, because the code {self._writes_unseen}")

    def _figure(self) -> None:
        frames = self._log.sites.frames()
        if frames and not self._made_up and self._may_leave(frames[0]):
            self._release(_MadeUp.FIGURE, self._shares)  # `given_nan` guards unaudited modules.

    def _may_leave(self, frame: FrameType) -> bool:
        """Whether this line asks for a figure and does more than print it. Each is judged once."""
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti
        if place in self._judged:
            return False
        self._judged.add(place)
        tree, node = expression_at(frame)
        is_asked_for = any(word in last_name(node).lower() for word in _MEASURES)
        return node is not None and is_asked_for and not tree.is_only_printed(node, True)

    def _release(self, what: _MadeUp, unseen: str) -> None:
        """Lets made-up values reach the code, unless it has a way out that is open already."""
        if way_out := unseen or self._still_open():
            self._stop(what, f"here, because the code {way_out}")
        self._made_up, self.guard.discards_temporaries = what, True

    def _still_open(self) -> str:
        effects = self.guard.effects
        files = _open_files() if effects else ()
        return next((e.does for e in effects if e.path in files or _may_go_on(e)), "")

    def _stop(self, what: _MadeUp, when: str) -> None:
        if self._open_at_stop is None:
            self._open_at_stop = _open_files()
        self._log.stop(
            f"The run was stopped {when}. {what.value}, and must not leave the process. "
            "Do that before they are fetched, or leave it out for the check."
        )


def _may_go_on(effect: Effect) -> bool:
    """Whether an effect that is on no file may still carry values out."""
    if effect.does == STARTS_A_PROCESS:
        return bool(psutil.Process().children())
    return not effect.path


def _uses(module: str) -> str:
    return f"uses {module.partition('.')[0]}, whose effects cannot be seen"


def _only_plots(does: str) -> bool:
    """Matplotlib may open a window unseen, but it writes its files through Python."""
    return does.startswith(("uses matplotlib,", "uses mpl_toolkits,"))


def _open_files() -> set[Path]:
    """Those that are open for writing. Only Linux tells the mode."""
    files = psutil.Process().open_files()
    return {Path(file.path) for file in files if getattr(file, "mode", "w") != "r"}
