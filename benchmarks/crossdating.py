"""Measure the speed of crossdating, and its rates of detection and of false alarms.

Run ``python benchmarks/crossdating.py``; ``--quick`` uses fewer sites. The series are simulated.
``--archive DIR`` also counts the series that fail in each Tucson file under a directory.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import geoml
from geoml.rings.dating.check import find_misdated_series
from geoml.utils.messages import quiet

FIRST_YEAR = 1401


def simulate_site(rng, series_count, ring_count, correlation, year_count=None):
    """Simulate widths with an age trend, autocorrelation and a common signal of `correlation`."""
    year_count = year_count or ring_count + ring_count // 4
    signal = rng.normal(size=year_count)
    widths = np.full((year_count, series_count), np.nan)
    trend = 0.5 + 2 * np.exp(-np.arange(ring_count) / 60)
    for column in widths.T:
        start = rng.integers(1, year_count - ring_count)
        rings = slice(start, start + ring_count)
        noise = np.sqrt(1 - correlation**2) * rng.standard_t(8, ring_count) / np.sqrt(8 / 6)
        growth = lfilter([0.25], [1, -rng.uniform(0.2, 0.7)], correlation * signal[rings] + noise)
        column[rings] = (trend * np.exp(growth)).round(2)
    years = pd.RangeIndex(FIRST_YEAR, FIRST_YEAR + year_count, name="year")
    return pd.DataFrame(widths, years).add_prefix("s")


def add_ring_error(rng, series, kind):
    """Delete or split a ring in the middle 60%, keep the last year, and return the ring's year."""
    series = series.dropna()
    index = rng.integers(len(series) // 5, len(series) * 4 // 5)
    values = series.tolist()
    values[index : index + 1] = [] if kind == "missing" else [values[index] / 2] * 2
    stop = series.index[-1] + 1
    return pd.Series(values, range(stop - len(values), stop)), series.index[index]


def measure_speed(rng):
    widths = simulate_site(rng, 500, 300, 0.6, year_count=600)
    widths.iloc[:, :25] = widths.iloc[:, :25].shift(-1)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "widths.csv")
        widths.to_csv(path)
        geoml.rings.crossdate(widths.iloc[:, :30], Path(directory, "warm_up"))
        for label, output in [("in memory", None), ("with the report", Path(directory, "dating"))]:
            times = []
            for _ in range(3):
                start, cpu_start = time.perf_counter(), time.process_time()
                result = geoml.rings.crossdate(path, output)
                times.append((time.perf_counter() - start, time.process_time() - cpu_start))
            elapsed, cpu = np.median(times, axis=0)
            print(f"500 series of 300 rings, {label}: {elapsed:.2f} s ({cpu:.2f} s of CPU)")
    is_found = result.series["best_shift"].head(25) == 1
    print(f"Shifts found: {is_found.sum()} of 25. Series failed: {len(result.failed_series)}.\n")


def measure_accuracy(rng, ring_count, correlation, site_count):
    """Return the rates on sites of 20 series, of which one has each of three errors."""
    outcomes, false_alarm_count = [], 0
    for _ in range(site_count):
        widths = simulate_site(rng, 20, ring_count, correlation)
        widths["s0"] = widths["s0"].shift(-1)
        widths["s1"], missing_year = add_ring_error(rng, widths["s1"], "missing")
        widths["s2"], false_year = add_ring_error(rng, widths["s2"], "false")
        result = geoml.rings.crossdate(widths)
        false_alarm_count += len(set(result.failed_series) - {"s0", "s1", "s2"})
        errors = result.ring_errors.drop_duplicates("series").set_index(["series", "kind"])
        for key, year in [(("s1", "missing"), missing_year), (("s2", "false"), false_year)]:
            outcome = {
                "shift found": result.series["best_shift"].fillna(0)[0] == 1,
                "ring error fails": key[0] in result.failed_series,
                "its kind found": key in errors.index,
            }
            if key in errors.index:
                error = errors.loc[key]
                outcome["then within 2 years"] = abs(error["year"] - year) <= 2
                outcome["within limits"] = error["earliest"] <= year <= error["latest"]
            outcomes.append(outcome)
    rates = pd.DataFrame(outcomes, dtype=float).mean()
    return {"false alarms": false_alarm_count / (17 * site_count), **rates}


def measure_floating_rates(rng, ring_count, correlation, series_count):
    """Return the rates at which related and unrelated series are dated by a master of 600 years."""
    site = simulate_site(rng, 200 + series_count, ring_count, correlation, year_count=600)
    unrelated = simulate_site(rng, 5 * series_count, ring_count, 0, year_count=600)
    floating = site.iloc[:, 200:].join(unrelated.add_prefix("unrelated_"))
    result = geoml.rings.crossdate(floating.set_axis(site.index - 1000), master=site.iloc[:, :200])
    shifts = result.series["best_shift"].fillna(0)
    return {
        "floating dated": (shifts[:series_count] == 1000).mean(),
        "unrelated dated": (shifts[series_count:] != 0).mean(),
    }


def count_archive_failures(directory):
    counts = []
    for path in sorted(Path(directory).rglob("*.rwl")):
        try:
            widths = geoml.rings.read(path)
        except geoml.InputError:
            continue
        counts.append((len(find_misdated_series(widths)), widths.shape[1]))
    failed_counts, series_counts = np.array(counts).T
    print(
        f"\n{failed_counts.sum():,} of {series_counts.sum():,} series fail, in "
        f"{np.count_nonzero(failed_counts)} of {len(counts)} files."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--archive", type=Path)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    site_count = 2 if arguments.quick else 50
    with quiet():
        measure_speed(rng)
        rates = {
            (ring_count, correlation): measure_accuracy(rng, ring_count, correlation, site_count)
            | measure_floating_rates(rng, ring_count, correlation, site_count)
            for ring_count in (40, 100, 250)
            for correlation in (0.35, 0.55, 0.75)
        }
        table = 100 * pd.DataFrame(rates).T.rename_axis(["rings", "r"])
        print(f"Percent, of {site_count} sites each:\n{table.round(1).to_string()}")
        if arguments.archive:
            count_archive_failures(arguments.archive)


if __name__ == "__main__":
    main()
