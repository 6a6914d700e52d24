"""The tile loop that computes and writes every raster."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geoml.config.groups.outputs import OutputOptions
from geoml.core.band import WrittenRaster, find_raster
from geoml.errors import InputError
from geoml.io.cog.assembly import CogAssembler
from geoml.io.cog.block_log import BlockLog, BlockRecord, pack_record
from geoml.io.cog.encoding import BlockEncoding
from geoml.io.cog.overviews import Pyramid
from geoml.layers.stack import Stack
from geoml.mapping.execution.checkpoint import Fingerprint, open_checkpoint
from geoml.mapping.execution.preview import subsample_stack
from geoml.mapping.execution.resources import (
    check_disk_space,
    limit_library_resources,
    plan_resources,
)
from geoml.mapping.execution.tile_task import INFINITE_COUNT_KEY, TileTask
from geoml.mapping.tile import TileProduct
from geoml.utils.filesystem import (
    PathLike,
    check_outputs_are_not_inputs,
)
from geoml.utils.messages import log_info, log_warning, track_progress
from geoml.utils.ownership import publish_files
from geoml.utils.parallel import map_unordered


@dataclass(frozen=True)
class RasterWriteResult:
    """The rasters that a run wrote.

    Attributes
    ----------
    rasters : dict of str to WrittenRaster
        The rasters by file name. The main one is first.
    tallies : dict of str to int
        The counters of `Tile.add_count`, summed over all tiles.
    """

    rasters: dict[str, WrittenRaster]
    tallies: dict[str, int]

    def get_raster(
        self, kind: str, *, target: str | None = None, scenario: str | None = None
    ) -> WrittenRaster | None:
        """Return the raster with these `RasterSpec` fields, or None if there is none."""
        return find_raster(self.rasters.values(), kind, target=target, scenario=scenario)


def write_maps(
    stack: Stack,
    product: TileProduct,
    output_directory: PathLike,
    options: OutputOptions | None = None,
    *,
    superseded: Sequence[str] = (),
) -> RasterWriteResult:
    """Compute a product tile by tile, and write its rasters as Cloud-Optimized GeoTIFFs.

    Existing files are replaced only when all new ones are complete. An interrupted run leaves its
    completed tiles in a hidden directory, and the same call resumes from them.

    Parameters
    ----------
    stack : Stack
        The layers that the product reads.
    product : TileProduct
        The rasters and the function that computes them.
    output_directory : path-like
        The directory that the file names are relative to.
    options : OutputOptions, optional
        How the rasters are computed and stored.
    superseded : sequence of str
        The names of files that must not remain beside the new rasters; see `publish_files`.

    Returns
    -------
    RasterWriteResult

    Raises
    ------
    InputError
        If an output would replace an input or a directory, another run is writing it, or the
        memory limit or the free disk space is insufficient.
    """
    options = options or OutputOptions()
    directory = Path(output_directory)
    specs = tuple(product.raster_specs)
    filenames = [spec.filename for spec in specs]
    _check_output_paths([directory / filename for filename in filenames], stack)
    if options.preview:
        stack = subsample_stack(stack)
    fingerprint = Fingerprint(stack, product)
    bands = [band for spec in specs for band in spec.bands]
    plan = plan_resources(
        len(stack.variables), bands, fingerprint.byte_count, options, max(stack.grid.shape)
    )
    encodings = tuple(BlockEncoding.from_bands(spec.bands, plan.block_size) for spec in specs)
    pyramid = Pyramid(stack.grid.shape, specs, encodings)
    task = TileTask(stack=stack, product=product, pyramid=pyramid, tile_size=plan.tile_size)
    with (
        open_checkpoint(directory, filenames[0]) as (staging_directory, block_log),
        limit_library_resources(),
    ):
        run_id = f"{fingerprint.digest} {plan.tile_size} {plan.block_size}"
        records = _recover_tiles(task, block_log, run_id)
        check_disk_space(task, directory, sum(map(_count_block_bytes, records.values())))
        tile_options = options.replace(workers=plan.thread_count)
        _compute_tiles(task, block_log, records, tile_options)
        entries = np.concatenate([record.entries for record in records.values()])
        assembler = CogAssembler(pyramid, stack.grid, block_log, plan.thread_count)
        staged_rasters = [
            assembler.write_raster(entries, staging_directory, spec, int16=options.int16)
            for spec in specs
        ]
        _publish_files(staging_directory, directory, filenames, superseded)
    counts: Counter[str] = Counter()
    for record in records.values():
        counts.update(record.metadata["counts"])
    if infinite_count := counts[INFINITE_COUNT_KEY]:
        log_warning(
            f"{infinite_count:,} values are infinite or beyond 3.4e38, and are written as nodata."
        )
    rasters = {
        filename: replace(raster, path=directory / filename)
        for filename, raster in zip(filenames, staged_rasters, strict=True)
    }
    return RasterWriteResult(rasters, dict(counts))


def _count_block_bytes(record: BlockRecord) -> int:
    """Return the total size of the blocks in `record`."""
    return int(record.entries["length"].sum())


def _recover_tiles(task: TileTask, block_log: BlockLog, run_id: str) -> dict[int, BlockRecord]:
    """Return the completed tiles of an interrupted run with `run_id`, or else reset the log."""
    records = list(block_log.recover_records())
    tiles = {record.metadata["tile"]: record for record in records if "tile" in record.metadata}
    if tiles:
        if records[0].metadata == {"run": run_id} and _is_reproducible(task, block_log, tiles):
            log_info(
                f"Resuming: {len(tiles):,} of {len(task):,} tiles were finished by an earlier run."
            )
            return tiles
        log_info("Starting afresh: the model, layers or options differ from the unfinished run's.")
    block_log.clear()
    block_log.append(pack_record([], run=run_id))
    return {}


def _is_reproducible(task: TileTask, block_log: BlockLog, tiles: dict[int, BlockRecord]) -> bool:
    """Recompute and compare the largest tile, since a fingerprint does not detect changed code."""
    tile_index = max(tiles, key=lambda index: _count_block_bytes(tiles[index]))
    logged_payload = b"".join(map(block_log.read_block, tiles[tile_index].entries))
    return (task((tile_index, None)) or b"").endswith(logged_payload)


def _compute_tiles(
    task: TileTask,
    block_log: BlockLog,
    records: dict[int, BlockRecord],
    options: OutputOptions,
) -> None:
    """Add the missing tiles to `records`, and recompute those whose inputs have changed."""
    checksums = {index: record.metadata["checksums"] for index, record in records.items()}
    requests = ((index, checksums.get(index)) for index in range(len(task)))
    if options.scheduler is None:
        execution = map_unordered(
            lambda request: (request[0], task(request)), requests, options.thread_count
        )
    else:
        from geoml.mapping.execution.cluster import map_on_cluster

        execution = map_on_cluster(task, requests, options)
    with execution as results, track_progress("Mapping", len(task)) as advance:
        for tile_index, data in results:
            if data is not None:
                records[tile_index] = block_log.append(data)
            advance()


def _publish_files(
    staging_directory: Path,
    output_directory: Path,
    filenames: Sequence[str],
    superseded: Sequence[str],
) -> None:
    """Publish the rasters, then their sidecars, in `output_directory`."""
    staged_names = {
        path.relative_to(staging_directory).as_posix()
        for path in staging_directory.rglob("*")
        if path.is_file()
    }
    names = [*filenames, *sorted(staged_names.difference(filenames))]
    publish_files(staging_directory, output_directory, names, filenames[0], superseded=superseded)


def _check_output_paths(paths: list[Path], stack: Stack) -> None:
    """Raise `InputError` if one of `paths` is a directory or an input of `stack`."""
    check_outputs_are_not_inputs(paths, stack.files)
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a directory. Move it, or use another output path.")
