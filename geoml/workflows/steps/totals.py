"""The residuals, the whole area's estimates and the zonal table of a mapping run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from scipy.spatial import KDTree

from geoml.config.commands import MapOptions
from geoml.core.band import RasterKind, WrittenRaster
from geoml.core.geodesy import compute_cell_areas, compute_cell_size, to_metric_coordinates
from geoml.core.units import SQUARE_METERS_PER_HECTARE, get_area_denominator, get_factor
from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import INVERSE_LINKS
from geoml.fitted.functions.local_kriging import LocalKriging
from geoml.fitted.functions.spatial import find_spatial_function
from geoml.fitted.uncertainty.interval import LINK_NAME_BY_TRANSFORM, apply_target_transform
from geoml.io.tables.writer import make_unique_column_names, write_table
from geoml.io.vector import read_vector
from geoml.layers.stack import Stack
from geoml.mapping.aggregation.estimates import estimate_zone_means
from geoml.mapping.aggregation.residuals import MapResiduals, write_residuals
from geoml.mapping.aggregation.sample_design import build_design, load_design
from geoml.mapping.aggregation.sources import MapSource, read_band
from geoml.mapping.execution.engine import RasterWriteResult
from geoml.mapping.zonal import zonal
from geoml.models.meta.training_subset import TrainingSubset
from geoml.qgis.point_styles import create_zone_renderer
from geoml.samples.training_data import TrainingData
from geoml.stats.block_kriging import MIN_SITE_COUNT, average_groups, fit_error_covariances
from geoml.stats.partition import pad_to_3d
from geoml.stats.survey import SampleDesign
from geoml.utils.filesystem import write_csv
from geoml.utils.messages import log_info, quiet
from geoml.validation.result import Validation
from geoml.workflows.steps.training import TrainingResult

_TILE_SIZE = 1024
_MAX_FOLD_COUNT = 20  # more folds are merged
_NEIGHBOR_COUNT = 20
_MIN_SAMPLES_PER_COEFFICIENT = 10


def build_run_design(data: TrainingData, stack: Stack, options: MapOptions) -> SampleDesign | None:
    """Return the design of ``options.design`` for the samples of one target, or None.

    Raises
    ------
    InputError
        If the run cannot have model-assisted estimates, or the design's columns are invalid.
    """
    if options.design is None:
        return None
    if options.folds.is_none or data.has_background or stack.years or data.xy is None:
        raise InputError(
            f"{format_option('design')} needs located samples and folds, and a map without years "
            "or background points. Omit it."
        )
    predictors = data.X.drop(columns=data.table.columns, errors="ignore").set_axis(data.table.index)
    table = pd.concat([pd.DataFrame(data.table), predictors], axis=1)

    def measure_strata(name: str) -> NDArray | None:
        if name not in data.X or name not in stack.variables or data.X[name].dtype != "category":
            return None
        with quiet():
            areas = zonal(stack.select([name])).iloc[0]
        return np.array([areas.get(f"ha:{label}", 0) for label in data.X[name]], float)

    return build_design(options.design, table, data.source, measure_strata)


def write_totals(
    results: Sequence[TrainingResult],
    write_result: RasterWriteResult,
    designs: Mapping[str, SampleDesign | None],
    level: float,
) -> pd.DataFrame | None:
    """Write the companion file of each target's map, and estimate its whole area.

    `designs` holds the result of `build_run_design` by target, and `level` is the coverage of the
    intervals.

    Returns
    -------
    DataFrame or None
        A row per target and quantity ("mean", "total", or "area" of a class), or None if no map
        has residuals.
    """
    rows = []
    for result in results:
        target = result.model.target.name
        raster = write_result.get_raster(RasterKind.PREDICTION, target=target)
        raster = raster or write_result.get_raster(RasterKind.PREDICTION)
        if raster is None or raster.bands[0].year is not None or not raster.statistics[0].count:
            continue
        if (residuals := _build_residuals(result, raster, designs.get(target), level)) is None:
            continue
        write_residuals(residuals, raster.path)
        probability = write_result.get_raster(RasterKind.PROBABILITY, target=raster.target)
        source = MapSource(raster.path, raster.grid, residuals)
        rows += _estimate_whole_area(source, probability or raster, result.validation.data)
    return pd.DataFrame(rows).dropna(axis=1, how="all") if rows else None


def write_zonal_table(
    write_result: RasterWriteResult, options: MapOptions, directory: Path
) -> pd.DataFrame:
    """Write zonal.csv for the main map or, if there is none, for the map of each target."""
    rasters = [
        raster
        for raster in write_result.rasters.values()
        if raster.kind == RasterKind.PREDICTION and raster.scenario is None
    ]
    selected = [raster for raster in rasters if raster.target is None] or rasters
    selected = selected or list(write_result.rasters.values())[:1]
    table = pd.concat([zonal(raster.path, options.zones) for raster in selected], ignore_index=True)
    write_csv(table, directory / "zonal.csv")
    return table


def write_zones_layer(
    path: Path, table: pd.DataFrame, options: MapOptions
) -> tuple[tuple[Path, CRS], tuple[str, Element] | None]:
    """Write the zones with the first band's rows of their `table`, for the QGIS project.

    Returns
    -------
    zones, zone_style : tuple
        The arguments of `write_project`. The style is None if no zone has a result.
    """
    polygons = read_vector(options.zones).reset_index(drop=True)
    fields = polygons.drop(columns=polygons.active_geometry_name)
    names = make_unique_column_names(fields, ["band", "year", "mean", "majority"])
    keys = table[[names[key] for key in ("band", "year") if names[key] in table]]
    rows = table[(keys.fillna(0) == keys.fillna(0).iloc[0]).all(axis=1)].reset_index(drop=True)
    rows = rows.iloc[: len(polygons)]
    write_table(rows, path, polygons.geometry)
    zones = path, CRS.from_user_input(polygons.crs)
    for statistic in ("mean", "majority"):
        if names[statistic] in rows and rows[names[statistic]].notna().any():
            title = f"{statistic} {rows[names['band']][0]}"
            return zones, (title, create_zone_renderer(rows[names[statistic]]))
    return zones, None


def _build_residuals(
    result: TrainingResult, raster: WrittenRaster, design: SampleDesign | None, level: float
) -> MapResiduals | None:
    """Compute the residuals of a map and their covariance, or return None if there are too few."""
    model, validation = result.model, result.validation
    data, task = validation.data, model.target.task
    if data.xy is None or data.has_background:
        return None
    outputs = slice(-1, None) if task == "presence" else slice(None)
    samples = TrainingSubset.from_training_data(data)
    observed = np.eye(samples.class_count)[data.y.astype(int)] if samples.class_count else data.y
    observed = observed.reshape(len(data), -1)[:, outputs].astype(float)
    held_out = validation.scored_outputs[outputs].T
    is_used = np.isfinite(held_out[:, 0])
    points = to_metric_coordinates(data.xy, data.crs)
    if len(np.unique(points[is_used], axis=0)) < MIN_SITE_COUNT:
        if design is not None:
            raise InputError(
                f"{format_option('design')} needs at least {MIN_SITE_COUNT} held-out locations of "
                f"{model.target.name}. Omit it."
            )
        log_info(f"Totals have no errors: fewer than {MIN_SITE_COUNT} locations were held out.")
        return None

    trend = mapped = held_out
    spatial = find_spatial_function(model.function)
    coefficient_count = len(model.summary.get("coefficients", ()))
    if spatial is not None:
        values = model.append_coordinates(samples.values, data.xy[:, 0], data.xy[:, 1], data.crs)
        mapped = model.evaluate(values, fill_unknown=True)[outputs].T
        # The model's own residuals are those of trees at their training rows, and far too small.
        term = _krige_from_other_folds(spatial.kriging, points, validation)[:, outputs]
        trend = INVERSE_LINKS[LINK_NAME_BY_TRANSFORM[model.transform]](
            apply_target_transform(held_out, model.transform) - term
        )
    elif 0 < coefficient_count * _MIN_SAMPLES_PER_COEFFICIENT <= len(data) and not (
        model.coordinate_crs or validation.map_slice
    ):
        # The classical regression estimator, whose few coefficients hardly shrink its residuals.
        held_out = model.evaluate(samples.values, fill_unknown=True)[outputs].T
        trend = mapped = held_out

    centers = held_out[is_used]
    errors = (observed - trend)[is_used]
    knots, scales = _fit_scale(centers, errors, task)
    row_scales = np.interp(centers, knots, scales)
    site_points, labels = np.unique(points[is_used], axis=0, return_inverse=True)
    predictors = (
        pd.get_dummies(data.X[is_used]).to_numpy(float)
        if data.predictors
        else np.zeros((len(errors), 1))
    )
    covariances = fit_error_covariances(
        site_points,
        average_groups(errors / row_scales, labels),
        average_groups(predictors, labels),
        np.sqrt(raster.statistics[0].count * np.prod(compute_cell_size(raster.grid))),
    )
    return MapResiduals(
        run_id=raster.run_id or "",
        task=task,
        level=level,
        limits=np.array(validation.limits if task == "regression" else (0, 1), float),
        shared_error=_compute_shared_error(data),
        xy=data.xy,
        observed=observed,
        predicted=held_out,
        site_points=site_points,
        site_residuals=average_groups((observed - mapped)[is_used] / row_scales, labels),
        scale_knots=knots,
        scales=scales,
        distances=covariances[0].distances,
        covariances=np.array([covariance.values for covariance in covariances]),
        nuggets=np.array([covariance.nugget for covariance in covariances]),
        weights=design.weights if design else np.zeros(0),
        strata=design.strata if design else np.zeros(0, int),
    )


def _krige_from_other_folds(
    kriging: LocalKriging, points: NDArray, validation: Validation
) -> NDArray:
    """Return the (n_rows, n_outputs) spatial term at `points`, without the sites of their fold."""
    points = pad_to_3d(points)
    sites = KDTree(kriging.points).query(points)[1]
    labels = validation.folds.labels
    term = np.zeros((len(points), kriging.residuals.shape[1]))
    for fold in range(min(labels.max() + 1, _MAX_FOLD_COUNT)):
        is_tested = (labels >= 0) & (labels % _MAX_FOLD_COUNT == fold)
        is_retained = np.ones(len(kriging.points), bool)
        is_retained[sites[is_tested & ~validation.data.is_test]] = False
        if is_tested.any() and is_retained.any():
            subset = replace(kriging.select_samples(is_retained), neighbor_count=_NEIGHBOR_COUNT)
            term[is_tested] = subset(points[is_tested].T).T
    return term


def _compute_shared_error(data: TrainingData) -> float:
    """Return the mean of the column TARGET_shared_se over that of the target, or 0 without it."""
    column = f"{data.target.name}_shared_se"
    if data.target.task != "regression" or column not in data.table or not data.y.mean():
        return 0.0
    mean = pd.to_numeric(data.table[column], errors="coerce").astype(float).mean()
    return float(np.nan_to_num(abs(mean / data.y.mean())))


def _fit_scale(predictions: NDArray, errors: NDArray, task: str) -> tuple[NDArray, NDArray]:
    """Return the knots and the values of the errors' relative size, as a function of prediction.

    It is binomial for a probability. For a number it is linear, with a slope that is shrunk
    toward 0 by its own variance.
    """
    if task != "regression":
        knots = np.linspace(0, 1, 21)
        return knots, np.sqrt(knots * (1 - knots) + 0.02)
    knots = np.linspace(predictions.min(), predictions.max(), 21)
    offsets, sizes = predictions.ravel() - predictions.mean(), np.abs(errors).ravel()
    if not sizes.any() or knots[0] == knots[-1]:
        return knots[:1], np.ones(1)
    terms = offsets * (sizes / sizes.mean() - 1)
    shrinkage = max(1 - 2 * (terms @ terms) / (terms.sum() ** 2 + 1e-300), 0)
    slope = shrinkage * terms.sum() / (offsets @ offsets)
    return knots, np.maximum(1 + slope * (knots - predictions.mean()), 0.3)


def _average_bands(raster: WrittenRaster, band_count: int) -> tuple[NDArray, float]:
    """Return the area-weighted means of the first bands, and the area in m² that has a value."""
    windows = list(raster.grid.iter_tiles(_TILE_SIZE))
    first_areas = compute_cell_areas(raster.grid, windows[0])
    if first_areas.size == 1:  # equal cells: the statistics suffice, and nothing is read
        means = [statistics.mean for statistics in raster.statistics[:band_count]]
        return np.array(means), raster.statistics[0].count * first_areas.item()
    sums, area = np.zeros(band_count), 0.0
    with rasterio.open(raster.path) as dataset:
        for window in windows:
            areas = compute_cell_areas(raster.grid, window)
            for index in range(band_count):
                weighted = read_band(dataset, index + 1, window=window) * areas
                sums[index] += np.nansum(weighted)
            area += (np.isfinite(weighted) * areas).sum()
    return sums / area, area


def _estimate_whole_area(
    source: MapSource, raster: WrittenRaster, data: TrainingData
) -> list[dict[str, object]]:
    """Return the rows of one target. The first bands of `raster` are its outputs."""
    residuals, target = source.residuals, data.target
    means, area = _average_bands(raster, residuals.observed.shape[1])
    estimates = estimate_zone_means(
        source,
        np.array([shapely.box(*source.grid.bounds)]),
        np.array([area]),
        means[:, None],
        residuals.level,
        load_design(source, None),
    )
    hectares = area / SQUARE_METERS_PER_HECTARE
    quantities: list[tuple[str, str | None, int, float, str | None]]
    if target.task == "regression":
        quantities = [("mean", None, 0, 1, target.units)]
        if target.units and (unit_area := get_area_denominator(target.units)):
            quantities.append(("total", None, 0, area / unit_area, _get_total_units(target.units)))
    else:
        labels = target.classes if target.task == "classification" else ["present"]
        quantities = [("area", label, index, hectares, "ha") for index, label in enumerate(labels)]
    return [
        {
            "target": target.name,
            "quantity": quantity,
            "class": label,
            "estimate": estimates.means[output, 0] * factor,
            "standard_error": estimates.standard_errors[output, 0] * factor,
            "lower": estimates.lower[output, 0] * factor,
            "upper": estimates.upper[output, 0] * factor,
            "units": units,
            "level": residuals.level,
            "area_ha": hectares,
            "estimator": str(estimates.estimators[0]),
        }
        for quantity, label, output, factor, units in quantities
    ]


def _get_total_units(units: str) -> str:
    """Return the numerator of units such as "t/ha", or else the units times their area."""
    numerator, _, denominator = units.replace(" per ", "/").partition("/")
    if denominator and get_factor(denominator, "m2"):
        return numerator.strip()
    return f"{units} × {get_area_denominator(units):,.10g} m²"
