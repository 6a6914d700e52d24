"""A plain implementation of the published equations of VS-Lite, and climate to drive it."""

import numpy as np
import pandas as pd

MONTH_LENGTHS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
TRUE_THRESHOLDS = (4.0, 15.0, 0.05, 0.3)


def make_seasonal_climate(is_northern=True, year_count=40, seed=0):
    """Create 3 × 4 cells that are warmer to the east, and drier in each further row."""
    import xarray as xr

    rng = np.random.default_rng(seed)
    size = (12 * year_count, 3, 4)
    time = pd.date_range("1961", periods=size[0], freq="MS")
    cycle = np.cos(2 * np.pi * (time.month.to_numpy() - (7 if is_northern else 1)) / 12)
    tmp = 9 * cycle[:, None, None] + np.array([2, 6, 10, 14]) + 1.5 * rng.normal(size=size)
    pre = rng.gamma(3, 1 / 3, size) * np.array([110, 55, 20])[:, None]
    axes = ("time", "lat", "lon")
    lat = (45.5 if is_northern else -40.5) - np.arange(3)
    return xr.Dataset(
        {"tmp": (axes, tmp, {"units": "degC"}), "pre": (axes, pre, {"units": "mm"})},
        {"time": time, "lat": lat, "lon": 10.5 + np.arange(4)},
    ).astype("float32")


def compute_day_hours(latitudes, days):
    """Return the (n_days, n_rows, 1) hours of daylight, with Cooper's (1969) declination."""
    declinations = np.radians(23.44) * np.sin(2 * np.pi * (284 + np.asarray(days)) / 365)
    cosines = -np.tan(declinations)[:, None] * np.tan(np.radians(latitudes))
    return (24 / np.pi * np.arccos(cosines))[..., None]


def simulate_soil_moisture(climate, heat_climate=None, substep_count=30):
    """Integrate Huang et al. (1996) by Euler's method, from a constant first storage."""
    temperature, precipitation = (climate[name].to_numpy().astype(float) for name in ("tmp", "pre"))
    normals = (
        (climate if heat_climate is None else heat_climate)["tmp"].groupby("time.month").mean()
    )
    heat = ((normals.clip(0).to_numpy() / 5) ** 1.514).sum(axis=0)
    exponent = 6.75e-7 * heat**3 - 7.71e-5 * heat**2 + 1.792e-2 * heat + 0.49239
    hours = compute_day_hours(climate["lat"].to_numpy(), MONTH_LENGTHS.cumsum() - 15)
    storage = np.full(heat.shape, 300.0)
    means = np.zeros_like(temperature)
    for step, month in enumerate(climate["time"].dt.month.to_numpy() - 1):
        potential = 16 * (10 * temperature[step].clip(0) / heat) ** exponent
        potential *= hours[month] / 12 * MONTH_LENGTHS[month] / 30
        for _ in range(substep_count):
            evapotranspiration = potential * storage / 760
            runoff = precipitation[step] * (storage / 760) ** 4.886 + 0.093 / 6.8 * storage
            groundwater_loss = 5.8 * 0.093 / 6.8 * storage
            rate = precipitation[step] - evapotranspiration - runoff - groundwater_loss
            means[step] += (storage + rate / substep_count / 2) / substep_count / 1000
            storage += rate / substep_count
    return means


def simulate_growth(climate, observed=None, thresholds=TRUE_THRESHOLDS):
    """Return growth from September to August, or March to February, over that of a normal year.

    The result has the dimensions (year, lat, lon), and is labeled by the year in which the season
    ends. `observed` is the climate of the normals, by default `climate`.
    """
    import xarray as xr

    t1, t2, m1, m2 = thresholds
    observed = climate if observed is None else observed
    latitudes = climate["lat"].to_numpy()
    first_month = 8 if latitudes[0] > 0 else 2
    hours = compute_day_hours(latitudes, np.roll(MONTH_LENGTHS.cumsum() - 15, -first_month))
    insolation = hours / compute_day_hours(latitudes, range(365)).max(axis=0)

    def split_seasons(dataset):
        series = dataset["tmp"].to_numpy(), simulate_soil_moisture(dataset, observed)
        return [values[first_month : first_month - 12].reshape(-1, 12, 3, 4) for values in series]

    def sum_growth(temperature, moisture):
        responses = np.minimum((temperature - t1) / (t2 - t1), (moisture - m1) / (m2 - m1))
        return (insolation * responses.clip(0, 1)).sum(axis=-3)

    normals = [values.mean(axis=0) for values in split_seasons(observed)]
    growth = sum_growth(*split_seasons(climate)) / sum_growth(*normals)
    years = np.unique(climate["time"].dt.year)[1:]
    return xr.DataArray(growth, {"year": years, "lat": latitudes, "lon": climate["lon"]})


def sample_sites(growth, noise=0.0):
    """Return a chronology and a site for each cell. A southern ring is dated by its first year."""
    table = growth.to_dataframe("std").reset_index()
    table["std"] += noise * np.random.default_rng(1).normal(size=len(table))
    table["site"] = "s" + table.groupby(["lat", "lon"]).ngroup().astype(str)
    table["year"] -= (table["lat"] < 0).astype(int)
    return table[["site", "year", "std"]], table[["site", "lon", "lat"]].drop_duplicates()
