"""Simulated inputs for `commands.py`. A docstring gives the size at `scale` 1."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from crossdating import simulate_site
from mapping_inputs import (
    CRS,
    LAYER_NAMES,
    TRANSFORM,
    _write_raster,
    generate_layers,
    simulate_fractal_field,
    simulate_targets,
)
from rings import FIRST_YEAR, write_climate

import geoml
from geoml.workflows.stack import write_stack

CLIMATE_YEAR_COUNT = 60
LAST_YEAR = FIRST_YEAR + CLIMATE_YEAR_COUNT - 1


def write_samples(path: Path, rng: np.random.Generator, layers: np.ndarray, count: int) -> None:
    """Write `count` samples of `layers`, which has shape (layers, side, side)."""
    side = layers.shape[1]
    rows, columns = np.divmod(rng.choice(side * side, count, replace=False), side)
    x, y = TRANSFORM * (columns + 0.5, rows + 0.5)
    number, _ = simulate_targets(layers[:, rows, columns].T)
    cover = np.where(rng.random(count) < 0.8, layers[-2, rows, columns], rng.integers(1, 9, count))
    table = pd.DataFrame({"x": x, "y": y, "number": number, "cover": cover.astype(int)})
    table.to_csv(path, index=False)


def write_terrain(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write 12 layers of 100,000 cells, 300 samples, 200 zones and a forest."""
    side = round((100_000 * scale) ** 0.5)
    layers = np.array(list(generate_layers("terrain", side)))
    paths = [directory / f"{name}.tif" for name in LAYER_NAMES]
    for path, values in zip(paths, layers, strict=True):
        _write_raster(path, values, CRS, TRANSFORM)
    samples = directory / "samples.csv"
    write_samples(samples, rng, layers, 300 * scale)
    extent = shapely.box(*TRANSFORM * (0, side), *TRANSFORM * (side, 0))
    centers = np.column_stack(TRANSFORM * rng.uniform(0, side, (2, 200 * scale)))
    zones = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(centers)))
    gpd.GeoSeries(shapely.intersection(zones, extent), crs=CRS).to_file(directory / "zones.gpkg")
    model = directory / "model.geoml"
    geoml.fit(samples, paths, model, target="number", model="forest", folds="none")


def write_many_layers(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write 20 layers of 256 by 256 cells, and 1,000 samples at any scale."""
    layers = np.array([simulate_fractal_field(rng, 256, 3.0) for _ in range(20 * scale)])
    (directory / "layers").mkdir()
    for index, values in enumerate(layers):
        _write_raster(directory / f"layers/band_{index}.tif", values, CRS, TRANSFORM)
    write_samples(directory / "samples.csv", rng, layers, 1_000)
    write_stack(directory / "layers", directory / "stack.nc")


def write_community(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write the counts of 60 species at 100 sites of five habitats."""
    habitats = rng.integers(5, size=100 * scale)
    sites = pd.DataFrame({"habitat": [f"h{habitat}" for habitat in habitats]}).rename_axis("site")
    counts = rng.poisson(rng.lognormal(-1.5, 1, (5, 60))[habitats])
    sites.to_csv(directory / "sites.csv")
    pd.DataFrame(counts, sites.index).add_prefix("species_").to_csv(directory / "species.csv")


def write_horizons(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write 1,000 profiles of three to seven horizons."""
    profiles = np.repeat(np.arange(1_000 * scale), rng.integers(3, 8, 1_000 * scale))
    thickness = pd.Series(rng.integers(5, 40, len(profiles)))
    bottom = thickness.groupby(profiles).cumsum()
    table = {
        "pit": profiles,
        "top": bottom - thickness,
        "bottom": bottom,
        "carbon_g_kg": 40 * np.exp(-bottom / 50) * rng.lognormal(0, 0.3, len(profiles)),
        "density": rng.uniform(1, 1.6, len(profiles)),
        "clay": rng.uniform(10, 40, len(profiles)),
    }
    pd.DataFrame(table).round(2).to_csv(directory / "horizons.csv", index=False)


def write_stems(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write 1,000 trees of three species on 50 plots, and ten sections of every fifth tree."""
    tree_count = 1_000 * scale
    diameter = rng.uniform(12, 60, tree_count)
    height = 1.3 + 30 * (1 - np.exp(-diameter / 25)) * rng.lognormal(0, 0.08, tree_count)
    trees = {
        "plot": np.arange(tree_count) // 20,
        "tree": np.arange(tree_count),
        "species": rng.choice(["beech", "oak", "pine"], tree_count),
        "dbh_cm": diameter,
        "height_m": height,
        "plot_area_m2": 500,
    }
    pd.DataFrame(trees).round(1).to_csv(directory / "trees.csv", index=False)
    felled = np.arange(0, tree_count, 5)
    levels = 0.2 + np.outer(height[felled], np.linspace(0, 0.9, 10))
    ratios = (height[felled, None] - levels) / (height[felled, None] - 1.3)
    ratios **= rng.normal(0.7, 0.05, (len(felled), 1))
    diameters = diameter[felled, None] * ratios * rng.lognormal(0, 0.01, levels.shape)
    sections = {
        "tree": felled.repeat(10),
        "section_height_m": levels.ravel(),
        "diameter_cm": diameters.ravel(),
    }
    pd.DataFrame(sections).round(1).to_csv(directory / "sections.csv", index=False)


def write_widths(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write 50 series of 300 rings as a Tucson file."""
    widths = simulate_site(rng, 50 * scale, 300, 0.6, year_count=600)
    widths.to_csv(directory / "widths.csv")
    geoml.rings.read(directory / "widths.csv", directory / "widths.rwl")


def write_network(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write monthly climate on 1,000 cells, and six chronologies that follow summer temperature."""
    side = round((1_000 * scale) ** 0.5)
    climate = directory / "climate.nc"
    write_climate(climate, side, CLIMATE_YEAR_COUNT)
    offsets = rng.uniform(0, 0.05 * side, (2, 6 * scale))
    sites = pd.DataFrame({"site": [f"s{index}" for index in range(6 * scale)]})
    sites["lon"], sites["lat"] = offsets[0], 60 - offsets[1]
    sites.to_csv(directory / "sites.csv", index=False)
    rows = sites.merge(pd.DataFrame({"year": range(FIRST_YEAR, LAST_YEAR + 1)}), how="cross")
    rows = geoml.sample(rows, {"heat": f"mean({climate}:tmp,jun-aug)"}, time="year")
    heat = rows.pivot(index="year", columns="site", values="heat").astype(float)
    anomalies = (heat - heat.mean()).reindex(range(LAST_YEAR - 199, LAST_YEAR + 1))
    anomalies[:] = np.where(anomalies.isna(), rng.normal(size=(len(anomalies), 1)), anomalies)
    indices = (1 + 0.12 * anomalies + rng.normal(0, 0.1, anomalies.shape)).round(3)
    indices.to_csv(directory / "chronologies.csv")
    indices[["s0"]].to_csv(directory / "chronology.csv")


def write_station(directory: Path, rng: np.random.Generator, scale: int) -> None:
    """Write 40 years of monthly climate, and a chronology three times as long."""
    years = pd.RangeIndex(2021 - 120 * scale, 2021, name="year")
    temperature = 9 - 9 * np.cos(np.arange(12) * np.pi / 6) + rng.normal(0, 1.5, (len(years), 12))
    summer = temperature[:, 5:8].mean(axis=1)
    index = 1 + 0.15 * (summer - summer.mean()) + rng.normal(0, 0.1, len(years))
    pd.Series(index, years, name="std").round(3).to_csv(directory / "chronology.csv")
    months = pd.MultiIndex.from_product([years, range(1, 13)], names=["year", "month"])
    station = pd.DataFrame({"tmp": temperature.ravel()}, months)
    station["pre"] = rng.gamma(6, 12, len(station))
    station.tail(12 * 40 * scale).round(1).to_csv(directory / "station.csv")


@geoml.quiet()
def write_inputs(directory: Path, name: str, scale: int) -> None:
    """Create `directory`, and write the inputs of the function ``write_NAME`` into it."""
    directory.mkdir(parents=True)
    globals()[f"write_{name}"](directory, np.random.default_rng(scale), scale)
