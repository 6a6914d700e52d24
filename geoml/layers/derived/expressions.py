"""Recipes: the expressions of derived layers, with each path reduced to a file name.

A model file stores recipes. Their paths are never opened: at prediction, each is replaced by a
source that the user supplies.
"""

import dataclasses
from collections.abc import Mapping

from geoml.config.source_syntax import FileSource, LayerSource, map_file_sources
from geoml.io.raster.decoding import METADATA_KEYS


def format_expression(
    source: LayerSource, layer_names: Mapping[FileSource, str] | None = None
) -> str:
    """Format a source as a recipe.

    Parameters
    ----------
    source : LayerSource
    layer_names : mapping of FileSource to str, optional
        Files that are layers of the same stack. They are replaced by these names.

    Returns
    -------
    str
        The source without directories, credentials or metadata conditions such as ``[crs=...]``.
    """

    def abbreviate_file(file: FileSource) -> FileSource:
        if layer_names and file in layer_names:
            return FileSource(layer_names[file])
        return dataclasses.replace(file.drop_conditions(*METADATA_KEYS), path=file.name)

    return str(map_file_sources(source, abbreviate_file))
