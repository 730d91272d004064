import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline import aggregate_loss
from paceline.analysis.loss import MODES, combined, loss_in_mode, totals_of, totals_of_rows
from tests.projects import SHARED

CASES = SHARED / "data/loss_cases.json"
NAN = float("nan")


@pytest.mark.skipif(not CASES.exists(), reason="the shared loss cases are absent")
def test_every_mode_gives_the_losses_in_the_shared_reference_data():
    cases = json.loads(CASES.read_text())
    assert cases
    for case in cases:
        given_ = (case["loss"], case["mask"])
        found = {
            m: aggregate_loss(*given_, m, case["norm"], case.get("segment_ids")) for m in MODES
        }
        assert found == pytest.approx(case["expected"], rel=1e-5), case["name"]


@pytest.mark.parametrize(
    "totals",
    [
        totals_of([[1, 2, 3], [4, 0, 0]], [[1, 1, 1], [1, 0, 0]]),
        combined(totals_of([[1, 2, 3]], [[1, 1, 1]]), totals_of([[4]], [[1]])),
        totals_of([[1, 2, 3, 4, 9]], [[1, 1, 1, 1, 1]], [[1, 1, 1, 2, 0]]),
        totals_of([[1, 2, 3], [7, 7, 7], [4, 0, 0]], [[1, 1, 1], [0, 0, 0], [1, 0, 0]]),
        totals_of([[1, 2, 3], [4, NAN, np.inf]], [[1, 1, 1], [1, 0, 0]]),
    ],
    ids=["padded", "micro-batches", "packed", "an empty row", "NaN under the mask"],
)
def test_padding_and_batching_of_the_texts_do_not_change_the_loss(totals):
    assert loss_in_mode(totals, "token-mean") == 2.5
    assert loss_in_mode(totals, "sequence-mean-token-mean") == 3
    assert loss_in_mode(totals, "seq-mean-token-sum") == 5
    assert loss_in_mode(totals, "sequence-mean-token-scale", norm=8) == 0.625
    assert loss_in_mode(totals, "sequence-mean-token-sum-norm", norm=8) == 1.25


def test_the_default_norm_is_the_width_or_the_number_of_rows_by_mode():
    loss, mask = [[1, 2, 3, 9], [6, 9, 9, 9], [9] * 4], [[1, 1, 1, 0], [1, 0, 0, 0], [0] * 4]
    assert aggregate_loss(loss, mask, "sequence-mean-token-scale") == 12 / 4 / 2
    assert aggregate_loss(loss, mask, "sequence-mean-token-sum-norm") == 12 / 3


@given(rows=st.lists(st.lists(st.floats(0, 20), min_size=1, max_size=6), min_size=1, max_size=6))
def test_padding_packing_and_batching_agree_in_every_mode(rows):
    width = max(map(len, rows))
    padded = np.array([row + [NAN] * (width - len(row)) for row in rows])
    packed = np.concatenate(rows)
    segments = np.repeat(np.arange(len(rows)) + 1, list(map(len, rows)))
    one_by_one = totals_of_rows(rows, [np.ones(len(row)) for row in rows])
    for mode in MODES:
        expected = pytest.approx(aggregate_loss(padded, ~np.isnan(padded), mode))
        assert loss_in_mode(one_by_one, mode) == expected
        norm = width if mode.endswith("scale") else None
        assert aggregate_loss(packed, np.ones_like(packed), mode, norm, segments) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1]], [[0]], "mean"), "choose from: token-mean, .*seq-mean-token-sum"),
        (([[1]], [[1]], "sequence-mean-token-scale", None, [[1]]), "needs `norm` for packed"),
        (([[1, 2]], [[1]], "token-mean"), "of one shape"),
        (([[1]], [[1]], "sequence-mean-token-scale", 0), "must be positive"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        aggregate_loss(*arguments)
