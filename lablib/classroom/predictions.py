"""A question that is asked before an experiment, and answered by its result."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lablib.errors import BadType

Judge = Callable[[Any], tuple[int, str]]
"""From a result to the number of the option that it bears out, and the evidence in words."""


class Question:
    """No answer is stored: `judge` reads it from what was measured. `why` is for the answer key."""

    def __init__(self, text: str, options: Sequence[str], judge: Judge, why: str) -> None:
        self.text, self.options, self.why = text, options, why
        self._judge = judge
        self.guess: str | None = None
        self.first_answer: str | None = None

    def ask(self) -> "Question":
        self.guess = self.first_answer = None
        return self

    def reveal(self, result: Any) -> "Reveal":
        """The learner's prediction beside what happened."""
        source = getattr(result, "source", None)
        if source is not None and source.machine is None:
            return Reveal(self, None, "", str(source))
        try:
            option, evidence = self._judge(result)
        except (KeyError, TypeError, AttributeError) as error:
            raise BadType(
                f"This result does not answer the question ({type(error).__name__}: {error}).",
                "Pass the result of the experiment that follows the question, with its names kept.",
            ) from None
        self.first_answer = self.first_answer or self.options[option]
        return Reveal(self, self.options[option], evidence, str(source))

    def __repr__(self) -> str:
        return "\n".join([f"Predict: {self.text}", *(f"  ( ) {option}" for option in self.options)])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        import ipywidgets

        self.buttons = ipywidgets.RadioButtons(
            options=self.options, value=None, layout={"width": "auto"}
        )
        self.buttons.observe(lambda change: setattr(self, "guess", change["new"]), "value")
        heading = ipywidgets.HTML(
            f'<div style="line-height:1.5"><b>Predict.</b> {html.escape(self.text)}</div>'
        )
        frame = {"border_left": "4px solid #0072b2", "padding": "4px 12px"}
        box = ipywidgets.VBox([heading, self.buttons], layout=frame)
        return {**box._repr_mimebundle_(), "text/plain": repr(self)}


@dataclass(frozen=True, repr=False)
class Reveal:
    """`answer` is None where there is no result to judge by."""

    question: Question
    answer: str | None
    evidence: str
    source: str

    def __repr__(self) -> str:
        if self.answer is None:
            return f"No answer: this experiment is {self.source}."
        guess = self.question.guess
        yours = "You made no prediction."
        if guess is not None:
            yours = "You predicted it." if guess == self.answer else f"You predicted: {guess}."
        if self.answer != self.question.first_answer:
            yours = (
                f"The question's own experiment gave: {self.question.first_answer}. This differs."
            )
        return f"{yours}\nMeasured: {self.answer}.\n{self.evidence}\n[{self.source}]"


def none_some_all(count: int, trials: int) -> int:
    """The option for a count: 0 for none, 2 for four in five or more, 1 between."""
    return 0 if not count else 2 if count >= 0.8 * trials else 1


NONE_SOME_ALL = ["none", "some", "nearly all"]
