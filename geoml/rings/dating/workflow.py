"""The crossdating workflow: series against each other, or floating series against a master."""

from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_option
from geoml.io.tables.reader import TableSource, find_column, get_source_name, match_columns
from geoml.rings.dating.alignment import (
    LOCAL_MAX_SHIFT,
    Diagnosis,
    diagnose_collection,
    diagnose_floating_series,
    select_years,
)
from geoml.rings.dating.correlation import (
    MIN_OVERLAP_YEARS,
    compute_correlation,
    compute_p_values,
    compute_t_values,
    slice_padded,
)
from geoml.rings.dating.masters import compute_leave_one_out_means, compute_residual_indices
from geoml.rings.dating.offsets import RingError
from geoml.rings.dating.result import Crossdating
from geoml.rings.dating.scores import compute_scores, find_valid_span
from geoml.rings.dating.segments import PositionedSeries, correlate_segments
from geoml.rings.filters import compute_biweight_mean
from geoml.rings.io.reader import read_ring_file, read_series, read_width_table
from geoml.rings.keywords import CrossdateKeywords
from geoml.rings.options.crossdating import CrossdateOptions
from geoml.rings.series import drop_sample_statistics, join_by_year
from geoml.utils.filesystem import PathLike, stage_directory
from geoml.utils.messages import capture_messages, log_info

MAX_SERIES_COUNT = 5_000


@expose_options(CrossdateOptions)
def crossdate(
    source: TableSource, output: PathLike | None = None, **options: Unpack[CrossdateKeywords]
) -> Crossdating:
    """Verify the dates of ring-width series, or date floating series against a master.

    Parameters
    ----------
    source : path or pandas.DataFrame
        Ring widths, in any form that `read` accepts or returns.
    output : path, optional
        A directory for the tables and the report.
    **options
        The options of ``geoml rings crossdate``, such as `master` (dated widths, a ``.crn`` file or
        `Chronology.table`), `segment` (the segment length in years) and `max_shift`.

    Returns
    -------
    Crossdating
        The correlations, shifts and probable missing or false rings.

    Raises
    ------
    InputError
        If there is no master and no two series have 20 years in common.

    Examples
    --------
    >>> geoml.rings.crossdate("rings/cove.rwl").failed_series  # doctest: +SKIP
    []
    """
    config = CrossdateOptions.from_mapping(options)
    name = get_source_name(source)
    with capture_messages() as notes:
        widths = read_series(source, config, partial(_check_series_count, source=name))
        _check_series_count(widths.shape[1], name)
        widths = drop_sample_statistics(widths)
        if config.master is None:
            result = _crossdate_collection(widths, name, config)
        else:
            result = _crossdate_against_master(widths, config.master, config)
        if output is not None:
            from geoml.rings.dating.report import write_outputs

            with stage_directory(output, [source, *config.list_input_files()]) as directory:
                write_outputs(result, directory, name, config, notes)
    return result


def _check_series_count(series_count: int, source: str) -> None:
    if series_count > MAX_SERIES_COUNT:
        raise InputError(
            f"{source} has {series_count:,} series, and the limit for crossdating is "
            f"{MAX_SERIES_COUNT:,}. Split it by site."
        )


def _crossdate_collection(
    widths: pd.DataFrame, source: str, options: CrossdateOptions
) -> Crossdating:
    """Compare each series with the biweight mean of the others."""
    first_year = int(widths.index[0])
    residuals = compute_residual_indices(widths)
    masters = compute_leave_one_out_means(residuals)
    scores = compute_scores(widths)
    spans = map(find_valid_span, scores.T)
    series = [
        PositionedSeries(residuals[span, index], masters[:, index], span.start)
        for index, span in enumerate(spans)
    ]
    diagnoses = diagnose_collection(scores, first_year, options.max_shift or LOCAL_MAX_SHIFT)
    result = _build_result(widths, series, diagnoses, first_year, options)
    if result.series["best_correlation"].isna().all():
        raise InputError(
            f"{source} has no two varying series with {MIN_OVERLAP_YEARS} years in common. Pass "
            f"dated widths or a chronology to compare with as {format_option('master')}."
        )
    return result


def _crossdate_against_master(
    widths: pd.DataFrame, master_source: TableSource, options: CrossdateOptions
) -> Crossdating:
    """Compare each series with the master, at every position up to ``options.max_shift``."""
    master_table = _read_master(master_source, options)
    first_year = int(master_table.index[0])
    master = compute_biweight_mean(compute_residual_indices(master_table))
    if np.count_nonzero(~np.isnan(master)) < MIN_OVERLAP_YEARS:
        raise InputError(
            f"{get_source_name(master_source, 'the master')} has under {MIN_OVERLAP_YEARS} years "
            f"of varying values. Pass a longer {format_option('master')}."
        )
    master_scores = pd.DataFrame(compute_scores(master_table)).mean(axis=1).to_numpy()
    series, diagnoses = [], []
    columns = zip(compute_residual_indices(widths).T, compute_scores(widths).T, strict=True)
    for residuals, scores in columns:
        span = find_valid_span(scores)
        start = int(widths.index[span.start]) - first_year
        series.append(PositionedSeries(residuals[span], master, start))
        diagnoses.append(
            diagnose_floating_series(
                scores[span], master_scores, start, first_year, options.max_shift
            )
        )
    return _build_result(widths, series, diagnoses, first_year, options)


def _read_master(source: TableSource, options: CrossdateOptions) -> pd.DataFrame:
    """Read the series of the master, or its chronology, by year."""
    name = get_source_name(source, "the master")
    table = read_ring_file(source, options)
    if table is None:
        table = read_width_table(source, options)
    if options.master_column is not None:
        table = table[[find_column(table, options.master_column, name)]]
    else:
        table = table[match_columns(table, "std") or drop_sample_statistics(table).columns]
    description = f"the column {table.columns[0]}"
    if table.shape[1] > 1:
        description = f"the mean of {table.shape[1]:,} series"
    log_info(f"{name}: the series are compared with {description}.")
    return table


def _build_result(
    widths: pd.DataFrame,
    series: list[PositionedSeries],
    diagnoses: list[Diagnosis],
    master_first_year: int,
    options: CrossdateOptions,
) -> Crossdating:
    has_master = options.master is not None
    positioned = dict(zip(widths.columns, series, strict=True))
    diagnoses_by_name = dict(zip(widths.columns, diagnoses, strict=True))
    table = _tabulate_series(widths, series, diagnoses)
    if has_master:
        positioned = {
            name: item._replace(start=item.start + diagnoses_by_name[name].shift)
            for name, item in positioned.items()
        }
    segments = correlate_segments(
        positioned,
        master_first_year,
        length=options.segment,
        max_shift=min(options.max_shift or LOCAL_MAX_SHIFT, LOCAL_MAX_SHIFT),
        alpha=options.alpha,
    )
    failed_series = [name for name, item in diagnoses_by_name.items() if item.has_failed]
    # Misdated series in the master make a correct series correlate at their shift too.
    segments.loc[
        (segments["p"] <= options.alpha) & ~segments["series"].isin(failed_series), "flag"
    ] = ""
    flags = (segments["flag"] != "").groupby(segments["series"]).agg(["size", "sum"])
    flags = flags.reindex(widths.columns, fill_value=0).to_numpy(int)
    table.insert(5, "segments", flags[:, 0])
    table.insert(6, "flagged_segments", flags[:, 1])
    errors = [(name, *e) for name, item in diagnoses_by_name.items() for e in item.ring_errors]
    return Crossdating(
        series=table,
        segments=segments,
        ring_errors=pd.DataFrame(errors, columns=["series", *RingError._fields]),
        failed_series=failed_series,
        dated_widths=_shift_widths(widths, diagnoses_by_name) if has_master else None,
        master_name=get_source_name(options.master, "the master") if has_master else None,
    )


def _tabulate_series(
    widths: pd.DataFrame, series: list[PositionedSeries], diagnoses: list[Diagnosis]
) -> pd.DataFrame:
    """Correlate each series at its stated and at its corrected dates."""
    stated, corrected = [], []
    for (residuals, master, start), diagnosis in zip(series, diagnoses, strict=True):
        stated_master = slice_padded(master, start, start + len(residuals))
        stated.append(compute_correlation(residuals, stated_master))
        corrected_master = select_years(master, start, diagnosis.offsets)
        corrected.append(compute_correlation(residuals, corrected_master))
    correlations, counts = np.array(stated).T
    best_correlations, best_counts = np.array(corrected).T
    is_measured = widths.notna().to_numpy()
    shifts = [None if item.status == "unmatched" else item.shift for item in diagnoses]
    return pd.DataFrame(
        {
            "series": widths.columns,
            "first_year": widths.index[is_measured.argmax(axis=0)],
            "last_year": widths.index[-1 - is_measured[::-1].argmax(axis=0)],
            "correlation": correlations,
            "p": compute_p_values(correlations, counts),
            "best_shift": pd.array(shifts, "Int64"),
            "best_correlation": best_correlations,
            "t": compute_t_values(best_correlations, best_counts),
            "overlap": best_counts.astype(int),
            "status": [item.status for item in diagnoses],
            "diagnosis": [item.describe() for item in diagnoses],
        }
    )


def _shift_widths(widths: pd.DataFrame, diagnoses: dict[str, Diagnosis]) -> pd.DataFrame:
    """Move the series that match as a whole to their calendar years, and drop the others."""
    shifted = {
        name: widths[name].set_axis(widths.index + diagnosis.shift).dropna()
        for name, diagnosis in diagnoses.items()
        if diagnosis.status in ("dated", "shifted")
    }
    return join_by_year(shifted, "The dated series") if shifted else widths.iloc[:0, :0]
