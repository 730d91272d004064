"""What can be known of a distribution from a server's likeliest tokens, or from its text."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, rel_entr

from paceline.analysis.distributions import fault_in
from paceline.analysis.served_answers import served_distributions
from paceline.plugins.records import UNSAID

SIZE = 500


def said(logits, most):
    row = log_softmax(logits)
    return np.where(row >= np.sort(row)[-most], row, UNSAID)


def compared(row, reference):
    return served_distributions({"logits": row[None, None]}, {"logits": reference[None, None]})


@given(seed=st.integers(0, 999), noise=st.floats(0, 2), most=st.sampled_from([5, 20, SIZE - 1]))
def test_the_divergence_is_never_overstated_and_is_whole_where_all_is_said(seed, noise, most):
    random = np.random.default_rng(seed)
    reference = 4 * random.standard_normal(SIZE)
    logits = reference + noise * random.standard_normal(SIZE)
    exact = rel_entr(*(np.exp(log_softmax(each)) for each in (reference, logits))).sum()
    found = compared(said(logits, most), reference).kl_divergence
    assert found <= exact + 1e-3
    if most == SIZE - 1:
        assert found == pytest.approx(exact, abs=1e-3)


def test_a_likely_token_that_the_server_lost_counts():
    reference = np.log([0.5, 0.4, *np.geomspace(1e-3, 1e-6, SIZE - 2)])
    logits = np.where(np.arange(SIZE) == 1, -30, reference)
    assert compared(said(logits, 20), reference).kl_divergence > 1


def test_nan_fails():
    reference = np.linspace(0, 9, SIZE)
    row = np.where(np.arange(SIZE) < 20, math.nan, UNSAID)
    assert "KL divergence is nan" in fault_in(compared(row, reference), 0.8, 0.5)


@pytest.mark.parametrize(("token", "same", "near"), [(0, 1, 1), (1, 0, 1), (2, 0, 0)])
def test_a_text_may_take_either_side_of_a_near_tie(token, same, near):
    found = compared(np.arange(3) == token, np.log([0.41, 0.39, 0.2]))
    assert (found.same_top, found.near_top, found.is_of_text) == (same, near, True)
