from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import PositiveInt

from volley.config.document import Word
from volley.config.kinds import Kind, Misfit

NOISE = Literal["gaussian", "none"]
WIDTHS = tuple[PositiveInt, ...]


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (float, Word("1e-3"), 0.001),
        (float, Word(".5"), 0.5),
        (float, 2, 2.0),
        (float, np.float32(0.5), 0.5),
        (int, Word("1e6"), 1_000_000),
        (int, Word("1_000_000"), 1_000_000),
        (int, Word("010"), 10),
        (int, 1e6, 1_000_000),
        (int, "12", 12),
        (PositiveInt | None, Word("off"), None),
        (PositiveInt | None, Word("None"), None),
        (PositiveInt | None, Word(""), None),
        (int | None, Word("0"), 0),
        (int | Literal["auto"], Word("AUTO"), "auto"),
        (bool, Word("Yes"), True),
        (bool | None, Word("off"), False),
        (bool | None, Word("null"), None),
        (NOISE, Word("GAUSSIAN"), "gaussian"),
        (NOISE, Word("off"), "none"),
        (NOISE, Word("null"), "none"),
        (NOISE, False, "none"),
        (str | None, Word("no"), "no"),
        (str | None, Word("1.10"), "1.10"),
        (str | None, Word("null"), None),
        (str | None, "null", "null"),
        (str, Path("build"), "build"),
        (WIDTHS, Word("400,300"), (400, 300)),
        (WIDTHS, Word("(400, 300)"), (400, 300)),
        (WIDTHS, [Word("400"), 300], (400, 300)),
        (WIDTHS, 64, (64,)),
        (tuple[str, ...], Word("-a,b c"), ("-a", "b c")),
        (tuple[str, ...], "-a,b", ("-a,b",)),
        (Any, Word("1e-3"), 0.001),
        (Any, Word("7"), 7),
        (Any, Word("False"), False),
        (Any, "7", "7"),
        (Any, (1, np.arange(2)), [1, [0, 1]]),
    ],
)
def test_reads(annotation, value, expected):
    found = Kind.of(annotation).read(value)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, True),
        (float, False),
        (int | None, False),
        (int, Word("yes")),
        (int, Word("2.5")),
        (int, Word("1,000")),
        (int, Word("1e999999999")),
        (float, Word("0,99")),
        (float, Word("nan")),
        (float, Word("off")),
        (float, None),
        (bool, Word("2")),
        (NOISE, Word("")),
        (str, True),
        (str, "\udc80"),
        (WIDTHS, [True]),
        (Any, object()),
    ],
)
def test_refuses(annotation, value):
    with pytest.raises(Misfit):
        Kind.of(annotation).read(value)


@given(st.integers(-(2**70), 2**70), st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_keep_every_digit(whole, real):
    assert Kind.of(int).read(Word(f"{whole:_}")) == whole
    assert Kind.of(float).read(Word(repr(real))) == real
