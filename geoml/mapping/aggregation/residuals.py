"""The residuals of a map, and the companion file that stores them beside its GeoTIFF."""

import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoml.errors import InputError
from geoml.fitted.private_samples import get_companion_path

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class MapResiduals:
    """What the errors of a map's zonal means are computed from.

    The field names are the keys of the companion file. An output is the predicted number, the
    probability of presence, or the probability of one class.

    Attributes
    ----------
    run_id : str
        The `RUN_TAG` of the map.
    task : str
        The task of the target.
    level : float
        The coverage of the run's intervals.
    limits : ndarray of shape (2,)
        The least and the greatest possible value of an output.
    shared_error : float
        The relative standard error that all observations share, such as that of a tree equation.
    xy : ndarray of shape (n_samples, 2)
        The samples, in the CRS of the map.
    observed : ndarray of shape (n_samples, n_outputs)
    predicted : ndarray of shape (n_samples, n_outputs)
        The predictions of the model-assisted estimator. NaN for a sample that has none.
    site_points : ndarray of shape (n_sites, n_dimensions)
        The distinct locations that have residuals, in meters.
    site_residuals : ndarray of shape (n_sites, n_outputs)
        The residuals that the map does not reproduce, divided by their scale.
    scale_knots, scales : ndarray of shape (n_knots,)
        The scale of a residual, as a piecewise linear function of the prediction.
    distances, covariances, nuggets : ndarray
        The `TabulatedCovariance` of each output, with shapes (n_distances,),
        (n_outputs, n_distances) and (n_outputs,).
    weights, strata : ndarray of shape (n_samples,)
        The `SampleDesign` of the run. They are empty if it had none.
    """

    run_id: str
    task: str
    level: float
    limits: NDArray
    shared_error: float
    xy: NDArray
    observed: NDArray
    predicted: NDArray
    site_points: NDArray
    site_residuals: NDArray
    scale_knots: NDArray
    scales: NDArray
    distances: NDArray
    covariances: NDArray
    nuggets: NDArray
    weights: NDArray
    strata: NDArray

    def compute_scales(self, predictions: NDArray) -> NDArray:
        """Return the scale of the residual of each of `predictions`."""
        return np.interp(predictions, self.scale_knots, self.scales)

    def compute_exceedance(self, predictions: NDArray, threshold: float) -> NDArray:
        """Return the fraction of the scaled residuals that lift `predictions` over `threshold`."""
        scores = (self.observed - self.predicted) / self.compute_scales(self.predicted)
        scores = np.sort(scores[np.isfinite(scores)])
        required = (threshold - predictions) / self.compute_scales(predictions)
        fractions = 1 - np.searchsorted(scores, required, "right") / len(scores)
        fractions = fractions.clip(threshold < self.limits[0], threshold < self.limits[1])
        return np.where(np.isnan(predictions), np.nan, fractions)


def write_residuals(residuals: MapResiduals, map_path: Path) -> None:
    """Write the companion file of `map_path`, a NumPy archive with reproducible bytes."""
    values = {field.name: getattr(residuals, field.name) for field in fields(residuals)}
    with zipfile.ZipFile(get_companion_path(map_path), "w") as archive:
        for name, value in {"version": FORMAT_VERSION, **values}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, value, allow_pickle=False)


def read_residuals(map_path: Path) -> MapResiduals:
    """Read the companion file of `map_path`.

    Raises
    ------
    InputError
        If the file is damaged or has a newer format version.
    """
    path = get_companion_path(map_path)
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            version = int(archive["version"])
            values: dict[str, Any] = {f.name: archive[f.name][()] for f in fields(MapResiduals)}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Make the map again.") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this geoml reads up to {FORMAT_VERSION}. "
            "Upgrade geoml."
        )
    return MapResiduals(**values)
