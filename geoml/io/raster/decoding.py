"""Decoding of stored values: nodata, undeclared fill values, scale and offset."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from geoml.config.source_syntax import FileSource
from geoml.errors import InputError
from geoml.utils.messages import log_warning

METADATA_KEYS = ("crs", "nodata", "scale", "offset", "units")
"""The keys of the ``[key=value]`` conditions that supply metadata which a file lacks."""

ValueSampler = Callable[[tuple[int, ...]], NDArray]
"""Returns valid values from across a layer, and from around an index into the decoded array."""

COMMON_FILL_VALUES = np.array(
    [
        *(-(2**31), -999999, -99999, -32768, -32767, -9999.9, -9999, -999.9, -999),
        *(-128, -99.99, -99.9, -99, 255, 9999, 32767, 65535, 99999, 2**31, 2**32),
    ],
    np.float32,
)
"""Values that files often use for missing data without declaring them."""

_MIN_FILL_MAGNITUDE = 1e19  # CMIP fills with 1e20, NetCDF with 9.97e36 and GDAL with 3.4e38
_REQUIRED_DTYPE_BY_FILL_VALUE = {255: "uint8", -128: "int8"}


@dataclass
class ValueDecoder:
    """Converts a variable's stored values to float32, with NaN for missing values.

    Attributes
    ----------
    source_name : str
        The name of the file in messages.
    nodata : tuple of float
        The declared missing values, in stored units.
    scale, offset : float
        A decoded value is ``stored * scale + offset``.
    valid_range : tuple of float, optional
        The minimum and maximum valid value, in stored units.
    flag_values : tuple of float
        Stored values that give the reason why a quantity is missing.
    applied_packing : tuple of float, optional
        The scale and offset with which xarray has already unpacked the values.
    stale_range : tuple of float, optional
        A valid range that is not applied. Values outside it cause one warning.
    labeled_codes : tuple of int
        Class codes that have a label, and therefore are not fill values.
    keep_fill_values : bool
        Whether to keep values that look like undeclared fill values: ``[nodata=none]``.
    """

    source_name: str
    nodata: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    valid_range: tuple[float, float] | None = None
    flag_values: tuple[float, ...] = ()
    applied_packing: tuple[float, float] | None = None
    stale_range: tuple[float, float] | None = None
    labeled_codes: tuple[int, ...] = ()
    keep_fill_values: bool = False
    _is_fill_by_value: dict[float, bool] = field(default_factory=dict)

    @property
    def is_packed(self) -> bool:
        """Whether the scale and offset change the values."""
        return (self.scale, self.offset) != (1, 0)

    def has_only_nodata(self, file_nodata: float | None) -> bool:
        """Return whether the file's own nodata value is the only missing value known so far."""
        has_other_nodata = len(self.nodata) > (file_nodata is not None)
        has_fill_value = any(self._is_fill_by_value.values())
        return not (has_other_nodata or has_fill_value or self.valid_range or self.flag_values)

    def apply_source_settings(self, file: FileSource) -> None:
        """Add the ``nodata`` of a source, and override ``scale`` and ``offset`` with its values."""
        if (file.get_setting("nodata") or "").lower() == "none":
            self.keep_fill_values = True
            file = file.drop_conditions("nodata")
        values = {}
        for key in ("nodata", "scale", "offset"):
            if (text := file.get_setting(key)) is not None:
                try:
                    values[key] = float(text)
                except ValueError:
                    raise InputError(f'{file}: {key} must be a number, got "{text}".') from None
        if "nodata" in values:
            self.nodata += (values["nodata"],)
        self.scale = values.get("scale", self.scale)
        self.offset = values.get("offset", self.offset)

    def mask_nodata(self, stored_values: NDArray) -> NDArray:
        """Replace the values that are declared missing by NaN.

        Parameters
        ----------
        stored_values : ndarray
            A float32 or float64 array is modified in place.

        Returns
        -------
        ndarray of float32 or float64
            The same shape, in stored units.
        """
        values = stored_values.astype(np.result_type(stored_values.dtype, np.float32), copy=False)
        with np.errstate(over="ignore"):
            for nodata in self.nodata:
                if nodata == nodata:  # not NaN
                    np.putmask(values, values == values.dtype.type(nodata), np.nan)
        codes = values
        if self.applied_packing and (self.valid_range or self.flag_values):
            codes = np.rint((values - self.applied_packing[1]) / self.applied_packing[0])
        if self.valid_range:
            np.putmask(
                values, (codes < self.valid_range[0]) | (codes > self.valid_range[1]), np.nan
            )
        if self.flag_values:
            np.putmask(values, np.isin(codes, self.flag_values), np.nan)
        if (limits := self.stale_range) and ((values < limits[0]) | (values > limits[1])).any():
            self.stale_range = None
            log_warning(
                f"{self.source_name} has values outside its valid_range, {limits[0]:g} to "
                f"{limits[1]:g}. They are kept, because xarray copies that attribute to computed "
                "arrays. If they are invalid, mask them with where()."
            )
        return values

    def decode(self, values: NDArray, dtype: str, sample_values: ValueSampler) -> NDArray:
        """Mask undeclared fill values, and apply the scale and offset.

        Parameters
        ----------
        values : ndarray
            The result of `mask_nodata`. It is modified in place.
        dtype : str
            The name of the stored data type.
        sample_values : callable
            Called the first time that a possible fill value occurs.

        Returns
        -------
        ndarray of float32
            The same shape as `values`.
        """
        minimum, maximum = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        with np.errstate(over="ignore"):
            if max(-minimum, maximum) >= _MIN_FILL_MAGNITUDE:
                threshold = np.inf if self.keep_fill_values else _MIN_FILL_MAGNITUDE
                np.putmask(values, np.abs(values) >= threshold, np.nan)
            is_in_range = (np.float32(minimum) <= COMMON_FILL_VALUES) & (
                np.float32(maximum) >= COMMON_FILL_VALUES
            )
            for fill_value in COMMON_FILL_VALUES[is_in_range].tolist():
                is_candidate = (
                    not self.keep_fill_values
                    and _REQUIRED_DTYPE_BY_FILL_VALUE.get(fill_value, dtype) == dtype
                )
                if self._is_fill_by_value.get(fill_value, is_candidate):
                    matches = values.astype(np.float32, copy=False) == fill_value
                    if matches.any() and self._is_fill_value(fill_value, matches, sample_values):
                        np.putmask(values, matches, np.nan)
            if self.is_packed:
                values = values * np.float64(self.scale) + self.offset
            return values.astype(np.float32, copy=False)

    def _is_fill_value(self, value: float, matches: NDArray, sample_values: ValueSampler) -> bool:
        """Decide once per layer whether `value` means missing, and warn if it does."""
        if value not in self._is_fill_by_value:
            first_index = tuple(map(int, np.unravel_index(matches.argmax(), matches.shape)))
            is_fill = value not in self.labeled_codes and is_outlying_fill_value(
                value, sample_values(first_index)
            )
            self._is_fill_by_value[value] = is_fill
            if is_fill:
                log_warning(
                    f"{self.source_name} holds {value:g}, which it does not declare as nodata. "
                    "Those cells are taken as missing; if the value is real, add [nodata=none] to "
                    "it."
                )
        return self._is_fill_by_value[value]


def is_outlying_fill_value(fill_value: float, values: NDArray) -> bool:
    """Test whether a common fill value is implausible as a measurement.

    Parameters
    ----------
    fill_value : float
        An element of `COMMON_FILL_VALUES`.
    values : ndarray of shape (n_values,)
        A sample of the variable.

    Returns
    -------
    bool
        True if `fill_value` lies far outside the range of the other values, or is much more
        frequent than the values within 1% of it.
    """
    values = values[np.abs(values) < _MIN_FILL_MAGNITUDE].astype(np.float32)
    other_values = values[~np.isin(values, COMMON_FILL_VALUES)]
    if fill_value > 0:
        return bool(other_values.size and other_values.min() < other_values.max() < fill_value / 2)
    lower_bound = 0 if fill_value in (-99, -128) else 0.75 * fill_value
    if not other_values.size or other_values.min() >= lower_bound:
        return True
    neighbor_count = np.count_nonzero(np.abs(other_values - fill_value) < -0.01 * fill_value)
    return fill_value <= -999 and bool(
        np.count_nonzero(values == fill_value) > 20 + 5 * neighbor_count
    )
