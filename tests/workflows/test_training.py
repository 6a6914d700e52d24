"""The number of threads and a Dask cluster change no fit. All data are simulated."""

import logging

import numpy as np
import pandas as pd
import pytest

import geoml
from geoml.config.commands import MapOptions
from geoml.workflows.steps.training import map_targets, read_targets, train_model

OPTIONS = {"columns": "heat", "crs": 32632, "folds": "kfold:3", "param": {"trees": 4}}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, y, heat = rng.random((3, 80))
    pattern = np.sin(6 * x) + rng.normal(0, 0.1, 80)
    targets = {"first": heat + pattern, "constant": 1.5, "second": pattern - heat}
    return pd.DataFrame({"x": 5e5 + 1e3 * x, "y": 5e6 + 1e3 * y, "heat": heat, **targets})


def test_final_fit_beside_the_folds_equals_serial_fit(table):
    serial, threaded = (geoml.fit(table, target="first", workers=n, **OPTIONS) for n in (1, 2))
    assert threaded.coordinate_crs
    assert threaded.scores == serial.scores
    pd.testing.assert_frame_equal(
        *(geoml.predict(model, table, interval=True) for model in (serial, threaded)),
        check_exact=True,
    )


def test_targets_are_fitted_on_scheduler_with_equal_results(table):
    distributed = pytest.importorskip("distributed")
    options = MapOptions.from_mapping(OPTIONS | {"task": "regression"})
    targets = read_targets(table, None, ["first", "constant", "second"], options)
    expected, expected_skipped = map_targets(train_model, targets, None, options)

    def train_on_worker(data, stack, options):
        distributed.get_worker()  # raises ValueError outside a worker
        return train_model(data, stack, options)

    with distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp",
        processes=False,
        n_workers=1,
        threads_per_worker=2,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    ) as cluster:
        options = options.replace(scheduler=cluster.scheduler_address)
        results, skipped = map_targets(train_on_worker, targets, None, options)
    assert list(results) == ["first", "second"]
    assert list(skipped) == ["constant"]
    assert skipped == expected_skipped
    for name, result in results.items():
        assert result.model.scores == expected[name].model.scores
        np.testing.assert_array_equal(
            result.model.predict(table), expected[name].model.predict(table)
        )


@pytest.mark.parametrize("site_count", [1, 2, 8])
def test_fit_without_folds_has_area_of_applicability_with_few_sites(table, site_count):
    visits = table.assign(x=5e5 + 100 * (np.arange(80) % site_count), y=5e6)
    options = OPTIONS | {"folds": "none", "model": "linear", "param": {}}
    assert 0 < geoml.fit(visits, target="first", **options).max_dissimilarity < 1
