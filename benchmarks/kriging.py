"""Time simple kriging with its variance against gstat, and check that the results agree.

    python benchmarks/kriging.py [--side 512] [--samples 5000]

Both krige simulated samples with the same exponential covariance onto the same 10 m cells, on one
thread. The times are CPU times, without start-up or files. gstat takes each cell's nearest samples,
and geoml those of a small box around it, so the results differ slightly unless both take all
samples. That exact case is checked first. Rscript on PATH needs gstat.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from mapping_runs import print_header, print_row
from numpy.typing import NDArray

from geoml.core.cell_order import flatten_cells
from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.local_kriging import LocalKriging
from geoml.fitted.kriging_cache import cache_kriging

SILL, NUGGET, RANGE = 1.0, 0.2, 1500.0
EXTENT = 20_480
MAX_RMS_DIFFERENCE = 0.05  # as a fraction of the target's standard deviation

_GSTAT_SCRIPT = f"""
suppressMessages({{library(sp); library(gstat)}})
arguments <- commandArgs(TRUE)
read_points <- function(path, names) {{
  values <- matrix(readBin(path, "double", file.size(path) / 8), ncol = length(names))
  points <- setNames(as.data.frame(values), names)
  coordinates(points) <- ~x + y
  points
}}
samples <- read_points(arguments[1], c("x", "y", "z"))
cells <- read_points(arguments[2], c("x", "y"))
model <- vgm({SILL}, "Exp", {RANGE}, {NUGGET})
timing <- system.time(result <- krige(
  z ~ 1, samples, cells, model, beta = 0, nmax = as.integer(arguments[4]), debug.level = 0))
writeBin(c(result$var1.pred, result$var1.var), arguments[3])
cat(timing[["user.self"]] + timing[["sys.self"]])
"""


def simulate_samples(count: int, extent: float) -> NDArray:
    """Return (3, count) x, y and values. The field is a sum of waves from its spectrum."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, extent, (2, count))
    frequencies = rng.normal(size=(500, 2)) / np.abs(rng.normal(size=(500, 1))) / RANGE
    waves = np.cos(frequencies @ points + rng.uniform(0, 2 * np.pi, (500, 1)))
    field = np.sqrt(2 * SILL / len(waves)) * waves.sum(axis=0)
    return np.vstack([points, field + rng.normal(0, np.sqrt(NUGGET), count)])


def run_geoml(samples: NDArray, cells: NDArray, neighbor_count: int) -> tuple[float, NDArray]:
    """Return the CPU seconds, and the (2, n_cells) estimates and variances."""
    kriging = LocalKriging(
        points=np.pad(samples[:2].T, [(0, 0), (0, 1)]),
        residuals=samples[2:].T,
        noise=np.full(samples.shape[1], NUGGET),
        covariance=Covariance(("exponential",), np.array([SILL]), np.eye(3)[None] / RANGE, NUGGET),
        neighbor_count=neighbor_count,
    )
    points = np.pad(cells, [(0, 1), (0, 0)])
    kriging(points[:, :1])  # loads the kernels
    start = time.process_time()
    with cache_kriging(has_variance=True):
        results = np.array([kriging(points)[0], kriging.compute_variance(points)])
    return time.process_time() - start, results


def run_gstat(samples: NDArray, cells: NDArray, neighbor_count: int) -> tuple[float, NDArray]:
    """Return the same as `run_geoml`."""
    with tempfile.TemporaryDirectory() as directory:
        script, *paths = (Path(directory, name) for name in ("krige.R", "samples", "cells", "out"))
        script.write_text(_GSTAT_SCRIPT, encoding="utf-8")
        samples.tofile(paths[0])
        cells.tofile(paths[1])
        command = ["Rscript", *map(str, (script, *paths, neighbor_count))]
        seconds = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        return seconds, np.fromfile(paths[2]).reshape(2, -1)


def main() -> None:
    """Check the exact case, then time gstat's usual and geoml's default number of neighbors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=512, help="Cells along each side.")
    parser.add_argument("--samples", type=int, default=5000, help="Samples over 20 km × 20 km.")
    arguments = parser.parse_args()
    cells = 10.0 * flatten_cells(np.indices((arguments.side, arguments.side))) + 5
    few_samples = simulate_samples(40, 2000)
    np.testing.assert_allclose(
        *(run(few_samples, cells[:, :4096], 40)[1] for run in (run_geoml, run_gstat)), atol=1e-8
    )
    samples = simulate_samples(arguments.samples, EXTENT)
    cells += (EXTENT - 10 * arguments.side) / 2
    columns = "Neighbors", "geoml", "gstat", "Ratio", "RMS difference of value", "of variance"
    print_header("Kriging with its variance: µs of CPU per cell", *columns)
    for neighbor_count in (20, 48):
        seconds, results = run_geoml(samples, cells, neighbor_count)
        peer_seconds, expected = run_gstat(samples, cells, neighbor_count)
        differences = np.sqrt(np.mean((results - expected) ** 2, axis=1))
        differences /= [np.sqrt(SILL + NUGGET), SILL + NUGGET]
        if differences.max() > MAX_RMS_DIFFERENCE:
            raise SystemExit(f"The relative RMS differences from gstat are {differences}.")
        print_row(
            neighbor_count,
            *(f"{1e6 * elapsed / cells.shape[1]:.2f}" for elapsed in (seconds, peer_seconds)),
            f"{peer_seconds / seconds:.0f}x",
            *(f"{difference:.2%}" for difference in differences),
        )


if __name__ == "__main__":
    main()
