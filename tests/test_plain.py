import enum
import json
import math
from pathlib import Path

import numpy as np
import pytest

from lablib.errors import BadType
from lablib.plain import plain


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, 2.0, "3", None, True), [1, 2.0, "3", None, True]),
        ({1: range(2)}, {"1": [0, 1]}),
        (np.eye(2, dtype=np.uint8), [[1, 0], [0, 1]]),
        ([np.float64(1), np.int8(2), np.False_, np.str_("a")], [1.0, 2, False, "a"]),
        ([enum.IntEnum("Status", "A").A, enum.StrEnum("Kind", "B").B], [1, "b"]),
    ],
)
def test_a_value_becomes_what_json_would_give_back(value, expected):
    assert repr(plain(value)) == repr(expected) == repr(json.loads(json.dumps(plain(value))))


@pytest.mark.parametrize(
    "value",
    [{1}, b"x", 1j, Path(), len, np.uint8, math.nan, np.array([np.inf]), np.float32("nan")],
)
def test_anything_else_is_refused_however_deep(value):
    with pytest.raises(BadType, match=r"^The answer "):
        plain({"rows": [value]}, "The answer")
