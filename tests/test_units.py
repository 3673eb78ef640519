import math

import numpy as np
import pytest

from lablib.errors import BadType, BadValue
from streamsan.units import GiB, KiB, MiB, byte_count, duration_ms, format_ms, format_size, gb_per_s


def test_numpy_numbers_become_pythons_own():
    assert repr((byte_count(np.int64(4)), duration_ms(np.float32(0.5)))) == "(4, 0.5)"


@pytest.mark.parametrize(
    ("value", "error"),
    [(0, BadValue), (-1, BadValue), (MiB / 2, BadType), ("4", BadType), (True, BadType)],
)
def test_a_bad_size_is_shown_with_an_example(value, error):
    with pytest.raises(error, match=rf"{value}.*4 \* MiB"):
        byte_count(value)


@pytest.mark.parametrize(
    ("value", "error"),
    [(-1, BadValue), (math.nan, BadValue), (201, BadValue), ("1", BadType), (True, BadType)],
)
def test_a_bad_time_is_shown(value, error):
    with pytest.raises(error, match=str(value)):
        duration_ms(value, limit=200)


def test_a_time_may_be_zero_or_the_limit():
    assert [duration_ms(ms, limit=200) for ms in (0, 200)] == [0, 200]


def test_sizes_are_binary_and_rates_decimal():
    sizes = [format_size(size) for size in (0, 1023, KiB, 2.25 * MiB, 80 * GiB)]
    assert sizes == ["0 B", "1023 B", "1 KiB", "2.25 MiB", "80 GiB"]
    assert gb_per_s(10**9, 500) == 2


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        (0, "0 µs"),
        (0.00234, "2.34 µs"),
        (0.1, "0.1 ms"),
        (999.4, "999 ms"),
        (999.6, "1 s"),
        (-5, "-5 ms"),
    ],
)
def test_a_time_has_three_figures_in_a_unit_that_suits(ms, text):
    assert format_ms(ms) == text


def test_a_notebook_shows_an_error_without_a_traceback():
    assert BadValue("Too large.", "Halve it.")._render_traceback_() == [
        "BadValue: Too large.",
        "Halve it.",
    ]
