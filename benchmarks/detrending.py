"""How much of a known slow trend each detrending method recovers from simulated ring widths.

Usage: python benchmarks/detrending.py [SITE_COUNT]
"""

import sys

import numpy as np
import pandas as pd

from geoml.rings.chronologies.detrending import fit_smoothing_spline
from geoml.rings.chronologies.indices import compute_indices, compute_yearly_means
from geoml.rings.options.chronology import DetrendOptions

YEARS = np.arange(1601, 2001)
TRENDS = {
    "cycle": 0.2 * np.sin(2 * np.pi * YEARS / 200),
    "rise": 0.4 * np.clip((YEARS - 1900) / 100, 0, None),
    "none": np.zeros(len(YEARS)),
}
METHODS = [
    {"detrend": detrend, "signal_free": signal_free}
    for detrend in ("spline", "age-spline", "rcs")
    for signal_free in (False, True)
]


def simulate_site(rng: np.random.Generator, trend: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the widths of 40 living and 20 dead trees, and their common signal."""
    signal = (1 + trend) * np.exp(0.15 * rng.normal(size=len(YEARS)))
    widths = np.full((len(YEARS), 60), np.nan)
    for tree, series in enumerate(widths.T):
        length = rng.integers(100, 300)
        start = len(YEARS) - length if tree < 40 else max(0, rng.integers(-50, 100))
        curve = rng.lognormal(0, 0.25) * (
            0.6 + 1.5 * np.exp(-np.arange(length) / rng.uniform(25, 60))
        )
        noise = np.convolve(rng.normal(size=length + 19), 0.6 ** np.arange(20), "valid")
        series[start : start + length] = (
            curve * signal[start : start + length] * np.exp(0.15 * noise)
        )
    return pd.DataFrame(widths, pd.Index(YEARS, name="year")).add_prefix("T").round(2), signal


def score_chronology(index: np.ndarray, signal: np.ndarray, trend: np.ndarray) -> dict[str, float]:
    """Return the fraction of `trend` that `index` has, and the RMS error of its 50-year spline."""
    error = index / index.mean() - signal / signal.mean()
    fraction = 1 + np.polyfit(trend / (1 + trend).mean(), error, 1)[0] if trend.any() else np.nan
    return {"recovered": fraction, "error": fit_smoothing_spline(YEARS, error, 50).std()}


def main(site_count: int = 20) -> None:
    """Print the mean scores of each method and trend."""
    rows = []
    for name, trend in TRENDS.items():
        for seed in range(site_count):
            widths, signal = simulate_site(np.random.default_rng(seed), trend)
            first_ages = pd.DataFrame({"series": widths.columns, "age": 1})
            for options in METHODS:
                pith = first_ages if options["detrend"] == "rcs" else None
                indices, _ = compute_indices(widths, name, DetrendOptions(**options, pith=pith))
                index = compute_yearly_means(indices.to_numpy(), "biweight")
                rows.append({"trend": name, **options, **score_chronology(index, signal, trend)})
    print(pd.DataFrame(rows).pivot_table(index=list(METHODS[0]), columns="trend").round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
