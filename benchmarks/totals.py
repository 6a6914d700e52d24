"""Measure the coverage and the cost of the intervals of zone totals, on simulated surveys.

Run ``python benchmarks/totals.py coverage`` or ``python benchmarks/totals.py cost``.
"""

import argparse
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from numpy.typing import NDArray

import geoml
from geoml.config.commands import MapOptions
from geoml.fitted.private_samples import get_companion_path
from geoml.layers.loading.stack_builder import open_stack
from geoml.models.fitting import build_model
from geoml.validation import validate_estimator
from geoml.workflows.steps.rasters import write_model_rasters
from geoml.workflows.steps.totals import write_totals
from geoml.workflows.steps.training import (
    TrainingResult,
    build_estimators,
    build_folds,
    read_targets,
)

CRS = "EPSG:32633"
WEST, NORTH, CELL_SIZE = 500_000, 5_000_000, 100
SAMPLE_COUNT = 120


def simulate_field(rng: np.random.Generator, size: int, scale: float, smoothness: float) -> NDArray:
    """Simulate a Matérn field of unit variance, with the range parameter `scale` in cells."""
    frequencies = 2 * np.pi * np.fft.fftfreq(2 * size)
    squares = frequencies**2 + frequencies[:, None] ** 2
    spectrum = (2 * smoothness / scale**2 + squares) ** -(smoothness + 1)
    noise = np.fft.fft2(rng.normal(size=spectrum.shape))
    return np.fft.ifft2(noise * np.sqrt(spectrum / spectrum.mean())).real[:size, :size]


def create_zones(size: int, column_count: int, row_count: int) -> gpd.GeoDataFrame:
    """Divide the grid into equal rectangles, row by row."""
    width, height = size * CELL_SIZE / column_count, size * CELL_SIZE / row_count
    rows, columns = np.divmod(np.arange(column_count * row_count), column_count)
    west, north = WEST + columns * width, NORTH - rows * height
    return gpd.GeoDataFrame(
        geometry=shapely.box(west, north - height, west + width, north), crs=CRS
    )


def map_survey(directory: Path, seed: int, size: int, is_clustered: bool, model: str) -> NDArray:
    """Simulate a landscape and its survey, write prediction.tif, and return the true values."""
    rng = np.random.default_rng(seed)
    predictors = np.array([simulate_field(rng, size, size * s, 1.5) for s in (0.04, 0.1, 0.2)])
    sill = rng.uniform(0.1, 0.9)
    field = simulate_field(rng, size, size * rng.uniform(0.03, 0.2), rng.choice([0.5, 1, 1.5]))
    errors = np.sqrt(sill) * field + np.sqrt(1 - sill) * rng.normal(size=field.shape)
    truth = 100 + 10 * (predictors[0] + 0.7 * predictors[1] + 0.3 * predictors[2] ** 2 + errors)
    positions = rng.uniform(0, size, (SAMPLE_COUNT, 2))
    if is_clustered:
        positions = np.repeat(positions[:12], 10, axis=0) + rng.normal(
            0, size / 30, positions.shape
        )
    rows, columns = np.unique(positions.clip(0, size - 1).astype(int), axis=0).T
    transform = Affine(CELL_SIZE, 0, WEST, 0, -CELL_SIZE, NORTH)
    x, y = transform * (columns + 0.5, rows + 0.5)
    samples = pd.DataFrame({"x": x, "y": y, "stock": truth[rows, columns]})
    with rasterio.open(
        directory / "layers.tif", "w", "GTiff", size, size, 3, CRS, transform, "float32"
    ) as dataset:
        dataset.write(predictors)
    options = MapOptions.from_mapping({"model": model, "workers": 1, "crs": CRS})
    if model == "linear":  # its errors use in-sample residuals, so the quickest folds suffice
        options = options.replace(folds="kfold:2")
    stack = open_stack(directory / "layers.tif", options)
    data = read_targets(samples, stack, "stock", options).single_target_data
    (estimator,) = build_estimators(data, options).values()
    validation = validate_estimator(estimator, data, build_folds(data, stack, options))
    fitted = build_model(validation.fitted_estimator, data, name=model, seed=0)
    result = TrainingResult(model=fitted, validation=validation, comparison=None)
    rasters, _ = write_model_rasters(result, stack, directory, options)
    write_totals([result], rasters, {}, options.level)
    return truth


def measure_coverage(survey_count: int, model: str, is_clustered: bool) -> None:
    """Print the fraction of 90% intervals that contain the true total, by the size of the zone."""
    size, divisions = 48, (12, 3, 1)
    zones = pd.concat([create_zones(size, count, count) for count in divisions], ignore_index=True)
    labels = np.repeat([f"1/{count**2}" for count in divisions], np.square(divisions))
    is_covered = []
    for seed in range(survey_count):
        with tempfile.TemporaryDirectory() as name:
            truth = map_survey(
                Path(name), 1000 + 2 * seed + is_clustered, size, is_clustered, model
            )
            table = geoml.zonal(Path(name, "prediction.tif"), zones)
        means = [truth.reshape(n, size // n, n, -1).mean(axis=(1, 3)).ravel() for n in divisions]
        totals = np.concatenate(means) * table["area_ha"]
        is_covered.append(totals.between(table["total_lower"], table["total_upper"]))
        if (seed + 1) % 10 == 0 or seed + 1 == survey_count:
            coverage = pd.Series(np.mean(is_covered, axis=0)).groupby(labels).mean().round(3)
            kind = "clustered" if is_clustered else "random"
            print(f"{model}, {seed + 1} {kind} surveys: {coverage.to_dict()}", flush=True)


def measure_cost() -> None:
    """Print the CPU seconds of `geoml.zonal` with and without the companion file."""
    size = 1000
    with tempfile.TemporaryDirectory() as name:
        map_survey(Path(name), 0, size, False, "linear")
        path = Path(name, "prediction.tif")
        companion = get_companion_path(path)
        content = companion.read_bytes()
        for shape, repeat_count in (((5, 2), 3), ((250, 200), 1)):
            zones = create_zones(size, *shape)
            for has_errors in (True, False):
                if has_errors:
                    companion.write_bytes(content)
                else:
                    companion.unlink()
                seconds = []
                for _ in range(repeat_count):
                    start = time.process_time()
                    geoml.zonal(path, zones)
                    seconds.append(time.process_time() - start)
                print(f"{len(zones)} zones, errors {has_errors}: {min(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["coverage", "cost"])
    parser.add_argument("--surveys", type=int, default=200)
    parser.add_argument("--model", default="linear")
    parser.add_argument("--samples", nargs="+", default=["random", "clustered"])
    arguments = parser.parse_args()
    with geoml.quiet():
        if arguments.measure == "cost":
            measure_cost()
        else:
            for kind in arguments.samples:
                measure_coverage(arguments.surveys, arguments.model, kind == "clustered")
