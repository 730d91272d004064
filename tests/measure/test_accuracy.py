import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis.accuracy import accuracy
from paceline.support.arrays import load_arrays, save_arrays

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


def test_equal_infinities_zeros_and_reordered_or_added_outputs_agree():
    expected = {"a": np.array([-np.inf, np.nan, 1.0]), "b": np.zeros(2)}
    assert accuracy({"c": ONES} | dict(reversed(expected.items())), expected, None).rel_error == 0


def test_outputs_are_matched_by_name_alone():
    found = accuracy({"b": ONES, "c": ONES}, {"a": ONES, "b": ONES}, None)
    assert found.mismatch == "output `a` is missing"


def error(output, reference):
    return accuracy({"y": output}, {"y": reference}, None).rel_error


@pytest.mark.parametrize("huge", [-1e4, -1e9, 1e6, float(np.finfo("f").min)])
@pytest.mark.parametrize("count", [1, 128, 253])
@pytest.mark.parametrize("scale", [1e-3, 1, 5])
def test_huge_and_ordinary_values_do_not_hide_each_others_errors(huge, count, scale):
    rest = scale * np.random.default_rng(0).standard_normal(256).astype("f")
    mask = np.where(np.arange(256) < count, huge, 0).astype("f")
    assert error(1.01 * rest + mask, rest + mask) == pytest.approx(0.01, rel=0.01)
    assert error(rest + 0.5 * mask, rest + mask) == pytest.approx(0.5, rel=0.01)


def test_zeros_beside_a_mask_and_values_of_every_size_count():
    mask = np.array([0, 0, -1e9])
    assert error(mask + 0.5, mask) == pytest.approx(0.5)
    spread = np.exp(np.linspace(-20, 20, 1000))
    assert error(np.where(spread < 10, -spread, spread), spread) > 0.1


@given(seed=st.integers(0, 999), size=st.integers(10, 5000), scale=st.floats(1e-3, 1e6))
def test_ordinary_outputs_keep_their_plain_error(seed, size, scale):
    values, noise = np.random.default_rng(seed).standard_normal((2, size))
    for reference in (
        scale * values,
        np.maximum(values, -1) ** 2,
        np.exp(9 * values) / np.exp(9 * values).sum(),
    ):
        output = reference + 0.01 * noise * reference.std()
        plain = np.linalg.norm(output - reference) / np.linalg.norm(reference)
        assert error(output, reference) == pytest.approx(plain)


IDS = 20_000 + np.arange(128)


@pytest.mark.parametrize(
    ("output", "reference", "mismatch"),
    [
        (IDS + (IDS == 20_005), IDS, "differs in 1 of its 128 values"),
        (IDS.astype("i4"), IDS, "is int32, not int64"),
        (ONES.astype("f2"), ONES, "is float16, not float64"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "differs in 1 of its 2"),
        ([{"dog": 0.5}], [{"cat": 0.5}], "at item 0 has no label 'cat'"),
        ([IDS[:1], IDS[1:]], [IDS[:2], IDS[2:]], "at item 0 has shape [1], not [2]"),
        ([IDS], [IDS[:2], IDS[2:]], "is a sequence of 1, not a sequence of 2"),
        (IDS, [IDS], "is int64, not a sequence of 1"),
        (None, IDS, "is absent"),
        (ONES * np.nan, ONES * np.nan, "only NaN"),
    ],
)
def test_integers_labels_types_and_structure_match_exactly(tmp_path, output, reference, mismatch):
    save_arrays(tmp_path / "both.npz", {"output": output, "reference": reference})
    output, reference = load_arrays(tmp_path / "both.npz").values()
    found = accuracy({"y": output}, {"y": reference}, None)
    assert mismatch in found.mismatch
    assert not found.rel_error < math.inf


def test_half_precision_does_not_overflow():
    big = np.full(100, 6e4, np.float16)
    assert accuracy({"a": big / 2}, {"a": big}, None).rel_error == pytest.approx(0.5)


@pytest.mark.parametrize("noise", [0, 0.015])
@pytest.mark.parametrize("spoil", [np.negative, np.zeros_like])
def test_three_grossly_wrong_values_among_many_are_past_a_coarse_tolerance(noise, spoil):
    random = np.random.default_rng(0)
    wanted = random.standard_normal(16_384)
    found = wanted + noise * random.standard_normal(wanted.size)
    assert accuracy({"y": found}, {"y": wanted}, None).error < 0.05
    found[[6, 9, 12]] = spoil(found[[6, 9, 12]])
    result = accuracy({"y": found}, {"y": wanted}, None)
    assert result.rel_error < 0.05 < result.error
    assert "is far off in 3 of its 16384 values" in result.outliers


def test_rounding_in_a_few_large_probabilities_is_no_outlier():
    random = np.random.default_rng(0)
    logits = 4 * random.standard_normal((40, 1000))
    noisy = logits + 0.05 * random.standard_normal(logits.shape)
    found, wanted = (np.exp(v) / np.exp(v).sum(axis=1, keepdims=True) for v in (noisy, logits))
    result = accuracy({"p": found}, {"p": wanted}, None)
    assert result.error == result.rel_error


def test_outputs_that_all_but_vanish_on_other_inputs_keep_their_usual_scale():
    tiny = np.full(8, 1e-30)
    assert accuracy({"y": 0 * tiny}, {"y": tiny}, None).error == 1
    assert accuracy({"y": 0 * tiny}, {"y": tiny}, None, {"y": 0.5}).error < 1e-20
