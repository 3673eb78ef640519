import pytest

from lablib.samples import spread
from lablib.tables import render


def test_a_list_of_like_dicts_is_a_table_whatever_the_order_of_their_keys():
    rows = [{"route": "mmap", "size": 2048}, {"size": 1, "route": "read, copy"}]
    assert render(rows).splitlines() == [
        "route       size",
        "mmap        2 KiB",
        "read, copy  1 B",
    ]


def test_nested_values_follow_the_flat_ones():
    value = {"by_kind": [{"waited": True}], "copy_ms": 1.5, "gap": None}
    assert render(value) == "copy  1.5 ms\ngap   -\n\nby kind:\nwaited\nyes"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"copy_ms": [5, 1, 3, 2, 4]}, "copy  3 ms (middle half 2 to 4 ms)"),
        ({"copy_ms": [1, None]}, "copy  1 ms, -"),
        ({"copy_ms": []}, "copy"),
        ([1234567, 1234567.0, 0.123456, 1e300], "1,234,567, 1,234,567, 0.1235, 1e+300"),
        ([False, "False"], "no, False"),
        ([0] * 1000, "0, " * 12 + "... (1,000 in all)"),
        ([{"a": 1}, {"b": 2}], "{'a': 1}, {'b': 2}"),
        ({}, ""),
        ([], ""),
    ],
)
def test_cells(value, text):
    assert render(value) == text


def test_a_spread_stays_within_its_samples_and_ignores_an_outlier():
    assert spread([2.0]) == (2, 2, 2)
    assert spread([0.0, 4.0]) == (1, 2, 3)
    assert spread([1, 2, 3, 4, 1000]) == (2, 3, 4)
