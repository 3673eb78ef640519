"""Shows widgets so that they are visible only while a kernel stands behind them.

A widget lives in the kernel, so nothing that must last is shown in one. What the learner chose,
and the picture that it gave, go into an ordinary output below the widget.
"""

import atexit
from collections.abc import Sequence
from typing import Any

from IPython import display

from lablib.views.picture import Bundle

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
OURS = "lablib"
"""The key in an output's metadata that marks its widget as having a stand-in."""
HOW_TO_WAKE = (
    "<i>To use this again, click here and choose <b>Run &gt; Run All Above Selected Cell</b>. "
    "When those cells have run, run this one.</i>"
)
"""A new kernel lacks the cell's names, and Run All would reveal the questions further down."""

_STYLE = """<style>
.lablib-controls > .lablib-still, .lablib-controls.jupyter-widgets-disconnected > .lablib-live,
.lablib-controls::before, .lablib-still::before { display: none !important }
.lablib-controls.jupyter-widgets-disconnected > .lablib-still { display: block !important }
.lablib-controls .widget-html-content { line-height: 1.5 }
.lablib-controls .widget-toggle-buttons > div { white-space: normal }
.lablib-controls .widget-radio-box label { padding: 0 6px; border-radius: 3px }
.lablib-controls :is(.widget-toggle-button.mod-active, label:has(input:checked)) {
  background: #0072b2; color: white }
.lablib-controls :is(button, input, .noUi-handle):focus-visible {
  outline: 2px solid #e69f00 !important; outline-offset: 1px }
</style>"""


def show_controls(widgets: Sequence[Any], still_html: str, still_text: str) -> None:
    """The `still` forms stand in for the widgets once the kernel is gone, and when saved."""
    import ipywidgets

    still_html = f"{still_html}<div>{HOW_TO_WAKE}</div>"
    live = ipywidgets.VBox(list(widgets)).add_class("lablib-live")
    still = ipywidgets.HTML(_STYLE + still_html).add_class("lablib-still")
    box = ipywidgets.VBox([live, still]).add_class("lablib-controls")
    # JupyterLab gives a widget this class when its kernel restarts, but not when it is shut down.
    atexit.register(box.add_class, "jupyter-widgets-disconnected")
    view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
    data = {WIDGET_VIEW: view, "text/html": still_html, "text/plain": still_text}
    Output().show((data, {OURS: {}}))


class Output:
    """One ordinary output of a cell. Showing it again replaces it where it is."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, bundle: Bundle) -> None:
        data, metadata = bundle
        if self._handle is None:
            self._handle = display.display(data, metadata=metadata, raw=True, display_id=True)
        else:
            self._handle.update(data, metadata=metadata, raw=True)


def drop_widgets(notebook: Any) -> None:
    """Leave each of our widgets' stand-ins, where a reader would get "model not found"."""
    for cell in notebook.get("cells", []):
        for output in cell.get("outputs", []):
            if OURS in output.get("metadata", {}):
                output["data"].pop(WIDGET_VIEW, None)
