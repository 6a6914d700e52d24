"""Split calibration and verification: fit to one half of the years, and test on the other."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from geoml.errors import InputError, format_option
from geoml.stats.hypothesis_tests import compute_durbin_watson
from geoml.validation.scoring.metrics import score
from geoml.validation.splitting.folds import Folds


def check_has_splits(folds: Folds) -> None:
    """Raise `InputError` if cross-validation is turned off."""
    if not folds.splits:
        raise InputError(
            f"A reconstruction must be validated. Omit {format_option('folds', 'none')}."
        )


def split_in_halves(year_count: int) -> NDArray:
    """Return the (2, year_count) masks of the early and of the late half."""
    is_early = np.arange(year_count) < year_count // 2
    return np.array([is_early, ~is_early])


def score_verification(
    years: NDArray, observed: NDArray, predicted: NDArray, is_calibration: NDArray
) -> dict[str, object]:
    """Score a fit to the years `is_calibration` on the other years.

    The sign test counts the years in which both series are on the same side of the calibration
    mean (Cook et al. 1994).

    Parameters
    ----------
    years, observed, predicted : ndarray of shape (n_years,)
    is_calibration : ndarray of bool, shape (n_years,)

    Returns
    -------
    dict
        One row of verification.csv.
    """
    is_test = ~is_calibration
    mean = observed[is_calibration].mean()
    residuals = predicted - observed
    scores = score(observed[is_test], predicted[is_test], reference=mean)
    signs = (np.sign(observed - mean) * np.sign(predicted - mean))[is_test]
    agreements, disagreements = int((signs > 0).sum()), int((signs < 0).sum())
    return {
        "calibration": _format_period(years[is_calibration]),
        "verification": _format_period(years[is_test]),
        "calibration_r": score(observed[is_calibration], predicted[is_calibration])["r"],
        "calibration_durbin_watson": compute_durbin_watson(residuals[is_calibration]),
        **{metric: scores[metric] for metric in ("r", "re", "ce", "rmse")},
        "sign_agreements": agreements,
        "sign_disagreements": disagreements,
        "sign_p": float(bdtrc(agreements - 1, agreements + disagreements, 0.5)),
        "durbin_watson": compute_durbin_watson(residuals[is_test]),
    }


def _format_period(years: NDArray) -> str:
    return f"{int(years[0])}-{int(years[-1])}"


def describe_verification(rows: pd.DataFrame) -> str:
    """Summarize the two rows of one reconstruction in a sentence."""
    if rows["re"].isna().all():
        return "Split verification has no scores."
    passes = (rows["re"] > 0) & (rows["ce"] > 0)
    verdict = ("fails in both directions", "fails in one direction", "passes in both directions")
    scores = "; ".join(
        f"RE {row['re']:.2f} and CE {row['ce']:.2f} in {row['verification']}"
        for _, row in rows.iterrows()
    )
    return f"Split verification {verdict[passes.sum()]}: {scores}."


def format_verification_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Arrange the rows of one reconstruction as journals do, with a column per direction."""
    columns = {
        f"Calibration {row['calibration']}": {
            **({"Season": row["season"]} if "season" in row else {}),
            "Calibration r": f"{row['calibration_r']:.2f}",
            "Calibration Durbin-Watson": f"{row['calibration_durbin_watson']:.2f}",
            "Verification years": row["verification"],
            "r": f"{row['r']:.2f}",
            "RE": f"{row['re']:.2f}",
            "CE": f"{row['ce']:.2f}",
            "Sign test": f"{row['sign_agreements']}+/{row['sign_disagreements']}−",
            "p of the sign test": f"{row['sign_p']:.2g}",
            "Durbin-Watson": f"{row['durbin_watson']:.2f}",
        }
        for _, row in rows.iterrows()
    }
    return pd.DataFrame(columns).rename_axis("Statistic").reset_index()
