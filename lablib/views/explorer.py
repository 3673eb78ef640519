"""Controls above a picture. A saved notebook keeps the first picture, as a plain image."""

import html
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lablib.errors import BadValue, LabError
from lablib.units import KiB, format_size
from lablib.views.picture import SHOWN_WIDTH, Picture
from lablib.worker.progress import bar_html, shown_by


class Explorer:
    """`draw` takes one value of each control, and returns a picture or a run that has one."""

    def __init__(self, draw: Callable[..., Any], choices: dict[str, Sequence[Any]]) -> None:
        for name, values in choices.items():
            if not isinstance(values, list | tuple | range) or not values:
                raise BadValue(
                    f"The control {name} has no values.", f"Give it a list: {name}=[...]."
                )
        try:
            inspect.signature(draw).bind(**choices)
        except TypeError as error:
            raise BadValue(
                f"The controls do not fit the function: {error}.",
                "Name each control after one of its arguments.",
            ) from None
        self.draw, self.choices = draw, choices
        self.controls: dict[str, Any] = {}

    def combinations(self) -> Iterator[dict[str, Any]]:
        """Every setting of the controls; the first is the one that shows at the start."""
        for values in itertools.product(*self.choices.values()):
            yield dict(zip(self.choices, values, strict=True))

    def render(self, setting: dict[str, Any]) -> tuple[str, Picture | None]:
        """The text and the picture for one setting."""
        drawn = self.draw(**setting)
        return (
            ("", drawn)
            if isinstance(drawn, Picture)
            else (repr(drawn), getattr(drawn, "picture", None))
        )

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        import ipywidgets

        self.controls = {name: _control(name, values) for name, values in self.choices.items()}
        self.status = ipywidgets.HTML(layout={"height": "24px"})
        self.display = ipywidgets.HTML()
        text, picture = self.render(next(self.combinations()))
        image = self._put(text, picture)
        for control in self.controls.values():
            control.observe(self._redraw, "value")
        rows = [
            ipywidgets.HBox([ipywidgets.Label(name, layout={"min_width": "80px"}), control])
            for name, control in self.controls.items()
        ]
        box = ipywidgets.VBox([*rows, self.status, self.display])

        offered = [
            f"{name}: {' | '.join(setting_label(name, v) for v in values)}"
            for name, values in self.choices.items()
        ]
        plain = "\n".join(filter(None, [*offered, text, picture.alt if picture else ""]))
        bundle = {**box._repr_mimebundle_(), "text/plain": plain}
        return (bundle | {"image/png": image}, picture.metadata()) if picture else (bundle, {})

    def _redraw(self, _: Any) -> None:
        setting = {name: control.value for name, control in self.controls.items()}
        try:
            with shown_by(lambda *state: setattr(self.status, "value", bar_html(*state))):
                self._put(*self.render(setting))
        except Exception as error:  # Raised from a callback, it would reach only JupyterLab's log.
            cause = "" if isinstance(error, LabError) else f"{type(error).__name__}: "
            self._put(f"{cause}{error}", None)
            if not isinstance(error, LabError):
                raise

    def _put(self, text: str, picture: Picture | None) -> str:
        image = picture.base64() if picture else ""
        markup = ""
        if picture:
            markup = (
                f'<img src="data:image/png;base64,{image}" alt="{html.escape(picture.alt)}" '
                f'style="width:{SHOWN_WIDTH}px;max-width:100%">'
            )
        style = "line-height:1.35;white-space:pre-wrap;font-family:var(--jp-code-font-family)"
        self.display.value = markup + (
            f'<pre style="{style}">{html.escape(text)}</pre>' if text else ""
        )
        return image


def explore(draw: Callable[..., Any], **choices: Sequence[Any]) -> Explorer:
    """Controls for `draw`: a slider for numbers, buttons for the rest. Each starts on its first."""
    return Explorer(draw, choices)


def setting_label(name: str, value: Any) -> str:
    """One value of the control `name`, as the learner sees it."""
    is_size = isinstance(value, int) and (name == "size" or value >= KiB)
    return format_size(value) if is_size else str(value)


def _control(name: str, values: Sequence[Any]) -> Any:
    import ipywidgets

    numeric = all(isinstance(value, int | float) for value in values)
    common = {
        "options": [
            (setting_label(name, value), value) for value in (sorted(values) if numeric else values)
        ],
        "value": values[0],
    }
    if numeric:
        return ipywidgets.SelectionSlider(
            **common, continuous_update=False, layout={"width": "440px"}
        )
    return ipywidgets.ToggleButtons(**common, style={"button_width": "auto"})
