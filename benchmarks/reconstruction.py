"""Measure how often the 90% intervals of reconstructions hold the true, simulated climate.

``python benchmarks/reconstruction.py`` runs the fits and intervals of `geoml.rings.reconstruct`,
without its scores and files, on `EVALUATION_SETTINGS` and `FIELD_SETTINGS`, and the whole call on
the bundled sample. ``--select`` compares the priors of the error model on `SELECTION_SETTINGS`.
Coverage is counted in the years before the calibration, and in the shallow years: the first 50.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.signal import lfilter

import geoml
from geoml.core.cell_order import flatten_cells
from geoml.mapping.tile import Tile
from geoml.models.fitting import build_model
from geoml.rings.chronologies.sites import build_site_network
from geoml.rings.climate.series import read_climate
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.reconstruction.calibration import Calibration
from geoml.rings.reconstruction.error_model import SLOW_VARIANCE_PRIOR, ErrorModel
from geoml.rings.reconstruction.field.design import build_field_design
from geoml.rings.reconstruction.field.product import FieldReconstruction
from geoml.rings.reconstruction.field.regional import RegionalSums, build_regional_series
from geoml.rings.reconstruction.nests import predict_years
from geoml.rings.reconstruction.sample_depth import compute_excess_noise
from geoml.rings.workflows.reconstruction_inputs import read_site_inputs
from geoml_sample import FOLDER

YEARS = pd.RangeIndex(1721, 2021, name="year")
SHALLOW_YEAR_COUNT = 50
Z_90 = 1.6449


@dataclass(frozen=True)
class Setting:
    """A simulation. Variances are relative to that of the climate that the trees record."""

    calibration_length: int = 60
    autocorrelation: float = 0.5  # of the noise of the site and of the trees
    site_noise: float = 0.6
    tree_noise: float = 2.5
    slow_variance: float = 0.0  # of climate that the chronology lacks
    slow_autocorrelation: float = 0.98
    min_depth: int = 2
    has_ring_widths: bool = False  # or else only a chronology and its depth
    models: str = "linear"
    is_scaled: bool = False


SELECTION_SETTINGS = [
    Setting(autocorrelation=0),
    Setting(),
    Setting(autocorrelation=0.7, site_noise=0.25, tree_noise=5),
    Setting(calibration_length=30),
    Setting(calibration_length=100, autocorrelation=0.3, tree_noise=1.2),
    Setting(autocorrelation=0.3, slow_variance=0.15),
    Setting(calibration_length=100, site_noise=0.35, tree_noise=4, slow_variance=0.25),
]
PRIORS = [
    {0: 1},
    {0: 0.6, 0.1: 0.2, 0.3: 0.15, 1: 0.05},
    {0: 0.5, 0.1: 0.2, 0.3: 0.15, 1: 0.12, 3: 0.03},
    {0: 0.9, 0.3: 0.03, 1: 0.04, 3: 0.03},
    {0: 0.8, 0.3: 0.07, 1: 0.08, 3: 0.05},
    {0: 0.7, 0.3: 0.1, 1: 0.12, 3: 0.08},
    {0: 0.4, 0.1: 0.2, 0.3: 0.2, 1: 0.15, 3: 0.05},
    {0: 0.2, 0.1: 0.2, 0.3: 0.2, 1: 0.2, 3: 0.2},
]
EVALUATION_SETTINGS = {
    "Independent errors": Setting(50, 0, 1, 2),
    "AR 0.6": Setting(70, 0.6, 0.5, 3),
    "AR 0.8, down to 1 tree": Setting(80, 0.8, 0.4, 3, min_depth=1),
    "AR 0.4, 35 calibration years": Setting(35, 0.4, 0.8, 2),
    "AR 0.6, variance scaling": Setting(70, 0.6, 0.5, 3, is_scaled=True),
    "AR 0.6, model tree": Setting(70, 0.6, 0.5, 3, models="m5"),
    "AR 0.4, slow climate lost": Setting(70, 0.4, 0.5, 2, 0.2, 0.97),
    "AR 0.4, much slow climate lost": Setting(70, 0.4, 0.5, 2, 0.6, 0.99),
    "Ring widths, AR 0.5": Setting(70, 0.5, 0.5, 3, has_ring_widths=True),
    "Ring widths, slow climate": Setting(70, 0.5, 0.5, 3, 0.3, has_ring_widths=True),
}
FIELD_SETTINGS = {
    "AR 0.6": Setting(70, 0.6, 1, 4),
    "AR 0.3, weak sites": Setting(50, 0.3, 3, 6),
    "AR 0.4, slow climate lost": Setting(70, 0.4, 1, 3, 0.15, 0.97),
}


def generate_red_noise(rng: np.random.Generator, autocorrelation: float, *shape: int) -> NDArray:
    """Generate stationary AR(1) series of variance 1, with the years on the last axis."""
    innovations = rng.normal(size=(*shape, len(YEARS)))
    innovations[..., 1:] *= np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], innovations)


def simulate_trees(rng: np.random.Generator, signal: NDArray, setting: Setting) -> pd.DataFrame:
    """Simulate the growth anomalies of 20 trees, of which few reach the first years."""
    common = signal + np.sqrt(setting.site_noise) * generate_red_noise(rng, setting.autocorrelation)
    trees = common + np.sqrt(setting.tree_noise) * generate_red_noise(
        rng, setting.autocorrelation, 20
    )
    depth = np.interp(range(len(YEARS)), [0, 50, 200], [setting.min_depth, 3.4, 20]).round()
    return pd.DataFrame(np.where(np.arange(20)[:, None] < depth, trees, np.nan).T, YEARS)


def average_trees(trees: pd.DataFrame) -> pd.DataFrame:
    """Return the chronology of `trees` and its depth."""
    return pd.DataFrame({"std": 1 + 0.1 * trees.mean(axis=1), "depth": trees.count(axis=1)})


def simulate_site(rng: np.random.Generator, setting: Setting) -> tuple[pd.DataFrame, pd.Series]:
    """Return a chronology and the true climate."""
    signal = generate_red_noise(rng, 0.2)
    slow = np.sqrt(setting.slow_variance) * generate_red_noise(rng, setting.slow_autocorrelation)
    truth = pd.Series(15 + signal + slow, YEARS, name="tmp")
    if not setting.has_ring_widths:
        return average_trees(simulate_trees(rng, signal, setting)), truth
    # These trees record the slow climate too, and detrending removes part of it.
    trees = simulate_trees(rng, signal + slow, setting)
    widths = (0.7 + 2 * np.exp(-trees.notna().cumsum() / 40)) * np.exp(0.12 * trees)
    return geoml.rings.chronology(widths.add_prefix("tree")).table, truth


def summarize_coverage(is_covered: NDArray, setting: Setting) -> list[float]:
    """Average (..., n_years) flags, which may be NaN, over the past and the shallow years."""
    past = is_covered[..., : -setting.calibration_length]
    return [pd.Series(flags.ravel()).mean() for flags in (past, past[..., :SHALLOW_YEAR_COUNT])]


def flag_covered(table: pd.DataFrame, truth: pd.Series) -> pd.Series:
    """Return 1 where the interval holds `truth`, 0 where it does not, and NaN without one."""
    table = table.reindex(truth.index)
    return truth.between(table["lower"], table["upper"]).astype(float).where(table["lower"].notna())


def print_row(name: str, coverages: list[list[float]]) -> None:
    """Print the mean coverages of the repeats, with their standard errors."""
    table = 100 * pd.DataFrame(coverages)
    cells = [f"{m:.1f} ± {e:.1f}" for m, e in zip(table.mean(), table.sem(), strict=True)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def select_prior(repeat_count: int) -> None:
    """Print each prior's range of coverages, for least squares with leave-one-out residuals."""
    coverages = np.zeros((len(PRIORS), len(SELECTION_SETTINGS), 2))
    for index, setting in enumerate(SELECTION_SETTINGS):
        rng = np.random.default_rng(index)
        years = YEARS[-setting.calibration_length :]
        models = [ErrorModel(years.to_numpy(), YEARS.to_numpy(), prior) for prior in PRIORS]
        for _ in range(repeat_count):
            table, truth = simulate_site(rng, setting)
            x = table["std"] - table["std"][years].mean()
            slope, intercept = np.polyfit(x[years], truth[years], 1)
            errors = truth - intercept - slope * x
            residuals = (errors[years] / (1 - x[years] ** 2 / (x[years] ** 2).sum())).to_numpy()
            noise = slope**2 * compute_excess_noise(table, "std", years).to_numpy()
            for model, totals in zip(models, coverages[:, index], strict=True):
                limits = Z_90 * np.sqrt(model.compute_variance(residuals) + noise)
                totals += summarize_coverage(errors.abs().to_numpy() < limits, setting)
    for prior, values in zip(PRIORS, 100 * coverages / repeat_count, strict=True):
        mark = " (in use)" if prior == SLOW_VARIANCE_PRIOR else ""
        print(f"{values.min():.1f}% to {values.max():.1f}%: {prior}{mark}")


def evaluate_sites(repeat_count: int) -> None:
    """Print the coverage of reconstructions at one site."""
    print("| Site | Past years, % | Shallow years, % |\n|---|---|---|")
    for index, (name, setting) in enumerate(EVALUATION_SETTINGS.items()):
        rng = np.random.default_rng(100 + index)
        options = ReconstructOptions(
            target="tmp",
            models=setting.models,
            scale_variance=setting.is_scaled,
            tune=False,
            workers=1,
        )
        coverages = []
        for _ in range(repeat_count):
            table, truth = simulate_site(rng, setting)
            table = table.assign(tmp=truth.iloc[-setting.calibration_length :])
            calibration = Calibration(
                read_site_inputs({"site": table}, read_climate(None), options), options
            )
            validation = calibration.validate_nest(setting.models, ["std"])
            model = build_model(validation.fitted_estimator, calibration.data, name=setting.models)
            predictions = predict_years(calibration, validation, model, YEARS)
            is_covered = flag_covered(predictions, truth).to_numpy()
            coverages.append(summarize_coverage(is_covered, setting))
        print_row(name, coverages)


def measure_field(rng: np.random.Generator, setting: Setting) -> list[float]:
    """Return the coverages of the cells and of the regional mean, for 6 sites on 6 x 6 cells."""
    lat, lon = 50 - np.arange(6.0), 10 + np.arange(6.0)
    points = np.stack(np.meshgrid(lon, lat), axis=-1).reshape(-1, 2)
    correlations = np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / 8)
    signal = np.linalg.cholesky(correlations) @ generate_red_noise(rng, 0.2, len(points))
    slow = np.sqrt(setting.slow_variance) * generate_red_noise(rng, setting.slow_autocorrelation)
    truth = (15 + signal + slow).reshape(6, 6, -1)
    cells = rng.choice(len(points), 6, replace=False)
    chronologies = {
        f"s{cell}": average_trees(simulate_trees(rng, signal[cell], setting)).iloc[start:]
        for cell, start in zip(cells, [0, 0, 0, 30, 80, 140], strict=True)
    }
    length = setting.calibration_length
    time = pd.date_range(str(YEARS[-length]), periods=12 * length, freq="MS")
    monthly = truth[..., -length:].repeat(12, axis=2).transpose(2, 0, 1)
    climate = xr.DataArray(monthly, {"time": time, "lat": lat, "lon": lon}, name="tmp")
    (grid,) = read_climate(climate).grids
    sites = pd.DataFrame(points[cells], columns=["lon", "lat"]).assign(site=list(chronologies))
    options = ReconstructOptions(sites=sites, season="jul", reach="900km", min_depth=1)
    network = build_site_network(chronologies, options, grid.to_stack())
    design, stack, _ = build_field_design(chronologies, network, grid, options)
    tile = Tile(stack, Window(0, 0, 6, 6))
    maps = FieldReconstruction(design)(tile)
    regional = build_regional_series(design, RegionalSums.from_tallies(design, tile.counts), 0.9)
    errors = maps["reconstruction.tif"] - flatten_cells(truth.transpose(2, 0, 1))
    z_scores = (errors / maps["rmse.tif"]).T
    is_covered = np.where(np.isnan(z_scores), np.nan, np.abs(z_scores) < Z_90)
    region = pd.Series(
        np.average(truth.mean(axis=1), axis=0, weights=np.cos(np.radians(lat))), YEARS
    )
    is_region_covered = flag_covered(regional, region).to_numpy()
    return summarize_coverage(is_covered, setting) + summarize_coverage(is_region_covered, setting)


def evaluate_fields(repeat_count: int) -> None:
    """Print the coverage of the mapped cells and of the regional mean."""
    print("| Field | Cells, % | Shallow, % | Regional mean, % | Shallow, % |\n" + "|---" * 5 + "|")
    for index, (name, setting) in enumerate(FIELD_SETTINGS.items()):
        rng = np.random.default_rng(200 + index)
        print_row(name, [measure_field(rng, setting) for _ in range(repeat_count)])


def evaluate_sample() -> None:
    """Print the coverage and the bias of each site of the bundled sample, before 1951."""
    truth = pd.read_csv(FOLDER / "truth_summer.csv", index_col="year")["summer"].loc[:1950]
    print("| Sample | Coverage, % | Bias, °C |\n|---|---|---|")
    for source in [*sorted(FOLDER.glob("rings/*.rwl")), FOLDER / "rings"]:
        table = geoml.rings.reconstruct(
            source,
            FOLDER / "station.csv",
            target="tmp",
            season="jun-aug",
            models="linear",
            tune=False,
        ).table
        coverage, bias = flag_covered(table, truth).mean(), (table["prediction"] - truth).mean()
        print(f"| {source.stem} | {100 * coverage:.0f} | {bias:.2f} |", flush=True)


def main() -> None:
    """Run the parts that the arguments select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--select", action="store_true")
    parser.add_argument("--only", choices=["sites", "fields", "sample"])
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--quick", action="store_const", const=2, dest="repeats")
    arguments = parser.parse_args()
    if arguments.select:
        select_prior(8 * arguments.repeats)
        return
    with geoml.quiet():
        if arguments.only in (None, "sites"):
            evaluate_sites(arguments.repeats)
        if arguments.only in (None, "fields"):
            evaluate_fields(arguments.repeats * 5 // 4)
        if arguments.only in (None, "sample"):
            evaluate_sample()


if __name__ == "__main__":
    main()
