"""The peer of `whole_job.py`: the job of `geoml map`, with rasterio, SciPy and scikit-learn.

    python whole_job_script.py SAMPLES TARGET OUTPUT LAYER...

It samples the layers, cross-validates a forest of 200 trees on five folds, refits it, and writes a
COG on two threads. The bands are the value and its 90% interval, the probability of presence, or
the class and every probability; then the dissimilarity index. It does not import geoml.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import KFold, cross_val_predict

THREAD_COUNT = 2


def sample_layers(layers: list[str], samples: pd.DataFrame) -> NDArray:
    """Return the layers' values at the samples, of shape (samples, layers)."""

    def sample_layer(path: str) -> NDArray:
        with rasterio.open(path) as dataset:
            columns, rows = ~dataset.transform * (samples.x.to_numpy(), samples.y.to_numpy())
            return dataset.read(1)[rows.astype(int), columns.astype(int)]

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return np.column_stack(list(pool.map(sample_layer, layers)))


def write_map(samples_path: str, target: str, output: str, layers: list[str]) -> None:
    """Validate, fit and map."""
    samples = pd.read_csv(samples_path)
    X, y = sample_layers(layers, samples), samples[target].to_numpy()
    is_numeric = y.dtype.kind == "f"
    settings = {"n_estimators": 200, "n_jobs": THREAD_COUNT, "random_state": 0}
    forest = (
        RandomForestRegressor(max_features=4, min_samples_split=6, **settings)
        if is_numeric
        else RandomForestClassifier(**settings)
    )
    held_out = cross_val_predict(forest, X, y, cv=KFold(5, shuffle=True, random_state=0))
    half_width = np.quantile(np.abs(held_out - y), 0.9)
    forest.fit(X, y).set_params(n_jobs=1)
    scale = forest.feature_importances_ / X.std(axis=0)
    neighbor_index = KDTree(X * scale)

    def predict_bands(rows: NDArray) -> NDArray:
        if is_numeric:
            value = forest.predict(rows)
            bands = [value, value - half_width, value + half_width]
        else:
            probabilities = forest.predict_proba(rows).T
            labels = forest.classes_[probabilities.argmax(axis=0)]
            bands = [probabilities[1]] if len(probabilities) == 2 else [labels, *probabilities]
        return np.array([*bands, neighbor_index.query(rows * scale)[0]], np.float32)

    with rasterio.open(layers[0]) as template:
        profile = template.profile | {"count": len(predict_bands(X[:1])), "compress": None}
    thread_state, write_lock = threading.local(), threading.Lock()

    def predict_window(window: Window) -> None:
        if not hasattr(thread_state, "sources"):
            thread_state.sources = [rasterio.open(path) for path in layers]
        rows = np.column_stack([s.read(1, window=window).ravel() for s in thread_state.sources])
        is_valid = np.isfinite(rows).all(axis=1)
        bands = np.full((profile["count"], len(rows)), np.nan, np.float32)
        if is_valid.any():
            bands[:, is_valid] = predict_bands(rows[is_valid])
        with write_lock:
            dataset.write(bands.reshape(-1, window.height, window.width), window=window)

    uncompressed = Path(output).with_suffix(".uncompressed.tif")
    with (
        rasterio.open(uncompressed, "w", **profile) as dataset,
        ThreadPoolExecutor(THREAD_COUNT) as pool,
    ):
        list(pool.map(predict_window, [window for _, window in dataset.block_windows(1)]))
    rasterio.shutil.copy(
        uncompressed,
        output,
        driver="COG",
        compress="deflate",
        overview_resampling="average" if is_numeric else "nearest",
        num_threads=THREAD_COUNT,
    )
    uncompressed.unlink()


if __name__ == "__main__":
    write_map(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
