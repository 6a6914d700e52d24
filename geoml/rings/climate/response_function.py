"""The bootstrapped response function: a regression of a chronology on all months together."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.errors import InputError, format_option
from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.series import ClimateSeries
from geoml.rings.climate.windows import MIN_YEAR_COUNT
from geoml.rings.options.response import ResponseOptions
from geoml.stats.time_series import (
    SIGNIFICANCE_LEVEL,
    generate_bootstrap_weights,
    standardize_series,
)

_RESAMPLE_BATCH_SIZE = 100


def compute_response_function(
    series: pd.Series, variables: list[ClimateSeries], is_southern: bool, options: ResponseOptions
) -> pd.DataFrame:
    """Regress a chronology on the principal components of monthly climate (Guiot 1991).

    Parameters
    ----------
    series : pandas.Series
        The chronology, indexed by consecutive ring years.
    variables : list of ClimateSeries
    is_southern : bool
        Whether the growth year starts in July.
    options : ResponseOptions
        ``options.response_function`` is the span of months.

    Returns
    -------
    pandas.DataFrame
        One row per `variable` and `month`: the number of years `n`, the median standardized
        `coefficient` of the bootstrap samples, its 95% limits `lower` and `upper`, and Pearson's
        `r`. They are NaN for a constant month.

    Raises
    ------
    InputError
        If there are no more complete years than coefficients.
    """
    assert options.response_function is not None
    growth_year = GrowthYear(is_southern)
    start, length = growth_year.parse_window(options.response_function)
    months = slice(start, start + length)
    years = series.index.to_numpy()
    monthly_values = [
        growth_year.align_to_growth_year(variable.to_monthly().table, years)[:, months]
        for variable in variables
    ]
    values = np.column_stack([*monthly_values, series.to_numpy(float)])
    values = values[~np.isnan(values).any(axis=1)]
    if len(values) < (required_count := max(values.shape[1], MIN_YEAR_COUNT)):
        raise InputError(
            f'The response function of "{series.name}" has {values.shape[1] - 1} coefficients and '
            f"requires {required_count} complete years, got {len(values)}. Shorten "
            f"{format_option('response_function')}, or use fewer variables."
        )
    scores = standardize_series(values.T)
    r = scores[:-1] @ scores[-1]
    rng = np.random.default_rng(options.seed)
    weights = generate_bootstrap_weights(scores[-1], options.resamples, rng).T
    coefficients = np.vstack(
        [
            _fit_coefficients(np.nan_to_num(scores), weights[index : index + _RESAMPLE_BATCH_SIZE])
            for index in range(0, len(weights), _RESAMPLE_BATCH_SIZE)
        ]
    )
    tail = SIGNIFICANCE_LEVEL / 2
    quantiles = np.quantile(coefficients, [0.5, tail, 1 - tail], axis=0)
    median, lower, upper = np.where(np.isnan(r), np.nan, quantiles)
    index = pd.MultiIndex.from_product(
        [[variable.name for variable in variables], growth_year.dates["name"].iloc[months]],
        names=["variable", "month"],
    )
    columns = {"n": len(values), "coefficient": median, "lower": lower, "upper": upper, "r": r}
    return pd.DataFrame(columns, index).reset_index()


def _fit_coefficients(scores: NDArray, weights: NDArray) -> NDArray:
    """Regress the last row of `scores` on the others, for each row of (n_resamples, n_years).

    Components are retained while the product of their eigenvalues exceeds 1, which is Guiot's PVP
    criterion. The result has shape (n_resamples, n_predictors).
    """
    centered = scores - (weights @ scores.T)[:, :, None]
    covariances = (centered * weights[:, None]) @ centered.transpose(0, 2, 1)
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    deviations = np.sqrt(np.where(variances > 1e-12, variances, np.inf))
    correlations = covariances / deviations[:, :, None] / deviations[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(correlations[:, :-1, :-1])
    # The eigenvalues are in ascending order. The first component is always retained.
    is_retained = np.cumprod(eigenvalues[:, ::-1], axis=1)[:, ::-1] > 1 + 1e-9
    is_retained[:, -1] = True
    is_retained &= eigenvalues > 1e-9
    slopes = np.einsum("spc,sp->sc", eigenvectors, correlations[:, :-1, -1])
    return np.einsum(
        "spc,sc->sp", eigenvectors, slopes / np.where(is_retained, eigenvalues, np.inf)
    )
