"""The dating check of every command that builds a chronology."""

import pandas as pd

from geoml.rings.dating.alignment import LOCAL_MAX_SHIFT, diagnose_collection
from geoml.rings.dating.scores import compute_scores


def find_misdated_series(widths: pd.DataFrame) -> dict[str, str]:
    """Crossdate each series against the others, and describe those that fail.

    Parameters
    ----------
    widths : pandas.DataFrame of shape (n_years, n_series)
        Ring widths or another proxy, indexed by consecutive years.

    Returns
    -------
    dict of str to str
        The series that are shifted, have a missing or false ring, or do not match the others, each
        with a diagnosis such as "shift by +1 year" or "missing ring near 1847".
    """
    diagnoses = diagnose_collection(compute_scores(widths), int(widths.index[0]), LOCAL_MAX_SHIFT)
    return {
        str(name): diagnosis.describe()
        for name, diagnosis in zip(widths.columns, diagnoses, strict=True)
        if diagnosis.has_failed
    }
