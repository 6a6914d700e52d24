import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import geoml
from geoml.config.groups.outputs import OutputOptions
from geoml.errors import GeomlError, InputError, format_option, use_front_end
from geoml.mapping.execution import cluster
from geoml.utils.messages import capture_messages, log_info, log_warning
from helpers.mapping import (
    CopyProduct,
    LoggingProduct,
    create_random_field,
    create_stack,
    write_float_raster,
    write_product,
)

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module")
def local_cluster():
    """A scheduler and two worker processes, all on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2])
        with distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as started_cluster:
            yield started_cluster


@pytest.mark.parametrize("use_address", [True, False])
def test_cluster_writes_identical_file_when_a_worker_is_killed(
    tmp_path, local_cluster, use_address
):
    stack, product = (
        create_stack(tmp_path, create_random_field((40, 8000))),
        LoggingProduct(directory=tmp_path),
    )
    local, address = write_product(stack, tmp_path / "local"), local_cluster.scheduler_address
    (tmp_path / "kill").touch()
    result = write_product(
        stack, tmp_path, product, scheduler=address if use_address else local_cluster
    )
    assert not (tmp_path / "kill").exists()
    assert len(set(product.pop_process_ids()) - {str(os.getpid())}) >= 2
    assert result.tallies == local.tallies
    assert (tmp_path / "map.tif").read_bytes() == (tmp_path / "local/map.tif").read_bytes()
    with distributed.Client(address, set_as_default=False) as client:
        plugin_names = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.worker_plugins)
        )
    assert not [name for name in plugin_names if "geoml" in name]


def test_error_names_the_file_that_workers_cannot_read(tmp_path, local_cluster):
    stack = create_stack(tmp_path, create_random_field((40, 600)))
    (tmp_path / "layer.tif").rename(tmp_path / "moved.tif")
    with pytest.raises(InputError, match=r"layer\.tif"):
        write_product(stack, tmp_path, CopyProduct(), scheduler=local_cluster.scheduler_address)


def test_results_have_indices_and_messages_reach_the_client(local_cluster):
    def square(number):
        log_info(f"Omit {format_option('fill_unknown')}.")
        if number == 3:
            log_warning("3 is odd.")
        return number**2, os.getpid()

    options = OutputOptions(scheduler=local_cluster)
    with (
        use_front_end("cli"),
        capture_messages() as messages,
        cluster.map_on_cluster(square, [4, 3, 2], options) as results,
    ):
        squares, process_ids = zip(*(result for _, result in sorted(results)), strict=True)
    assert squares == (16, 9, 4)
    assert os.getpid() not in process_ids
    assert messages == ["Omit --fill-unknown.", "Warning: 3 is odd."]


def test_run_that_loses_all_workers_stops_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0.05)
    stack = create_stack(tmp_path, create_random_field((40, 8000)))
    product = LoggingProduct(directory=tmp_path)
    (tmp_path / "kill").touch()
    with distributed.LocalCluster(
        host="127.0.0.1",
        n_workers=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    ) as empty_cluster:
        # Without a nanny, nothing restarts the worker that the product kills.
        command = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny"]
        command += ["--nthreads=1", "--no-dashboard", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0", empty_cluster.scheduler_address]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        worker = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        try:
            with (
                capture_messages() as messages,
                pytest.raises(GeomlError, match=r"no worker for 0\.2 seconds"),
            ):
                write_product(
                    stack, tmp_path, product, scheduler=empty_cluster, scheduler_timeout=0.2
                )
        finally:
            worker.kill()
            worker.wait()
    assert any("lost all its workers" in message for message in messages)
    with capture_messages() as messages:
        write_product(stack, tmp_path, product)
    assert any(message.startswith("Resuming") for message in messages)
    write_product(stack, tmp_path / "local")
    assert (tmp_path / "map.tif").read_bytes() == (tmp_path / "local/map.tif").read_bytes()


def test_local_cluster_uses_loopback_tls_and_bounds_pending_tiles():
    def list_listening_addresses():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"}

    submitted = []

    def generate_requests():
        for tile_index in range(30):
            submitted.append(tile_index)
            yield tile_index, None

    before, options = list_listening_addresses(), OutputOptions(scheduler="local", workers=1)
    with cluster._connect_client(options) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        assert {address.ip for address in list_listening_addresses() - before} == {"127.0.0.1"}
        with cluster.map_on_cluster(
            str, generate_requests(), options.replace(scheduler=client)
        ) as results:
            pending_counts = [
                len(submitted) - completed_count for completed_count, _ in enumerate(results)
            ]
    assert len(pending_counts) == 30
    assert max(pending_counts) <= 4


def test_unreachable_scheduler_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    stack = create_stack(tmp_path, create_random_field((4, 4)))
    with socket.socket() as unconnectable_socket:
        unconnectable_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler responds"):
            write_product(
                stack,
                tmp_path,
                scheduler=f"tcp://127.0.0.1:{unconnectable_socket.getsockname()[1]}",
            )
    with pytest.raises(InputError, match="--scheduler-file"):
        write_product(stack, tmp_path, scheduler=str(tmp_path / "scheduler.json"))


def test_scenario_ensemble_is_identical_on_a_cluster(tmp_path, local_cluster):
    values = create_random_field((20, 300), nodata_fraction=0)
    layer = write_float_raster(tmp_path / "layer.tif", values)
    for member, shift in (("dry", 1), ("wet", 2)):
        (tmp_path / "future" / member).mkdir(parents=True)
        write_float_raster(tmp_path / "future" / member / "layer.tif", values + shift)
    table = pd.DataFrame({"layer": values[0], "mass": 2 * values[0] + values[1] / 9})
    model = geoml.fit(table, target="mass", columns=["layer"], model="linear", folds="none")
    pattern = (tmp_path / "future").as_posix() + "/{member}"
    local, remote = (
        geoml.predict(model, layer, tmp_path / name / "map.tif", scenarios=pattern, **options)
        for name, options in (("local", {}), ("remote", {"scheduler": local_cluster}))
    )
    assert sum(raster.spec.member is not None for raster in remote.rasters.values()) == 2
    assert remote.tallies == local.tallies
    for filename, raster in local.rasters.items():
        assert remote.rasters[filename].path.read_bytes() == raster.path.read_bytes()
