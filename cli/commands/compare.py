"""``geoml compare``."""

from typing import Any

import geoml
from geoml.config.commands import CompareOptions
from geoml_cli.common import (
    CommandResult,
    LayersArgument,
    OutputDirectoryOption,
    SamplesArgument,
    TargetOption,
    command,
)
from geoml_cli.results import summarize_result


@command(CompareOptions)
def main(
    samples: SamplesArgument,
    output: OutputDirectoryOption,
    layers: LayersArgument = None,
    target: TargetOption = None,
    **options: Any,
) -> CommandResult:
    """Validate several models on the same folds, and rank them.

    Example: geoml compare plots.csv altitude.tif --target biomass --models "linear,gam" -o scores
    """
    result = geoml.compare(samples, layers or None, output, target=target, **options)
    return summarize_result(result, output)
