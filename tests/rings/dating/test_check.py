import numpy as np
import pytest

from geoml.rings.dating.check import find_misdated_series
from helpers.dating import replace_ring, simulate_widths


def test_a_common_error_of_many_series_does_not_implicate_the_others():
    widths = simulate_widths(series_count=15)
    widths.iloc[:, :7] = widths.iloc[:, :7].shift(-1)
    widths.iloc[:70, 9:] = np.nan  # the misdated series are the majority in the early years
    assert find_misdated_series(widths) == {f"s{i}": "shift by +1 year" for i in range(7)}


@pytest.mark.parametrize(("year_count", "correlation"), [(25, 0.6), (40, 0.35), (200, 0.35)])
def test_short_or_weakly_correlated_series_rarely_fail(year_count, correlation):
    sites = [simulate_widths(seed, 20, year_count, correlation) for seed in range(10)]
    assert sum(len(find_misdated_series(widths)) for widths in sites) <= 2  # of 200


def test_an_unrelated_series_fails_but_an_unrelated_period_does_not():
    widths, unrelated = simulate_widths(), simulate_widths(seed=1)
    widths["s0"] = unrelated["s0"]
    widths.loc[:1860, "s1"] = unrelated["s1"]
    assert find_misdated_series(widths) == {"s0": "no match at any shift"}


def test_a_site_without_a_common_signal_fails():
    assert len(find_misdated_series(simulate_widths(correlation=0))) >= 9


def test_negative_proxies_are_checked():
    values = np.log(simulate_widths())
    values -= values.mean()
    values["s3"] = values["s3"].shift(2)
    assert find_misdated_series(values) == {"s3": "shift by -2 years"}


def test_two_series_cannot_show_which_is_wrong():
    widths = simulate_widths(series_count=2, correlation=0.9)
    widths["s0"] = replace_ring(widths["s0"], 1900, 0)
    (diagnosis,) = find_misdated_series(widths).values()
    assert diagnosis.endswith("relative to only one other series")


@pytest.mark.filterwarnings("error")
def test_series_that_cannot_be_tested_do_not_fail():
    widths = simulate_widths().assign(constant=1.0, zero=0.0, empty=np.nan)
    widths.iloc[:-3, 0] = widths.iloc[:-15, 1] = widths.iloc[60:130, 2] = np.nan
    assert find_misdated_series(widths) == {}
    assert find_misdated_series(widths[["s5"]]) == {}
    assert find_misdated_series(widths.tail(1)) == {}
