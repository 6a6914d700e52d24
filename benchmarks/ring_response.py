"""How often `rings response` finds a significant window or cell for a chronology of pure noise.

Usage: python benchmarks/ring_response.py [TRIAL_COUNT]
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from geoml.mapping.tile import Tile
from geoml.rings.climate.field_correlation import create_field_correlation
from geoml.rings.climate.response import search_windows
from geoml.rings.climate.series import read_climate
from geoml.rings.options.response import ResponseOptions

YEARS = pd.RangeIndex(1961, 2011, name="year")


def simulate_climate(rng: np.random.Generator) -> xr.Dataset:
    """Return two correlated, spatially smooth variables on 20 x 20 cells. One has a trend."""
    time = pd.date_range(str(YEARS[0]), periods=12 * len(YEARS), freq="MS")
    noise = gaussian_filter(rng.normal(size=(2, len(time), 20, 20)), (0, 0, 2, 2), mode="wrap")
    noise /= noise.std()
    tmp = noise[0] + np.linspace(0, 1, len(time))[:, None, None]
    axes = ("time", "lat", "lon")
    coordinates = {"time": time, "lat": 59.5 - np.arange(20), "lon": 0.5 + np.arange(20)}
    return xr.Dataset({"tmp": (axes, tmp), "pre": (axes, noise[1] - noise[0] / 2)}, coordinates)


def main(trial_count: int = 200) -> None:
    """Print the fraction of trials with any p of 0.05 or less."""
    rng = np.random.default_rng(0)
    variables = read_climate(simulate_climate(rng)).extract_series(10.5, 50.5, "EPSG:4326")
    rows = []
    for autocorrelation in (0, 0.4, 0.8):
        for trial in range(trial_count):
            noise = lfilter([1], [1, -autocorrelation], rng.normal(size=len(YEARS) + 50))[50:]
            partial = "pre" if trial % 2 else None
            options = ResponseOptions(resamples=199, seed=trial, partial=partial)
            searches = search_windows(pd.Series(noise, YEARS), variables, False, options)
            row = {"autocorrelation": autocorrelation, "is_partial": bool(partial)}
            row["window"] = min(search.best["p_adjusted"] for search in searches) <= 0.05
            for name, season in (("fixed", "jun-aug"), ("searched", None)):
                stack, product = create_field_correlation(searches[0], season, name)
                _, p, p_adjusted = product(Tile(stack, stack.grid.full_window))[name]
                row[f"{name} p"] = p.min() <= 0.05
                row[f"{name} p_adjusted"] = p_adjusted.min() <= 0.05
            rows.append(row)
    table = pd.DataFrame(rows)
    print(table.groupby(["autocorrelation", "is_partial"]).mean().to_string())
    print(table.iloc[:, 2:].mean().round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
