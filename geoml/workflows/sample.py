"""Adding the layers' values to a table of samples: ``geoml sample``."""

from dataclasses import dataclass
from typing import Unpack

import geopandas as gpd
import numpy as np
import pandas as pd

from geoml.config.groups.inputs import SampleOptions
from geoml.config.keywords import SampleKeywords
from geoml.config.signatures import expose_options
from geoml.core.variables import Variable
from geoml.errors import InputError
from geoml.io.tables.reader import TableSource, get_source_name, parse_year_column, read_table
from geoml.io.tables.writer import check_table_suffix, make_unique_column_names, write_table
from geoml.layers.loading.stack_builder import open_stack
from geoml.layers.stack import LayerInputs, Stack
from geoml.samples.extraction import decode_class_names, extract_layer_values
from geoml.samples.filters import (
    format_reason_counts,
    list_missing_value_reasons,
    select_first_reasons,
)
from geoml.samples.locations import locate_samples
from geoml.utils.filesystem import PathLike, check_outputs_are_not_inputs
from geoml.utils.messages import log_info, log_warning
from geoml.workflows.steps.output_directory import list_input_files


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleResult:
    """The layers' values at the samples.

    Attributes
    ----------
    input_table : DataFrame of shape (n_samples, n_columns)
    locations : GeoSeries of shape (n_samples,)
    layer_values : DataFrame of shape (n_samples, n_layers)
    missing_reasons : Series of str
        The reason for each row that lacks a value.
    """

    input_table: pd.DataFrame
    locations: gpd.GeoSeries
    layer_values: pd.DataFrame
    missing_reasons: pd.Series

    @property
    def table(self) -> pd.DataFrame:
        """The input columns, then a column per layer."""
        return pd.concat([self.input_table, self.layer_values], axis="columns")


@expose_options(SampleOptions)
def sample(
    samples: TableSource, layers: LayerInputs, **options: Unpack[SampleKeywords]
) -> pd.DataFrame:
    """Add a column per layer to a table of samples.

    The table keeps its columns, rows and order. A sample without a value gets NaN, and the reasons
    are counted in a warning. Categorical layers give class names, or codes if they have no names.

    Parameters
    ----------
    samples : path or DataFrame
        A table with coordinates, or a vector file.
    layers
        Anything that `geoml.stack` takes.

    Returns
    -------
    DataFrame of shape (n_samples, n_columns + n_layers)
    """
    config = SampleOptions.from_mapping(options)
    result = _extract_samples(samples, open_stack(layers, config), config)
    if isinstance(samples, pd.DataFrame):
        return pd.concat([samples, result.layer_values.set_axis(samples.index)], axis="columns")
    return result.table


@expose_options(SampleOptions, command="sample")
def write_sample(
    samples: TableSource, layers: LayerInputs, output: PathLike, **options: Unpack[SampleKeywords]
) -> SampleResult:
    """Sample the layers as `sample` does, and write the table to `output`."""
    check_table_suffix(output)
    config = SampleOptions.from_mapping(options)
    stack = open_stack(layers, config)
    check_outputs_are_not_inputs([output], list_input_files(config, samples, stack=stack))
    result = _extract_samples(samples, stack, config)
    write_table(result.table, output, result.locations)
    return result


def _extract_samples(samples: TableSource, stack: Stack, options: SampleOptions) -> SampleResult:
    table = read_table(samples)
    source = get_source_name(samples)
    locations = locate_samples(table, options, stack, source)
    years = None if options.time is None else parse_year_column(table, options.time, source)
    values = extract_layer_values(
        stack, locations, years, options.radius, thread_count=options.thread_count
    )
    all_reasons = list_missing_value_reasons(stack, locations, values, years)
    reasons = select_first_reasons(all_reasons, table.index).dropna()
    if values.isna().all(axis=None):
        raise InputError(
            f"{source}: no sample has a value: {format_reason_counts(reasons)}. "
            "Use layers that cover them."
        )
    if len(reasons):
        log_warning(
            f"{source}: {len(reasons):,} of {len(table):,} samples have empty cells: "
            f"{format_reason_counts(reasons)}."
        )
    columns = {}
    for name, column in make_unique_column_names(table, list(stack.variables)).items():
        if column != name:
            log_info(
                f'{source} already has a column "{name}", so that layer is added as "{column}".'
            )
        columns[column] = _convert_for_output(stack.variables[name], values[name])
    return SampleResult(
        input_table=table,
        locations=locations,
        layer_values=pd.DataFrame(columns),
        missing_reasons=reasons.map(str),
    )


def _convert_for_output(variable: Variable, values: pd.Series) -> pd.Series:
    if variable.kind != "class":
        return values.astype(np.float32)  # as they were read, so 0.1 is not written 0.10000000149
    return decode_class_names(variable, values) if variable.labels else values.astype("Int64")
