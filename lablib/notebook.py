"""What importing lablib changes in a running IPython."""

import sys

from lablib.recordings.result import Result
from lablib.recordings.unrecorded import Unrecorded
from streamsan.play.text import html_if_long
from streamsan.program.builder import Cuda
from streamsan.program.model import Program


def set_up_ipython() -> None:
    """Wrap long results between words, draw unrecorded ones, and make `cuda.` known to the help.

    Shift+Tab and `help` look a name up among the notebook's variables, where a function's
    parameter is not to be found. So the name `cuda` is given a value, if it has none.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    if "cuda" not in shell.user_ns:
        shell.push({"cuda": Cuda()}, interactive=False)
    for sort in (Program, Result):
        shell.display_formatter.formatters["text/html"].for_type(sort, html_if_long)
    shell.display_formatter.ipython_display_formatter.for_type(Unrecorded, _show_with_order)


def _show_with_order(result: Unrecorded) -> None:
    from lablib.views.picture import show
    from lablib.views.unrecorded import order_of

    show(repr(result), order_of(result))
