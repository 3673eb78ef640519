"""The class's predictions for each question of a lab, beside the answer."""

from collections import Counter
from typing import NamedTuple

from lablib.views import style
from lablib.views.choices import Choice
from lablib.views.picture import Drawing, wrapped
from streamsan.units import counted

_LINE, _BAR, _LEFT = 0.18, 0.27, 3.0
_MOST_QUESTIONS = 20
_NONE = "no prediction"


class Tally(NamedTuple):
    question: str
    answer: str | None
    counts: dict[str, int]
    undecided: int
    source: str

    @property
    def right(self) -> int:
        return self.counts.get(self.answer or "", 0)

    @property
    def is_missed(self) -> bool:
        """Whether under half of those who predicted were right."""
        return self.answer is not None and 2 * self.right < sum(self.counts.values())

    @property
    def verdict(self) -> str:
        if not (predicted := sum(self.counts.values())):
            return "Nobody made a prediction."
        if self.answer is None:
            return "No saved notebook has the answer."
        advice = " Teach it again." if self.is_missed else ""
        return f"{self.right} of {predicted} predicted it.{advice}"


def tallies(questions: list[Choice], picks: list[dict[str, Choice]]) -> list[Tally]:
    """Counts each question's picks. What `questions` lack is taken from most of the learners."""
    known, found = {question["name"]: question for question in questions}, []
    asked = Counter(name for each in picks for name in each)
    places = {name: max(e[name].get("place", 0) for e in picks if name in e) for name in asked}
    usual = [name for name, _ in asked.most_common(_MOST_QUESTIONS)]
    for name in list(known) or sorted(usual, key=places.__getitem__):
        saved = [each[name] for each in picks if name in each]
        own = known.get(name, {})
        wordings = Counter((c["question"], *c["options"]) for c in ([own] if own else saved))
        text, *options = wordings.most_common(1)[0][0]
        revealed = Counter(c["answer"] for c in saved if c["answer"] in options)
        answer, source = own.get("answer"), own.get("source", "the instructor's saved notebook")
        if answer is None and revealed:
            answer, source = revealed.most_common(1)[0][0], "what most learners' reveals showed"
        counts = {option: sum(c["pick"] == option for c in saved) for option in options}
        found.append(Tally(text, answer, counts, len(picks) - sum(counts.values()), source))
    return found


def predictions(title: str, found: list[Tally]) -> Drawing:
    texts = [wrapped(f"{number}. {tally.question}", 112) for number, tally in enumerate(found, 1)]
    labels = [[wrapped(o, 44) for o in (*tally.counts, _NONE)] for tally in found]
    rows = [_BAR + _LINE * 0.8 * max(label.count("\n") for label in each) for each in labels]
    heads = [_LINE * (text.count("\n") + 2) + 0.1 for text in texts]
    bodies = [row * len(each) for row, each in zip(rows, labels, strict=True)]
    height = 0.95 + sum(heads) + sum(bodies) + 0.25 * len(found)
    figure, top = style.blank(height), height - 0.75
    learners = sum(found[0].counts.values()) + found[0].undecided
    style.heading(figure, f"{title}: what the class predicted")
    style.subtitle(figure, f"From {counted(learners, 'saved notebook')}.")
    if sources := " | ".join(dict.fromkeys(tally.source for tally in found if tally.answer)):
        corner = wrapped(f"Answers: {sources}", 155)
        figure.text(0.995, 0.05 / height, corner, ha="right", size=7, c="0.35", parse_math=False)
    for tally, text, names, head, body in zip(found, texts, labels, heads, bodies, strict=True):
        figure.text(0.012, top / height, text, size=9.5, va="top", parse_math=False)
        top -= head
        colour = style.ALARM if tally.is_missed else "0.25"
        figure.text(0.012, (top + 0.08) / height, tally.verdict, size=9.5, weight="bold", c=colour)
        top -= body
        left = _LEFT / style.WIDTH
        axes = figure.add_axes((left, top / height, 0.98 - left, body / height))
        counts = [*tally.counts.items(), (None, tally.undecided)]
        for y, (option, count) in enumerate(counts):
            is_answer = option is not None and option == tally.answer
            look = style.LOOKS["pinned"]
            fill = look.line if is_answer else style.GOOD if option is None else look.fill
            bar = axes.barh(y, count, 0.7, color=fill, edgecolor="0.4", linewidth=0.6)
            note = f"{count}  ✓ the answer" if is_answer else str(count)
            weight = "bold" if is_answer else "normal"
            axes.bar_label(bar, [note], padding=5, size=9, weight=weight)
        axes.set_yticks(range(len(names)), names, size=9, parse_math=False)
        axes.set(xlim=(0, 1.32 * learners), ylim=(len(names) - 0.5, -0.5), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        top -= 0.25
    return figure, " ".join(f"{tally.question} {tally.verdict}" for tally in found)
