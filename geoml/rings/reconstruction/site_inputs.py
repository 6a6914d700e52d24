"""The proxies and the climate of a reconstruction at one location, aligned by ring year."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class SiteInputs:
    """The inputs of a reconstruction at one location. All tables are indexed by ring year.

    Attributes
    ----------
    proxies : pandas.DataFrame of shape (n_years, n_proxies)
    sources : dict of str to (str, str)
        The site and the column that each proxy comes from.
    sites : dict of str to pandas.DataFrame
        The chronology of each site.
    observed : pandas.DataFrame
        The target, or in a search one column per candidate season.
    variable : str or None
        In a search, the name of the climate variable.
    units : str or None
    fold_labels : pandas.DataFrame
        The columns that the folds refer to.
    calibration_years : pandas.Index
        The years with the target and every proxy.
    """

    proxies: pd.DataFrame
    sources: dict[str, tuple[str, str]]
    sites: dict[str, pd.DataFrame]
    observed: pd.DataFrame
    variable: str | None
    units: str | None
    fold_labels: pd.DataFrame
    calibration_years: pd.Index
