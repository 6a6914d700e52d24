"""Simulated ring widths with a common signal, and known dating errors."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def simulate_widths(seed=0, series_count=12, year_count=200, correlation=0.8):
    """Simulate autocorrelated series named s0, s1, ... that end in 2000."""
    rng = np.random.default_rng(seed)
    common = correlation * rng.normal(size=(year_count, 1))
    noise = np.sqrt(1 - correlation**2) * rng.normal(size=(year_count, series_count))
    widths = np.exp(lfilter([0.3], [1, -0.4], common + noise, axis=0)).round(2)
    years = pd.RangeIndex(2001 - year_count, 2001, name="year")
    return pd.DataFrame(widths, years).add_prefix("s")


def replace_ring(series, year, ring_count, keep="last"):
    """Replace the ring of `year` by `ring_count` equal parts, and keep the first or last date."""
    series = series.dropna()
    parts = [series[year] / ring_count for _ in range(ring_count)]
    values = [*series.loc[: year - 1], *parts, *series.loc[year + 1 :]]
    first = series.index[0] if keep == "first" else series.index[-1] + 1 - len(values)
    return pd.Series(values, range(first, first + len(values)))
