"""Controls, without a browser: what they display, and what they remember."""

import pytest
from IPython import display

import lablib
from lablib import MiB
from lablib.classroom import explore
from lablib.course.stale import experiments as stale
from lablib.course.stale import figures as show
from lablib.views import choices
from lablib.views.controls import WIDGET_VIEW, drop_widgets


@pytest.fixture
def outputs(monkeypatch):
    """What a notebook would hold."""
    shown = []

    class Handle(dict):
        def update(self, data, metadata, **_):
            self["data"], self["metadata"] = data, metadata

    def add(data, metadata, **_):
        shown.append(Handle(data=data, metadata=metadata))
        return shown[-1]

    monkeypatch.setattr(display, "display", add)
    return shown


def opened(*sizes):
    explorer = explore(lambda size: show.spellings(stale.stale_by_spelling(size), size), size=sizes)
    explorer._ipython_display_()
    return explorer.controls["size"]


def test_a_setting_outlasts_its_controls_and_an_edit_of_their_values(outputs):
    opened(MiB, 4).value = 4
    assert outputs[-1]["data"][choices.MIME]["setting"] == {"size": "4 B"}
    assert opened(MiB, 4, 64 * MiB).value == 4
    assert opened(MiB, 64 * MiB).value == MiB


def test_other_controls_of_the_same_name_have_a_setting_of_their_own(outputs):
    opened(MiB, 4).value = 4
    other = explore(lambda size: str(size), size=[MiB, 4])
    other._ipython_display_()
    assert other.controls["size"].value == MiB


def test_an_error_shows_in_place_of_the_picture_and_its_setting_is_not_kept(outputs):
    opened(MiB, 0).value = 0
    assert "must be above zero" in outputs[-1]["data"]["text/plain"]
    assert "image/png" not in outputs[-1]["data"]
    assert opened(MiB, 0).value == MiB


def test_an_error_at_the_first_setting_is_raised(outputs):
    with pytest.raises(lablib.LabError, match="must be above zero"):
        opened(0, MiB)


def test_saving_drops_our_widgets_and_nobody_elses(outputs):
    opened(MiB)
    theirs = {"data": {WIDGET_VIEW: {}}, "metadata": {}}
    drop_widgets({"cells": [{"outputs": [*outputs, theirs, {"text": "printed"}]}, {}]})
    assert [WIDGET_VIEW in output["data"] for output in [*outputs, theirs]] == [False, False, True]
    assert "Run All Above Selected Cell" in outputs[0]["data"]["text/html"]


def test_a_control_without_values_is_refused():
    with pytest.raises(lablib.LabError, match="size has no values"):
        explore(print, size=[])
