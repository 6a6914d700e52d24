"""The kinds of raster that relate chronologies to every cell of a climate grid."""

from enum import StrEnum


class FieldRasterKind(StrEnum):
    """The `RasterSpec.kind` of each raster of the field products."""

    CORRELATION = "field_correlation"
    RECONSTRUCTION = "reconstruction"
    RE = "re"
    CE = "ce"
    RMSE = "rmse"
    FIRST_YEAR = "first_year"
