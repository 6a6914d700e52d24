"""The syntax of a layer source. A source is parsed, never evaluated as Python.

    source    = function "(" source ("," source)* ")" | file | arithmetic
    file      = path (":" part)* ("[" condition ("," condition)* "]")?
    condition = key ("=" | "!=" | "<" | "<=" | ">" | ">=") value ("|" value)*

Seasons, periods, radii and constants are parsed as files without parts, and are interpreted by the
layer function that receives them. For arithmetic, see `parser`.
"""

from geoml.config.source_syntax.elements import (
    BIOCLIM_FUNCTIONS,
    NUMBER_PATTERN,
    OPERATOR_PRECEDENCE,
    Condition,
    FileSource,
    FunctionCall,
    LayerSource,
    Number,
    is_remote_path,
    list_file_sources,
    map_file_sources,
    parse_constant,
    parse_file_source,
    parse_function_name,
    parse_period,
    redact_credentials,
    split_layer_name,
)
from geoml.config.source_syntax.local_paths import (
    check_path_characters,
    has_glob_characters,
    is_existing_source,
    iterate_glob_matches,
)
from geoml.config.source_syntax.parser import parse_source, resolve_named_arithmetic

__all__ = [
    "BIOCLIM_FUNCTIONS",
    "NUMBER_PATTERN",
    "OPERATOR_PRECEDENCE",
    "Condition",
    "FileSource",
    "FunctionCall",
    "LayerSource",
    "Number",
    "check_path_characters",
    "has_glob_characters",
    "is_existing_source",
    "is_remote_path",
    "iterate_glob_matches",
    "list_file_sources",
    "map_file_sources",
    "parse_constant",
    "parse_file_source",
    "parse_function_name",
    "parse_period",
    "parse_source",
    "redact_credentials",
    "resolve_named_arithmetic",
    "split_layer_name",
]
