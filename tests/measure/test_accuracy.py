import math

import numpy as np
import pytest

from paceline.measure.accuracy import accuracy

ONES = np.ones((1, 4, 2))


def test_the_worst_output_counts():
    found = accuracy({"a": ONES, "b": 1.5 * ONES}, {"a": ONES, "b": ONES}, None)
    assert (found.rel_error, found.worst_output) == (pytest.approx(0.5), "b")


def test_padding_is_left_out_but_not_of_a_pooled_output_of_the_same_width():
    mask, hidden, pooled = np.array([[1, 1, 1, 0]]), ONES.copy(), np.ones((1, 4))
    hidden[0, 3] = np.nan
    assert accuracy({"h": hidden}, {"h": ONES}, mask).rel_error == 0
    assert accuracy({"p": pooled + 1 - mask}, {"p": pooled}, mask).rel_error == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("outputs", "mismatch"),
    [
        ({"a": ONES * np.nan, "b": 9 * ONES}, "NaN"),
        ({"a": ONES * np.inf, "b": ONES}, "infinity"),
        ({"a": ONES[:, :1], "b": ONES}, "has shape [1, 1, 2], not [1, 4, 2]"),
        ({"b": ONES}, "`a` is missing"),
    ],
)
def test_what_cannot_be_compared_never_passes(outputs, mismatch):
    found = accuracy(outputs, {"a": ONES, "b": ONES}, None)
    assert not found.rel_error < math.inf
    assert mismatch in found.mismatch


def test_equal_infinities_zeros_and_renamed_outputs_agree():
    expected = {"a": np.array([-np.inf, 1.0]), "b": np.zeros(2)}
    assert accuracy(dict(zip("xy", expected.values(), strict=True)), expected, None).rel_error == 0


def test_half_precision_does_not_overflow():
    big = np.full(100, 6e4, np.float16)
    assert accuracy({"a": big / 2}, {"a": big}, None).rel_error == pytest.approx(0.5)
