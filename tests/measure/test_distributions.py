"""A language model's logits, judged as distributions."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from paceline.analysis.accuracy import accuracy
from paceline.analysis.distributions import distributions, fault_in
from paceline.plugins.precisions import LANGUAGE_LIMITS

DISTRIBUTION_LIMITS = {name: limits[:2] for name, limits in LANGUAGE_LIMITS.items()}
RANDOM = np.random.default_rng(0)
# As GPT-2's are, these lie far below zero.
LOGITS = 4 * RANDOM.standard_normal((1, 64, 2000)) - 100


def compared(found, wanted=LOGITS, mask=None):
    return distributions({"logits": found}, {"logits": wanted}, mask, decodes=False)


def test_the_divergence_is_from_the_reference_and_ignores_a_common_offset():
    found = LOGITS + 0.5 * RANDOM.standard_normal(LOGITS.shape)
    wanted = entropy(softmax(LOGITS, axis=-1), softmax(found, axis=-1), axis=-1).mean()
    assert compared(found + 30).kl_divergence == pytest.approx(wanted)


def test_garbage_fails_at_any_precision_though_its_error_norm_is_small():
    garbage = np.roll(LOGITS, 1, axis=-1)
    assert accuracy({"logits": garbage}, {"logits": LOGITS}, None).error < 0.5
    for limits in DISTRIBUTION_LIMITS.values():
        assert "KL divergence" in fault_in(compared(garbage), *limits)


def test_other_top_tokens_fail_unless_they_were_nearly_tied():
    def with_gap(gap):
        wanted = np.zeros((1, 64, 1000))
        wanted[..., 0], wanted[..., 1] = 10, 10 - gap
        return compared(wanted[..., [1, 0, *range(2, 1000)]], wanted)

    limits = DISTRIBUTION_LIMITS["int4"]
    assert "same top token at only 0 of 64" in fault_in(with_gap(0.5), *limits)
    assert not fault_in(with_gap(0.01), *limits)


def test_padding_and_masked_tokens_do_not_count_but_nan_does():
    wanted, mask = LOGITS.copy(), (np.arange(64) < 60)[None]
    wanted[..., :5] = -np.inf
    found = wanted.copy()
    found[:, 60:] = np.nan
    assert compared(found, wanted, mask).kl_divergence == 0
    assert compared(found, found).kl_divergence == 0
    assert fault_in(compared(found, wanted), *DISTRIBUTION_LIMITS["int4"])
