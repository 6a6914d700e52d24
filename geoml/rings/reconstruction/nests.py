"""One series from proxies of different lengths: a model for each set that covers some years."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.fitted.model import Model
from geoml.io.tables.reader import match_columns
from geoml.rings.reconstruction.calibration import Calibration
from geoml.rings.reconstruction.error_model import ErrorModel, compute_interval
from geoml.rings.reconstruction.sample_depth import find_sample_depth
from geoml.rings.reconstruction.site_inputs import SiteInputs
from geoml.utils.messages import log_info, quiet, track_progress
from geoml.validation.result import Validation


def reconstruct_nests(
    calibration: Calibration, validation: Validation, model: Model
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Predict each year from the proxies that cover it.

    Parameters
    ----------
    calibration : Calibration
    validation, model : Validation, Model
        Those of the best model on all proxies. The other nests use the same kind of model.

    Returns
    -------
    table, nests, verification : pandas.DataFrame
        See `Reconstruction`.
    """
    inputs = calibration.inputs
    nests = _find_nests(inputs)
    parts, nest_rows, verification_rows = [], [], []
    with track_progress("Nests", len(nests)) as advance:
        for number, (names, years) in enumerate(nests, 1):
            if number > 1:
                with quiet():
                    validation = calibration.validate_nest(model.name, names)
                    model = validation.to_model()
            part = predict_years(calibration, validation, model, years)
            parts.append(part.assign(nest=number))
            nest_rows.append(
                {
                    "nest": number,
                    "first_year": years[0],
                    "last_year": years[-1],
                    "years": len(years),
                    "proxies": ", ".join(names),
                    **{metric: validation.score(metric) for metric in ("r", "re", "ce", "rmse")},
                    "has_skill": validation.has_skill,
                }
            )
            verification_rows += [
                {"nest": number, **row} for row in calibration.verify_halves(validation)
            ]
            advance()
    table = pd.concat(parts).astype({"outside_range": "Int64", "nest": "Int64"})
    table = table.reindex(inputs.proxies.loc[table.index.min() : table.index.max()].index)
    table["observed"] = calibration.observed
    table["weak_eps"] = _flag_weak_eps(inputs, calibration.options.min_eps)
    table["depth"] = _sum_sample_depths(inputs)
    columns = [
        "prediction",
        "lower",
        "upper",
        "observed",
        "outside_range",
        "weak_eps",
        "error",
        "depth",
        "nest",
    ]
    return (
        table[columns].rename_axis("year"),
        pd.DataFrame(nest_rows),
        pd.DataFrame(verification_rows),
    )


def _find_nests(inputs: SiteInputs) -> list[tuple[list[str], pd.Index]]:
    """Return the proxies and the years of each nest. The first has all proxies."""
    proxies = inputs.proxies
    is_usable = proxies.notna().any(axis=1)
    if len(inputs.sites) == 1:
        is_gap = proxies.isna() & proxies.ffill().notna() & proxies.bfill().notna()
        is_usable &= ~is_gap.any(axis=1)
    masks, mask_indices = np.unique(proxies[is_usable].notna(), axis=0, return_inverse=True)
    nests = [
        (list(proxies.columns[mask]), proxies.index[is_usable][mask_indices == index])
        for index, mask in enumerate(masks)
    ]
    return sorted(nests, key=lambda nest: (-len(nest[0]), -nest[1][0]))


def predict_years(
    calibration: Calibration, validation: Validation, model: Model, years: pd.Index
) -> pd.DataFrame:
    """Return the `prediction`, `lower`, `upper`, `error` and `outside_range` of one nest."""
    proxies = calibration.inputs.proxies[model.predictor_names].astype(float)
    training = proxies.loc[calibration.inputs.calibration_years]
    values = proxies.loc[years]
    prediction = model.evaluate(values.to_numpy().T)[0].astype(float)
    fitted = model.evaluate(training.to_numpy().T)[0].astype(float)
    residuals = _collect_residuals(validation, calibration.data.y - fitted)
    error_model = ErrorModel(training.index.to_numpy(), years.to_numpy())
    # Noise in the proxies reaches the prediction through the average slopes of the model.
    slopes = np.linalg.lstsq(training - training.mean(), fitted - fitted.mean())[0]
    noise = calibration.excess_noise.loc[years, model.predictor_names].to_numpy() @ slopes**2
    error = np.sqrt(error_model.compute_variance(residuals) + noise)
    interval = compute_interval(prediction, error, calibration.options.level)
    lower, upper = np.clip(interval, *validation.limits)
    is_outside = ((values < training.min()) | (values > training.max())).any(axis=1)
    columns = {"prediction": prediction, "lower": lower, "upper": upper, "error": error}
    return pd.DataFrame(columns, years).assign(outside_range=is_outside)


def _collect_residuals(validation: Validation, fitted_residuals: NDArray) -> NDArray:
    """Return the mean held-out residual of each tested year.

    The offset between the mean of a split's training years and that of all years is removed, since
    `ErrorModel` adds the error of the mean.
    """
    folds = validation.folds
    totals, counts = np.zeros((2, len(validation.data)))
    splits = [*folds.splits, folds.holdout]
    results = [*validation.fold_results, validation.holdout_result]
    for split, result in zip(splits, results, strict=True):
        if split is not None and result is not None:
            rows = result.test.rows
            offset = fitted_residuals[split.train].mean() - fitted_residuals.mean()
            totals[rows] += validation.data.y[rows] - result.test.outputs[0] + offset
            counts[rows] += 1
    return totals[counts > 0] / counts[counts > 0]


def _mask_by_site(inputs: SiteInputs, values_by_site: dict[str, pd.Series]) -> pd.DataFrame:
    """Join series by site, with NaN in the years in which no proxy of that site is used."""
    sites = pd.Series({name: site for name, (site, _) in inputs.sources.items()})
    is_used = inputs.proxies.notna().T.groupby(sites).any().T
    table = pd.DataFrame(values_by_site, inputs.proxies.index, dtype=float)
    return table.where(is_used.reindex(columns=table.columns, fill_value=False))


def _flag_weak_eps(inputs: SiteInputs, min_eps: float) -> pd.Series:
    """Return 1 where no chronology has an EPS of `min_eps`, or all NA if none has that column."""
    eps_by_site = {
        site: table[columns[0]]
        for site, table in inputs.sites.items()
        if (columns := match_columns(table, "eps"))
    }
    if not eps_by_site:
        log_info("The chronology has no column eps, so no year is marked for a weak EPS.")
        return pd.Series(pd.NA, inputs.proxies.index, "Int64")
    return (~(_mask_by_site(inputs, eps_by_site) >= min_eps).any(axis=1)).astype("Int64")


def _sum_sample_depths(inputs: SiteInputs) -> pd.Series:
    """Return the number of series behind each year, which is NA if it is unknown."""
    depth_by_site = {
        site: depth
        for site, column in inputs.sources.values()
        if (depth := find_sample_depth(inputs.sites[site], column)) is not None
    }
    if not depth_by_site:
        log_info("The chronology has no column depth, so intervals cannot allow for few trees.")
    return _mask_by_site(inputs, depth_by_site).sum(axis=1, min_count=1).round().astype("Int64")
