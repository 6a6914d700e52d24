import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from geoml.stats.hypothesis_tests import adjust_p_values_fdr, adjust_p_values_holm


def test_holm_adjustment_is_monotonic_in_rank():
    assert adjust_p_values_holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_fdr_adjustment_equals_scipys_and_ignores_nan(p_values):
    expected = [np.nan, *false_discovery_control(p_values)]
    actual = adjust_p_values_fdr(np.array([np.nan, *p_values]))
    assert actual == pytest.approx(expected, nan_ok=True)
