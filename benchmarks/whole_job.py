"""Time `geoml map` with its defaults against a script that does the same job.

    python benchmarks/whole_job.py --data inputs [--side 2048] [--seed 0] [JOB ...]

Both are whole processes on two threads; `whole_job_script.py` is the script. The 12 layers are
simulated terrain. Each target depends on all of them, and on a spatially correlated field that no
layer holds. The true error is taken over all cells, against the truth without its noise: the RMSE
of a number or of the probability of presence, or the expected share of misclassified cells.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from mapping_cache import run_in_subprocess
from mapping_inputs import (
    CLASS_LAYERS,
    LAYER_NAMES,
    TRANSFORM,
    simulate_fractal_field,
    write_landscape,
)
from mapping_runs import print_header, print_row, time_command, time_median_run
from numpy.typing import NDArray
from scipy.special import expit, softmax

JOBS = {
    "default": ("number", 5_000),
    "few": ("number", 500),
    "many": ("number", 50_000),
    "presence": ("present", 5_000),
    "classes": ("kind", 5_000),
}
CLASS_COUNT = 8


def read_band(path: Path) -> NDArray:
    """Return the first band of a raster, flattened."""
    with rasterio.open(path) as dataset:
        return dataset.read(1).ravel()


def write_inputs(directory: Path, side: int, seed: int) -> None:
    """Write the layers, a table for each number of samples, and the truth of each target."""
    directory.mkdir(parents=True, exist_ok=True)
    write_landscape(directory, "terrain", side)
    rng = np.random.default_rng([4, seed])
    rows = np.column_stack([read_band(directory / f"{name}.tif") for name in LAYER_NAMES])
    scaled = (rows - rows.mean(axis=0, dtype=float)) / rows.std(axis=0, dtype=float)
    hidden = simulate_fractal_field(rng, side, 4.0).ravel()
    signal = np.sin(scaled + rng.uniform(0, 3, 12)) @ rng.uniform(0.3, 1, 12)
    signal += 0.5 * scaled[:, 0] * scaled[:, 1]
    signal = (signal - signal.mean()) / signal.std() + 0.6 * hidden
    scores = np.tanh(scaled) @ rng.normal(size=(12, CLASS_COUNT))
    scores += np.outer(hidden, rng.normal(size=CLASS_COUNT))
    truth = {"number": 100 + 20 * signal, "present": expit(2 * signal), "kind": softmax(scores, 1)}
    for count in {count for _, count in JOBS.values()}:
        cells = np.random.default_rng([5, seed, count]).choice(side * side, count, replace=False)
        noise = np.random.default_rng([6, seed, count])
        x, y = TRANSFORM * (cells % side + 0.5, cells // side + 0.5)
        classes = (scores[cells] + noise.gumbel(size=(count, CLASS_COUNT))).argmax(axis=1)
        table = {
            "x": x,
            "y": y,
            "number": truth["number"][cells] + noise.normal(0, 5, count),
            "present": noise.binomial(1, truth["present"][cells]),
            "kind": 1 + classes,
        }
        pd.DataFrame(table).to_csv(directory / f"samples_{count}.csv", index=False)
    np.savez(directory / "truth.npz", **{k: v.astype(np.float32) for k, v in truth.items()})


def compute_true_error(path: Path, truth: NDArray) -> float:
    """Return the error of a map. `truth` has shape (cells,), or (cells, classes)."""
    values = read_band(path)
    if truth.ndim == 1:
        return float(np.sqrt(np.mean(np.square(values - truth, dtype=float))))
    return float(1 - truth[np.arange(len(truth)), values.astype(int) - 1].mean(dtype=float))


def run_job(name: str, directory: Path, min_seconds: float, has_peer: bool) -> None:
    """Time one of `JOBS`, and print its row."""
    target, sample_count = JOBS[name]
    samples = directory / f"samples_{sample_count}.csv"
    layers = [directory / f"{layer}.tif" for layer in LAYER_NAMES]
    output, peer_output = directory / f"geoml_{name}", directory / f"script_{name}.tif"
    shutil.rmtree(output, ignore_errors=True)
    command = [Path(sys.executable).with_name("geoml"), "map", samples, *layers, "-o", output]
    command += ["--target", target, "--categorical", ",".join(CLASS_LAYERS), "--workers", 2]
    timing = time_median_run(
        command + ["--task", "classification"] * (target == "kind"), min_seconds
    )
    script = Path(__file__).with_name("whole_job_script.py")
    peer_command = [sys.executable, script, samples, target, peer_output, *layers]
    peer_timing = time_command(peer_command) if has_peer else None
    truth = np.load(directory / "truth.npz")[target]
    error = compute_true_error(output / "prediction.tif", truth)
    cells = [f"{target}, {sample_count:,}", f"{timing.seconds:.1f} ({timing.cpu_seconds:.1f})"]
    raster_bytes = sum(path.stat().st_size for path in output.glob("*.tif"))
    cells += [f"{timing.peak_bytes / 1e6:.0f}", f"{raster_bytes / 1e6:.0f}", f"{error:.4g}"]
    if peer_timing:
        cells += [
            f"{peer_timing.seconds:.1f} ({peer_timing.cpu_seconds:.1f})",
            f"{peer_timing.peak_bytes / 1e6:.0f}",
            f"{peer_timing.seconds / timing.seconds:.1f}x",
            f"{error / compute_true_error(peer_output, truth):.2f}",
        ]
    print_row(*cells)


def main() -> None:
    """Run the jobs named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--data", type=Path, required=True, help="Directory for the inputs.")
    parser.add_argument("--side", type=int, default=2048, help="Cells along each side.")
    parser.add_argument("--seed", type=int, default=0, help="Seed of the targets and samples.")
    parser.add_argument("--seconds", type=float, default=0, help="Repeat geoml for this long.")
    parser.add_argument("--no-peer", action="store_true", help="Run only geoml.")
    arguments = parser.parse_args()
    directory = arguments.data / f"{arguments.side}_{arguments.seed}"
    if not (directory / "truth.npz").exists():
        run_in_subprocess(write_inputs, directory, arguments.side, arguments.seed)
    columns = ("Target, samples", "geoml, s (CPU)", "Peak MB", "Rasters, MB", "True error")
    peer_columns = ("Script, s (CPU)", "Peak MB", "Speed ratio", "Error ratio")
    print_header("The whole job", *columns, *(() if arguments.no_peer else peer_columns))
    for name in arguments.jobs:
        run_job(name, directory, arguments.seconds, not arguments.no_peer)


if __name__ == "__main__":
    main()
