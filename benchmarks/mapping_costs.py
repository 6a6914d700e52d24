"""The CPU time of each stage of a run, from which the scaling on a cluster is estimated."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_MESSAGE_COUNT = 300


def _time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the CPU seconds and the result of a call."""
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def measure_stage_costs(
    model_file: Path, layers: list[str], temporary_directory: Path
) -> dict[str, float]:
    """Return the CPU milliseconds per tile of computing, receiving, appending and assembling."""
    import geoml
    from geoml.config.groups.outputs import OutputOptions
    from geoml.io.cog.assembly import CogAssembler
    from geoml.io.cog.block_log import BlockLog
    from geoml.io.cog.encoding import BlockEncoding
    from geoml.io.cog.overviews import Pyramid
    from geoml.layers.loading.matching import match_predictors
    from geoml.mapping.execution.cluster import map_on_cluster, start_local_cluster
    from geoml.mapping.execution.tile_task import TileTask
    from geoml.mapping.products.single_target import ModelProduct, select_outputs
    from geoml.utils.messages import quiet

    model = geoml.load_model(model_file)
    with quiet():
        stack = match_predictors(model.predictors, layers)
    output_keys = select_outputs(model, applicability=False, interval=False)
    product = ModelProduct(model, {key: f"{key.label}.tif" for key in output_keys})
    specs = tuple(product.raster_specs)
    encodings = tuple(BlockEncoding.from_bands(spec.bands, 256) for spec in specs)
    tile_task = TileTask(stack, product, Pyramid(stack.grid.shape, specs, encodings), 512)
    block_log = BlockLog(temporary_directory / "block_log")
    seconds = {}
    tile_task((0, None))
    seconds["worker"], records = _time_call(
        lambda: [tile_task((tile, None)) for tile in range(len(tile_task))]
    )

    # One process simulates 32 workers that reply immediately. The scheduler's time is counted
    # with the writer's, as it is under dask-jobqueue, and the messages are encrypted.
    first_record = records[0]
    requests = [(index, None) for index in range(_MESSAGE_COUNT)]
    with start_local_cluster(1, threads_per_worker=32) as cluster:
        options = OutputOptions(scheduler=cluster)
        with map_on_cluster(lambda request: first_record, requests, options) as results:
            seconds["receiving"] = (
                _time_call(lambda: sum(1 for _ in results))[0] / _MESSAGE_COUNT * len(tile_task)
            )

    seconds["appending"], tiles = _time_call(lambda: [block_log.append(data) for data in records])
    entries = np.concatenate([tile.entries for tile in tiles])
    write_raster = CogAssembler(tile_task.pyramid, stack.grid, block_log, 1).write_raster
    seconds["assembling"], _ = _time_call(
        lambda: [write_raster(entries, temporary_directory, spec, int16=False) for spec in specs]
    )
    block_log.close()
    return {stage: 1000 * elapsed / len(tile_task) for stage, elapsed in seconds.items()}
