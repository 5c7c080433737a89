from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import PositiveInt

from volley.config.document import Unquoted
from volley.config.values import WrongTypeError, convert

NOISE = Literal["gaussian", "none"]
SWITCH = Literal["auto", "on", "off"]
WIDTHS = tuple[PositiveInt, ...]


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (float, Unquoted("1e-3"), 0.001),
        (float, Unquoted(".5"), 0.5),
        (float, 2, 2.0),
        (float, np.float32(0.5), 0.5),
        (int, Unquoted("1e6"), 1_000_000),
        (int, Unquoted("1_000_000"), 1_000_000),
        (int, Unquoted("010"), 10),
        (int, 1e6, 1_000_000),
        (int, "12", 12),
        (PositiveInt | None, Unquoted("off"), None),
        (PositiveInt | None, Unquoted("None"), None),
        (PositiveInt | None, Unquoted(""), None),
        (int | None, Unquoted("0"), 0),
        (int | Literal["auto"], Unquoted("AUTO"), "auto"),
        (bool, Unquoted("Yes"), True),
        (bool | None, Unquoted("off"), False),
        (bool | None, Unquoted("null"), None),
        (NOISE, Unquoted("GAUSSIAN"), "gaussian"),
        (NOISE, Unquoted("off"), "none"),
        (NOISE, Unquoted("null"), "none"),
        (NOISE, False, "none"),
        (SWITCH, Unquoted("on"), "on"),
        (SWITCH, Unquoted("Off"), "off"),
        (SWITCH, Unquoted("true"), "on"),
        (SWITCH, Unquoted("no"), "off"),
        (SWITCH, True, "on"),
        (SWITCH, False, "off"),
        (str | None, Unquoted("no"), "no"),
        (str | None, Unquoted("1.10"), "1.10"),
        (str | None, Unquoted("null"), None),
        (str | None, "null", "null"),
        (str, Path("build"), "build"),
        (WIDTHS, Unquoted("400,300"), (400, 300)),
        (WIDTHS, Unquoted("(400, 300)"), (400, 300)),
        (WIDTHS, [Unquoted("400"), 300], (400, 300)),
        (WIDTHS, 64, (64,)),
        (tuple[str, ...], Unquoted("-a,b c"), ("-a", "b c")),
        (tuple[str, ...], "-a,b", ("-a,b",)),
        (Any, Unquoted("1e-3"), 0.001),
        (Any, Unquoted("7"), 7),
        (Any, Unquoted("False"), False),
        (Any, "7", "7"),
        (Any, (1, np.arange(2)), [1, [0, 1]]),
    ],
)
def test_reads(annotation, value, expected):
    found = convert(annotation, value)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, True),
        (float, False),
        (int | None, False),
        (int, Unquoted("yes")),
        (int, Unquoted("2.5")),
        (int, Unquoted("1,000")),
        (int, Unquoted("1e999999999")),
        (float, Unquoted("0,99")),
        (float, Unquoted("nan")),
        (float, Unquoted("off")),
        (float, None),
        (bool, Unquoted("2")),
        (NOISE, Unquoted("")),
        (NOISE, True),
        (str, True),
        (str, "\udc80"),
        (WIDTHS, [True]),
        (Any, object()),
    ],
)
def test_refuses(annotation, value):
    with pytest.raises(WrongTypeError):
        convert(annotation, value)


@given(st.integers(-(2**70), 2**70), st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_keep_every_digit(whole, real):
    assert convert(int, Unquoted(f"{whole:_}")) == whole
    assert convert(float, Unquoted(repr(real))) == real
