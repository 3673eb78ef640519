"""A question that is asked before an experiment, and answered by its result."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lablib.classroom.course import is_an_instructors
from lablib.classroom.statements import run_script
from lablib.errors import BadType, BadValue, LabError
from lablib.recordings import backend, lookup
from lablib.recordings.keys import program_key
from lablib.recordings.result import Source
from lablib.recordings.unrecorded import Unrecorded
from lablib.views import choices
from lablib.views.controls import Output, show_controls
from lablib.views.picture import Bundle, bundle
from lablib.views.unrecorded import order_of
from streamsan.check.model import Verdict
from streamsan.check.report import MEANINGS, Report
from streamsan.program.model import Program

Judge = Callable[[Any], Any]
"""From a result to the option that it bears out, or its number, and then any evidence in words."""

_FRAME = "border-left:4px solid #0072b2;padding:2px 12px"


class Question:
    """Asks for a prediction. No answer is stored: `judge` reads it from what was measured.

    `experiment` gives the result of the question's own experiment, by which a prediction is judged
    whatever the learner has edited. `why` is Markdown that only the reveal and the answer key show:
    one text, or one for each option that may be measured, with None for the others. The pick is
    saved under `name`.
    """

    def __init__(
        self,
        text: str,
        options: Sequence[str],
        judge: Judge,
        why: str | Mapping[Any, str] = "",
        name: str = "",
        experiment: Callable[[], Any] | None = None,
    ) -> None:
        if isinstance(options, str) or len(options) < 2 or not callable(judge):
            raise BadType(
                "A question takes its text, a list of options, and a function that judges.",
                'Write Question("Which?", ["this", "that"], lambda result: ...).',
            )
        self._offered, options = list(options), [str(option) for option in options]
        self.text, self.options, self.why, self.name = text, options, why, name or text
        self._judge, self._experiment = judge, experiment
        self._measured: Any = None
        self._is_from_notebook = False
        self.buttons: Any = None

    @property
    def guess(self) -> str | None:
        """The prediction: the last pick that was made before the first reveal."""
        return self._option("pick")

    @guess.setter
    def guess(self, option: str | None) -> None:
        if not self._revealed:
            self._save(pick=option)
        elif self.guess is None:
            self._save(late_pick=option)

    @property
    def late_guess(self) -> str | None:
        """A pick that was made after the reveal, and does not count."""
        return self._option("late_pick")

    @property
    def record(self) -> choices.Choice:
        """The question and its pick, as a notebook's outputs carry them."""
        asked = {"name": self.name, "question": self.text, "options": list(self.options)}
        return {"pick": None} | self._saved | asked

    def judge_by(self, script: list[tuple[int, str]] | None) -> None:
        """Take the question's own experiment from a notebook's code, as a lesson file does."""
        self._experiment = partial(run_script, script) if script else None
        self._measured, self._is_from_notebook = None, True

    def ask(self, pick: str | None = None) -> "Question":
        """Show the question. Pick with its buttons, or here: `ask("three")`."""
        if pick is not None:
            self.guess = self._option_like(pick)
        return self

    def reveal(self, result: Any = None) -> "Reveal":
        """The learner's prediction beside what the question's own experiment gave."""
        own = self._own(result)
        source: Any = own.source if isinstance(getattr(own, "source", None), Source) else ""
        if source and source.machine is None:
            return Reveal(self, None, "", str(source), unrecorded=_if_unrecorded(own))
        try:
            answer, evidence = self._read(own)
        except (LookupError, TypeError, AttributeError) as error:
            raise BadType(
                f"This result does not answer the question ({type(error).__name__}: {error}).",
                "Pass the result of the experiment that follows the question, with its names kept.",
            ) from None
        self._save(final=True, answer=answer)
        if self.buttons is not None:
            self.buttons.disabled = self.guess is not None
        edit = self._about_the_edit(result, own)
        unrecorded = _if_unrecorded(result) if edit else None
        heading = "Measured" if source else "Answer"
        if isinstance(own, Report | Program):
            heading, source = "The checker says", "by the checker; nothing was measured"
        return Reveal(self, answer, evidence, str(source), edit, unrecorded, heading, own)

    def explanation(self, answer: str) -> str:
        if isinstance(self.why, str):
            return self.why
        return self.why.get(answer) or self.why.get(None, "")

    def _own(self, result: Any) -> Any:
        """The result of the unedited experiment: the learner's if it is that, or else a new one."""
        key = _key(result)
        made_by_hand = key is None and (hasattr(result, "source") or self._is_from_notebook)
        is_the_authors = result is not None and is_an_instructors(Path())
        if self._experiment is None or made_by_hand or is_the_authors:
            return result
        with backend.intercept(lambda request: lookup.look_up(request, [])):
            try:
                own_key = _key(self._experiment())
            except Exception:  # Lifted out of its notebook, the code may fail in any way.
                if self._is_from_notebook:
                    return result
                raise
        if key is None or key != own_key:
            result = self._measured or self._experiment()
        self._measured = result if getattr(result, "live", False) else None
        return result

    def _read(self, result: Any) -> tuple[str, str]:
        judged = self._judge(result)
        option, evidence = judged if isinstance(judged, tuple) else (judged, "")
        for known in (self._offered, self.options, range(len(self.options))):
            if option in known:
                return self.options[list(known).index(option)], evidence
        raise BadValue(
            f"The question's judge gave {option!r}, which is not an option.",
            f"Return one of {', '.join(map(repr, self.options))}, or its index.",
        )

    def _about_the_edit(self, result: Any, own: Any) -> str:
        if result is own or _name(result) is None or _name(result) != _name(own):
            return ""
        opening = "That is the question's own experiment. Your edit of it"
        if hasattr(result, "source") and result.source.machine is None:
            return f"{opening} is {result.source}."
        try:
            answer, evidence = self._read(result)
        except (LookupError, TypeError, AttributeError, ArithmeticError, ValueError, LabError):
            return f"{opening} measures something else."
        return f"{opening} gave: {answer}. {evidence}"

    @property
    def _saved(self) -> choices.Choice:
        return choices.current().get(self.name)

    @property
    def _revealed(self) -> bool:
        return bool(self._saved.get("final"))

    def _option(self, field: str) -> str | None:
        saved = self._saved.get(field)
        return str(saved) if saved in self.options else None

    def _save(self, **changes: Any) -> None:
        choices.current().put(self.record | changes)

    def _option_like(self, typed: object) -> str:
        """The option that was typed in full, or the only one that begins with those words."""
        words = str(typed).strip().lower()
        found = [option for option in self.options if option.lower() == words]
        found = found or [option for option in self.options if option.lower().startswith(words)]
        if len(found) != 1:
            raise BadValue(
                f"{typed!r} does not pick one option.",
                f"Type one of: {', '.join(map(repr, self.options))}.",
            )
        return found[0]

    def __repr__(self) -> str:
        return "\n".join([f"Predict: {self.text}", *(f"  ( ) {option}" for option in self.options)])

    def _ipython_display_(self) -> None:
        import ipywidgets

        status = Output()

        def picked(change: Any) -> None:
            self.guess = change["new"]
            status.show(self._status())

        self.buttons = ipywidgets.RadioButtons(
            options=self.options,
            value=self.guess or self.late_guess,
            disabled=self._revealed and self.guess is not None,
            layout={"width": "auto"},
        )
        self.buttons.observe(picked, "value")
        heading = f'<div style="{_FRAME}"><b>Predict.</b> {html.escape(self.text)}</div>'
        listed = "".join(f"<li>{html.escape(option)}</li>" for option in self.options)
        still = f"{heading}<ul>{listed}</ul>"
        show_controls([ipywidgets.HTML(heading), self.buttons], still, repr(self))
        status.show(self._status())

    def _status(self) -> Bundle:
        text = "No prediction yet."
        if self.guess is not None:
            text = f"Your prediction: {self.guess}."
        elif late := self.late_guess:
            text = f"You picked after the reveal, so it does not count: {late}."
        elif self._revealed:
            text = "You made no prediction before the reveal."
        data = {"text/plain": text, "text/html": f"<b>{html.escape(text)}</b>"}
        return data | {choices.MIME: self.record}, {}


class CheckerQuestion(Question):
    """Asks for the checker's verdict, so it needs no GPU. Reveal it with a program or a report."""

    def __init__(
        self,
        text: str,
        why: str | Mapping[Any, str] = "",
        name: str = "",
        options: Sequence[str] = ("safe", "unpromised", "race", "lifetime", "error"),
    ) -> None:
        super().__init__(text, options, _verdict, why, name)

    def reveal(self, result: Any = None) -> "Reveal":
        if not isinstance(result, Program | Report):
            raise BadType(
                f"The checker judges a program, not {type(result).__name__}.",
                "Write reveal(my_program()), or for real code reveal(lablib.trace(my_function)).",
            )
        return super().reveal(result)


def _verdict(checked: Program | Report) -> tuple[str, str]:
    report = Report(checked) if isinstance(checked, Program) else checked
    if report.verdict is Verdict.INCOMPLETE:
        raise BadValue(f"The checker has no verdict. {report.program.gaps[0][0]}", "Simplify it.")
    findings = [finding.describe(with_fix=False) for finding in report.findings[:1]]
    return str(report.verdict), "".join(findings) or MEANINGS[report.verdict]


def _key(result: Any) -> Any:
    """What tells an edited experiment or program from the question's own."""
    result = result.program if isinstance(result, Report) else result
    return program_key(result) if isinstance(result, Program) else getattr(result, "key", None)


def _name(result: Any) -> Any:
    return getattr(result.program if isinstance(result, Report) else result, "name", None)


def _if_unrecorded(result: Any) -> Unrecorded | None:
    return result if isinstance(result, Unrecorded) else None


@dataclass(frozen=True, repr=False)
class Reveal:
    """`answer` is None where there is no result to judge by.

    `edit` tells of an edited run, and `unrecorded` is that run if it has no result.
    """

    question: Question
    answer: str | None
    evidence: str
    source: str
    edit: str = ""
    unrecorded: Unrecorded | None = None
    heading: str = "Measured"
    result: Any = None

    @property
    def right(self) -> bool | None:
        """None where there is no prediction, or no answer."""
        guess = self.question.guess
        return None if guess is None or self.answer is None else guess == self.answer

    @property
    def why(self) -> str:
        return "" if self.answer is None else self.question.explanation(self.answer)

    def __repr__(self) -> str:
        details = "" if self.unrecorded is None else self.unrecorded.details
        return "\n".join(filter(None, [self._outcome(), self.edit, details]))

    def _outcome(self) -> str:
        if self.answer is None:
            return f"No answer: this experiment is {self.source}."
        yours = {
            True: "You predicted it.",
            False: f"You predicted: {self.question.guess}. The result is different.",
            None: "You made no prediction.",
        }[self.right]
        if self.right is None and (late := self.question.late_guess):
            yours = f"You made no prediction. After the first reveal you picked: {late}."
        lines = [yours, f"{self.heading}: {self.answer}.", self.evidence]
        return "\n".join(filter(None, [*lines, self.source and f"[{self.source}]"]))

    def _ipython_display_(self) -> None:
        tone = {True: "right", False: "wrong", None: "neutral"}[self.right]
        data, metadata = bundle(
            repr(self) if self.unrecorded is None else self._outcome(), tone=tone
        )
        Output().show((data | {choices.MIME: self.question.record}, metadata))
        if self.why:
            Output().show(({"text/markdown": self.why, "text/plain": self.why}, {}))
        if self.unrecorded is not None:
            text = f"{self.edit}\n\n{self.unrecorded.details}".lstrip()
            Output().show(bundle(text, order_of(self.unrecorded)))


def none_some_all(count: int, trials: int) -> int:
    """The option for a count: 0 for none, 2 for four in five or more, 1 between."""
    return 0 if not count else 2 if count >= 0.8 * trials else 1


NONE_SOME_ALL = ["none", "some", "nearly all"]
