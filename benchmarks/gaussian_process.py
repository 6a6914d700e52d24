"""Time the fit of a Gaussian process against GPBoost, and compare their accuracy.

    python benchmarks/gaussian_process.py [--peer-python PATH] [--samples 50000] [--seed 0]

The simulated target is a linear trend in five predictors, a Matérn 3/2 field and noise. Both
libraries fit that model with Vecchia's approximation, and estimate all its parameters. `auto` is
not told the model. Each runs in its own process on two threads, and is timed after a small fit
that loads its code. GPBoost is no dependency of geoml: `--peer-python` is an interpreter that has
it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

THREAD_COUNT = 2
SIDE, CELL_SIZE, RANGE, NOISE = 1024, 10.0, 150.0, 0.5
TEST_COUNT = 5000

Predictor = Callable[[NDArray, NDArray], tuple[NDArray, NDArray]]
"""Maps the predictors and the coordinates to the mean and the variance of a new observation."""


def simulate_samples(count: int, seed: int) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the predictors, the coordinates in meters, the truth and the observed values."""
    rng = np.random.default_rng(seed)
    frequencies = 2 * np.pi * np.fft.fftfreq(SIDE, CELL_SIZE)
    amplitudes = (1 / RANGE**2 + frequencies[:, None] ** 2 + frequencies**2) ** -1.25
    field = np.fft.ifft2(amplitudes * np.fft.fft2(rng.normal(size=(SIDE, SIDE)))).real.ravel()
    cells = rng.choice(SIDE**2, count, replace=False)
    X = rng.normal(size=(count, 5))
    truth = X @ np.array([1, -0.5, 0.3, 0.1, 0]) + field[cells] / field.std()
    return X, np.column_stack(divmod(cells, SIDE)) * CELL_SIZE, truth, rng.normal(truth, NOISE)


def fit_geoml(name: str, params: dict, X: NDArray, points: NDArray, y: NDArray) -> Predictor:
    """Fit one of geoml's models."""
    from geoml.models.registry import make_estimator

    model = make_estimator(name, "regression", params).fit(X, y, coordinates=points)

    def predict_rows(X: NDArray, points: NDArray) -> tuple[NDArray, NDArray]:
        values = np.column_stack([X, points, np.zeros(len(X))]).T
        return model.predict(X, points), model.spatial_function_.compute_variance(values)

    return predict_rows


def fit_gpboost(X: NDArray, points: NDArray, y: NDArray) -> Predictor:
    """Fit GPBoost's Vecchia approximation, with its default neighbors and optimizer."""
    import gpboost

    model = gpboost.GPModel(
        gp_coords=points, cov_function="matern", cov_fct_shape=1.5, gp_approx="vecchia"
    )
    model.fit(y=y, X=np.column_stack([np.ones(len(X)), X]))

    def predict_rows(X: NDArray, points: NDArray) -> tuple[NDArray, NDArray]:
        design = np.column_stack([np.ones(len(X)), X])
        result = model.predict(gp_coords_pred=points, X_pred=design, predict_var=True)
        return result["mu"], result["var"]

    return predict_rows


MODELS = {
    "geoml kriging": partial(fit_geoml, "kriging", {"variogram": "matern"}),
    "geoml auto": partial(fit_geoml, "auto", {"krige": "yes", "n_jobs": THREAD_COUNT}),
    "GPBoost": fit_gpboost,
}


def measure_model(name: str, sample_count: int, seed: int) -> dict[str, float]:
    """Fit one of `MODELS`, and score it on rows that it was not fitted to."""
    arrays = simulate_samples(sample_count + TEST_COUNT, seed)
    X, points, _, y = (array[TEST_COUNT:] for array in arrays)
    test_X, test_points, test_truth, test_y = (array[:TEST_COUNT] for array in arrays)
    MODELS[name](X[:600], points[:600], y[:600])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    predict_rows = MODELS[name](X, points, y)
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    mean, variance = predict_rows(test_X, test_points)
    return {
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "rmse": float(np.sqrt(np.mean((mean - test_truth) ** 2))),
        "coverage": float(np.mean(np.abs(mean - test_y) < 1.645 * np.sqrt(variance))),
    }


def main() -> None:
    """Print a row for each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="An interpreter that has GPBoost.")
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worker", choices=list(MODELS), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(measure_model(arguments.worker, arguments.samples, arguments.seed)))
        return
    print("| Model | Fit, s (CPU) | True RMSE | Coverage of 90% intervals |\n" + "|---" * 4 + "|")
    environment = os.environ | {"OMP_NUM_THREADS": str(THREAD_COUNT), "OPENBLAS_NUM_THREADS": "1"}
    for name in MODELS:
        if interpreter := arguments.peer_python if name == "GPBoost" else sys.executable:
            command = [interpreter, __file__, *sys.argv[1:], "--worker", name]
            output = subprocess.check_output(command, env=environment, encoding="utf-8")
            result = json.loads(output.splitlines()[-1])
            print(
                f"| {name} | {result['seconds']:.1f} ({result['cpu_seconds']:.1f}) "
                f"| {result['rmse']:.4f} | {result['coverage']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
