import numpy as np
import pandas as pd
import pytest

import geoml
from geoml.errors import InputError
from helpers.rings import make_climate_grid, read_named_bands


def simulate_widths(rng, vigor, first_year):
    """Return widths in mm of trees that add vigor × (diameter / 20 cm)^0.8 cm² a year."""
    year_effects = pd.Series(rng.lognormal(0, 0.1, 200), range(1791, 1991))
    widths = {}
    for tree, factor in enumerate([0.6, 0.8, 1, 1.2, 1.4]):
        radii = [0.5]  # cm
        years = year_effects.index[year_effects.index >= first_year + 3 * tree]
        for effect in year_effects[years]:
            area = effect * factor * vigor * (radii[-1] / 10) ** 0.8
            radii.append(np.sqrt(radii[-1] ** 2 + area / np.pi))
        widths[f"t{tree}"] = pd.Series(10 * np.diff(radii), years)
    return pd.DataFrame(widths).rename_axis("year")


def test_map_shows_vigor_and_not_tree_size(tmp_path):
    rng = np.random.default_rng(0)
    grid = make_climate_grid(rng, year_count=30)[["tmp"]]
    grid.to_netcdf(tmp_path / "grid.nc")
    vigors = 8 + 2 * np.arange(5)
    # The slowest sites have the oldest and largest trees, and so the largest raw increments.
    widths = {f"s{i}": simulate_widths(rng, v, 1791 + 38 * i) for i, v in enumerate(vigors)}
    distances = pd.DataFrame({"series": widths["s0"].columns, "mm": 5})
    raw = [
        geoml.rings.bai(w, pith_distances=distances).loc[1961:].mean(axis=None)
        for w in widths.values()
    ]
    assert raw[0] > raw[-1]
    result = geoml.rings.growth(
        widths,
        tmp_path / "grid.nc",
        tmp_path / "out",
        sites=pd.DataFrame({"site": list(widths), "lon": grid["lon"], "lat": 45.5}),
        target="bai",
        pith_distances=distances,
        reference_diameter=20,
        model="linear",
        periods="1962-1990",
        applicability=False,
    )
    (means,) = read_named_bands(tmp_path / "out/period_means.tif").values()
    np.testing.assert_allclose(means[0], vigors, rtol=0.06)
    assert result.rasters["period_means.tif"].bands[0].units == "cm2/year"
    assert "at a diameter of 20 cm" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "bai", "reference_diameter": 300}, "outside the diameters"),
        ({"target": "bai", "detrend": "rcs"}, "applies to an index"),
        ({"reference_diameter": 30}, "used only by"),
    ],
)
def test_invalid_options_raise(sample, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        geoml.rings.growth(sample / "rings/cove.rwl", sample / "climate.nc", tmp_path, **options)


def test_chronology_is_rejected(sample, tmp_path):
    table = pd.DataFrame({"year": range(1951, 2000), "std": 1.0})
    with pytest.raises(InputError, match="is a chronology"):
        geoml.rings.growth(table, sample / "climate.nc", tmp_path, target="bai")
