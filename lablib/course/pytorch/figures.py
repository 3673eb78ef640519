"""Lab 10's figures."""

from statistics import median
from textwrap import dedent

from matplotlib.transforms import blended_transform_factory

from lablib.course.pytorch.experiments import without_comment
from lablib.installation import has_torch
from lablib.recordings.result import Result
from lablib.views.picture import Drawing, show, view
from lablib.views.style import ALARM, INK, LOOKS, Bar, bars, canvas, grid, subtitle, write
from streamsan.check.report import Report
from streamsan.units import counted, format_ms, format_size

_NO_VERDICT = "needs PyTorch", False


def in_words(report: Report) -> None:
    """A training loop's order would make a very long picture."""
    show(repr(report))


def _waits(waits: bool) -> tuple[str, bool]:
    return "waits" if waits else "goes on", waits


@view
def transfers(results: list[Result], size: int) -> Drawing:
    """`results` are those without `non_blocking`, and with it."""
    plain, flagged = results
    rows = {call: [_waits(plain[call]), _waits(flagged[call])] for call in plain}
    title = f"What the CPU does at a transfer of {format_size(size)}, behind a long kernel"
    return grid(title, ["plain", "non_blocking=True"], rows, 2.2)


@view
def blocks(epoch: Result, repair: str) -> Drawing:
    title = f"The block that each batch got. Repair: {repair}"
    figure, axes = canvas(title, 3.7, top=0.65)
    steps = list(enumerate(zip(epoch["blocks"], epoch["seen"], strict=True)))
    for batch, (block, seen) in steps:
        fill, colour = (LOOKS["device"].fill, INK) if seen == batch else (ALARM, "white")
        axes.barh(block, 0.9, 0.85, batch - 0.45, facecolor=fill, edgecolor=INK, linewidth=0.8)
        write(axes, batch, block, f"saw {seen}", 9, color=colour)
    every = range(len(steps))
    axes.set(xticks=every, xlim=(-0.6, len(steps) - 0.4), xlabel="batch given to the model")
    axes.set(yticks=every, ylim=(len(steps) - 0.4, -0.6), ylabel="block of GPU memory")
    wrong, _ = _wrong_batches(epoch)
    told = f"{counted(len(set(epoch['blocks'])), 'block')}. Wrong batches: {wrong}."
    subtitle(figure, told)
    each = "; ".join(f"batch {batch}: block {block}, saw {seen}" for batch, (block, seen) in steps)
    return figure, f"{title}. {told} {each}."


def _wrong_batches(epoch: Result) -> tuple[str, bool]:
    wrong = sum(seen != batch for batch, seen in enumerate(epoch["seen"]))
    return f"{wrong} of {len(epoch['seen'])}", wrong > 0


@view
def repairs(epochs: dict[str, Result], reports: dict[str, Report]) -> Drawing:
    def row(epoch: Result, verdict: str) -> list[tuple[str, bool]]:
        return [
            _wrong_batches(epoch),
            (str(len(set(epoch["blocks"]))), False),
            (format_ms(median(epoch["epoch_ms"])), False),
            (verdict, verdict != "safe") if has_torch() else _NO_VERDICT,
        ]

    rows = {repair: row(epoch, str(reports[repair].verdict)) for repair, epoch in epochs.items()}
    columns = ["wrong batches", "blocks", "median epoch", "checker's verdict"]
    return grid("What each repair costs on the GPU, and its verdict", columns, rows, 1.4)


@view
def lines(measured: Result, report: Report) -> Drawing:
    listed = {without_comment(site.text) for site in report.hidden_waits}
    text = dedent("\n".join(row["line"] for row in measured))
    code = text.replace("  ", "\N{NO-BREAK SPACE}" * 2).splitlines()  # SVG drops plain indents.

    def checked(line: str) -> tuple[str, bool]:
        must_wait = line.strip() in listed
        return ("must wait" if must_wait else "need not", must_wait) if has_torch() else _NO_VERDICT

    rows = {
        line: [_waits(row["waits"]), checked(line)]
        for line, row in zip(code, measured, strict=True)
    }
    title = "What the CPU does at each line of the loop"
    figure, alt = grid(title, ["measured", "checker"], rows, 4.5, 0.26)
    (axes,) = figure.axes
    for label in (each for each in axes.texts if each.get_text() in rows):
        across = blended_transform_factory(figure.transFigure, axes.transData)
        label.set(x=0.012, transform=across, ha="left", family="monospace", size=9)
    return figure, " ".join(alt.split())


@view
def logging(times: dict[int, Result]) -> Drawing:
    rows = []
    for every, result in times.items():
        label = f"every {counted(every, 'step')}" if every > 1 else "every step"
        rows.append(Bar(label, result["step_ms"], "device", format_ms(median(result["step_ms"]))))
    title = "The time of a step, by how often loss.item() is called"
    return bars(title, "median time of a step (ms)", rows, left=1.4)
