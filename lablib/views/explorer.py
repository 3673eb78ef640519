"""Controls above a picture. The setting and its picture outlast the kernel."""

import html
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lablib.errors import BadValue, LabError
from lablib.progress_bar import bar_html, shown_by
from lablib.recordings.unrecorded import Unrecorded
from lablib.views import choices as saved
from lablib.views.controls import Output, show_controls
from lablib.views.picture import Bundle, Picture, bundle
from lablib.views.unrecorded import order_of
from streamsan.units import KiB, format_size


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
        self._presented: list[dict[str, Any]] = []

    def present(self, **values: Any) -> "Explorer":
        """Choose the settings that the slides and the answer key show. The notebook is unchanged.

        Give a control one of its values, or a list of them. The others keep their first value.
        Call it again to add more settings.
        """
        self._presented.append(values)
        return self

    def presented(self) -> Iterator[dict[str, Any]]:
        """The settings to present. Only here are they checked, as learners edit the controls."""
        for chosen in self._presented or [{}]:
            lists = {name: values[:1] for name, values in self.choices.items()}
            for name, given in chosen.items():
                offered = self.choices.get(name, [])
                is_several = isinstance(given, list | tuple | range) and given not in offered
                lists[name] = given if is_several else [given]
                if not lists[name] or any(value not in offered for value in lists[name]):
                    raise BadValue(
                        f"The controls have no setting {name}={given!r} to present.",
                        f"Choose from {'; '.join(self._offered())}.",
                    )
            yield from _combinations(lists)

    def combinations(self) -> Iterator[dict[str, Any]]:
        """Every setting of the controls; the first is the one that shows at the start."""
        return _combinations(self.choices)

    def render(self, setting: dict[str, Any]) -> tuple[str, Picture | None]:
        """The text and the picture for one setting."""
        drawn = self.draw(**setting)
        if isinstance(drawn, Unrecorded):
            return repr(drawn), order_of(drawn)
        if isinstance(drawn, Picture):
            return "", drawn
        return repr(drawn), getattr(drawn, "picture", None)

    def caption(self, setting: dict[str, Any]) -> str:
        return "; ".join(f"{name}: {setting_label(name, value)}" for name, value in setting.items())

    def _offered(self) -> list[str]:
        return [
            f"{name}: {' | '.join(setting_label(name, v) for v in values)}"
            for name, values in self.choices.items()
        ]

    @property
    def _name(self) -> str:
        """What tells these controls from a notebook's others, even once their values are edited."""
        code = getattr(self.draw, "__code__", None)
        drawn_by = code.co_names if code else [type(self.draw).__name__]
        return f"{', '.join(self.choices)} for {' '.join(drawn_by)}"

    def _last_setting(self) -> dict[str, Any]:
        """Each control where the learner left it, or else on its first value."""
        left = saved.current().get(self._name).get("setting")
        left = left if isinstance(left, dict) else {}
        return {
            name: next((v for v in values if setting_label(name, v) == left.get(name)), values[0])
            for name, values in self.choices.items()
        }

    def _ipython_display_(self) -> None:
        import ipywidgets

        self.controls = {
            name: _control(name, self.choices[name], value)
            for name, value in self._last_setting().items()
        }
        controls, output = self.controls, Output()
        status = ipywidgets.HTML(layout={"height": "24px"})

        def draw() -> Bundle:
            with shown_by(lambda *state: setattr(status, "value", bar_html(*state))):
                return self.drawn({name: control.value for name, control in controls.items()})

        def redraw(_: Any) -> None:
            try:
                output.show(draw())
            except Exception as error:  # From a callback, it would reach only JupyterLab's log.
                cause = "" if isinstance(error, LabError) else f"{type(error).__name__}: "
                output.show(bundle(f"{cause}{error}"))
                if not isinstance(error, LabError):
                    raise

        rows = []
        for name, control in controls.items():
            control.observe(redraw, "value")
            label = ipywidgets.Label(name, layout={"min_width": "80px"})
            rows.append(ipywidgets.HBox([label, control]))
        offered = self._offered()
        still = f"Controls for {html.escape('; '.join(offered))}"
        show_controls([*rows, status], still, "\n".join(offered))
        first = bundle("")
        try:
            first = draw()
        finally:  # After an error, the controls still need a place to draw in.
            output.show(first)

    def drawn(self, setting: dict[str, Any]) -> Bundle:
        """The output for a setting, which is remembered once it has been drawn."""
        text, picture = self.render(setting)
        data, metadata = bundle(f"{self.caption(setting)}\n{text}".rstrip(), picture)
        labels = {name: setting_label(name, value) for name, value in setting.items()}
        choice = {"name": self._name, "setting": labels}
        saved.current().put(choice)
        return data | {saved.MIME: choice}, metadata


def explore(draw: Callable[..., Any], **choices: Sequence[Any]) -> Explorer:
    """Controls for `draw`: a slider for numbers, buttons for the rest. The first value leads."""
    return Explorer(draw, choices)


def _combinations(choices: dict[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def setting_label(name: str, value: Any) -> str:
    """One value of the control `name`, as the learner sees it."""
    is_size = isinstance(value, int) and (name == "size" or value >= KiB)
    return format_size(value) if is_size else str(value)


def _control(name: str, values: Sequence[Any], start: Any) -> Any:
    import ipywidgets

    numeric = all(isinstance(value, int | float) for value in values)
    ordered = sorted(values) if numeric else values
    options = [(setting_label(name, value), value) for value in ordered]
    if numeric:
        return ipywidgets.SelectionSlider(
            options=options, value=start, continuous_update=False, layout={"width": "440px"}
        )
    return ipywidgets.ToggleButtons(options=options, value=start, style={"button_width": "auto"})
