"""The columns of a zonal table that hold errors and expected areas."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoml.config.groups.outputs import ZonalOptions
from geoml.core.band import THRESHOLD_TAG, RasterKind
from geoml.core.units import SQUARE_METERS_PER_HECTARE
from geoml.errors import InputError, format_option
from geoml.layers.stack import Stack
from geoml.mapping.aggregation.estimates import estimate_zone_means
from geoml.mapping.aggregation.sample_design import load_design
from geoml.mapping.aggregation.sources import MapSource, open_map_source, read_band
from geoml.mapping.zonal_extraction import WindowReader, ZoneSums, accumulate_zones
from geoml.utils.messages import log_info

ERROR_COLUMNS = ("sample_count", "mean_se", "total_se", "total_lower", "total_upper")


def find_map_source(stack: Stack, options: ZonalOptions) -> MapSource | None:
    """Return the map with its residuals, or log why it has none.

    Raises
    ------
    InputError
        If an option needs the residuals and there are none, or ``exceed`` is set for classes.
    """
    try:
        source = open_map_source(stack)
        source.find_output_raster()
    except InputError as error:
        for name in ("design", "exceed"):
            if getattr(options, name):
                raise InputError(f"{format_option(name)} cannot be applied. {error}") from None
        log_info(f"The columns of errors are empty. {error}")
        return None
    if options.exceed and source.residuals.task != "regression":
        raise InputError(
            f"{format_option('exceed')} needs a numeric target, but {source.path.name} is a "
            f"{source.residuals.task} map. Omit it."
        )
    return source


def add_error_columns(
    table: pd.DataFrame,
    source: MapSource,
    geometries: gpd.GeoSeries,
    areas: NDArray,
    total_factors: NDArray,
    options: ZonalOptions,
) -> pd.DataFrame:
    """Add the errors and the expected areas to the statistics of a map.

    Parameters
    ----------
    table : DataFrame
        A row per zone.
    source : MapSource
    geometries : GeoSeries
        The zones, in the CRS of the map.
    areas : ndarray of shape (n_zones,)
        The area in m² of each zone's cells that have a value.
    total_factors : ndarray of shape (n_zones,)
        The ratio of the total to the mean, or NaN without a total.
    options : ZonalOptions

    Returns
    -------
    DataFrame
        With a design, `mean` and `total` are the model-assisted estimates.
    """
    residuals = source.residuals
    labels: Sequence[str] = ["present"] if residuals.task == "presence" else []
    if residuals.task == "classification":
        with rasterio.open(source.find_output_raster()) as dataset:
            labels = dataset.descriptions[: residuals.observed.shape[1]]
            readers = [partial(_read_window, dataset, i + 1) for i in range(len(labels))]
            map_means = _average_readers(readers, source, geometries, areas)
    else:
        map_means = table["mean"].to_numpy(float)[None]
    design = load_design(source, options.design)
    estimates = estimate_zone_means(
        source, geometries.to_numpy(), areas, map_means, options.level or residuals.level, design
    )
    columns = {"sample_count": estimates.sample_counts}
    if residuals.task != "classification":
        columns |= {
            "mean_se": estimates.standard_errors[0],
            "total_se": estimates.standard_errors[0] * total_factors,
            "total_lower": estimates.lower[0] * total_factors,
            "total_upper": estimates.upper[0] * total_factors,
        }
        if design is not None:
            columns |= {
                "mean": estimates.means[0],
                "total": estimates.means[0] * total_factors,
                "map_mean": table["mean"].to_numpy(),
                "map_total": table["total"].to_numpy(),
            }
    if design is not None:
        columns["estimator"] = np.where(areas > 0, estimates.estimators.astype(object), np.nan)
    hectares = areas / SQUARE_METERS_PER_HECTARE
    for output, label in enumerate(labels):
        columns |= {
            f"expected_ha:{label}": estimates.means[output] * hectares,
            f"expected_ha_se:{label}": estimates.standard_errors[output] * hectares,
            f"expected_ha_lower:{label}": estimates.lower[output] * hectares,
            f"expected_ha_upper:{label}": estimates.upper[output] * hectares,
        }
    for threshold, fractions in _average_exceedance(source, geometries, areas, options).items():
        columns[f"expected_ha_above:{threshold:.10g}"] = fractions * hectares
    added = pd.DataFrame(columns, table.index)
    order = list(dict.fromkeys([*table.columns, *added.columns]))
    return table.drop(columns=list(columns), errors="ignore").join(added)[order]


def _read_window(dataset: DatasetReader, number: int, window: Window) -> NDArray:
    return read_band(dataset, number, window=window)


def _average_readers(
    readers: Sequence[WindowReader], source: MapSource, geometries: gpd.GeoSeries, areas: NDArray
) -> NDArray:
    """Return the (n_readers, n_zones) area-weighted means."""
    bands = [ZoneSums(reader, len(geometries)) for reader in readers]
    accumulate_zones(geometries, source.grid, bands)
    return np.array([band.weighted_sums for band in bands]) / np.where(areas > 0, areas, np.nan)


def _average_exceedance(
    source: MapSource, geometries: gpd.GeoSeries, areas: NDArray, options: ZonalOptions
) -> dict[float, NDArray]:
    """Return each zone's mean probability of exceedance, by threshold.

    The thresholds are ``options.exceed``, or else those of the run's exceedance raster. For one
    that this raster lacks, the probabilities follow from the residuals.
    """
    readers: dict[float, WindowReader] = {}
    with ExitStack() as stack:
        if path := source.find_raster(RasterKind.EXCEEDANCE):
            dataset = stack.enter_context(rasterio.open(path))
            for number in dataset.indexes:
                threshold = float(dataset.tags(number)[THRESHOLD_TAG])
                readers[threshold] = partial(_read_window, dataset, number)
        if not (thresholds := options.exceed or tuple(readers)):
            return {}
        prediction = stack.enter_context(rasterio.open(source.path))

        def compute_exceedance(threshold: float, window: Window) -> NDArray:
            values = _read_window(prediction, 1, window)
            return source.residuals.compute_exceedance(values, threshold)

        selected = [readers.get(value, partial(compute_exceedance, value)) for value in thresholds]
        means = _average_readers(selected, source, geometries, areas)
    return dict(zip(thresholds, means, strict=True))
