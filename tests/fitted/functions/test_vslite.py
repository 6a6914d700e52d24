from dataclasses import replace

import numpy as np
import pytest

from geoml.fitted.functions.vslite import LIMITING_FACTORS, VSLiteFunction

# Two months, at the equinox and at the June solstice.
FUNCTION = VSLiteFunction(
    climate_indices=np.arange(8).reshape(4, 2),
    latitude_index=8,
    declinations=np.array([0, 0.409]),
    thresholds=np.array([5, 15, 0.1, 0.3]),
    is_relative=False,
)


def make_values(temperatures, moistures, latitude=0.0, anomalies=(0, 0, 0, 0)):
    return np.array([*temperatures, *moistures, *anomalies, latitude], float)[:, None]


@pytest.mark.parametrize(
    ("latitude", "expected"),
    [(0, 0.5 + 0.25), (80, 0.5 / 2 + 0.25), (-80, 0.5 / 2)],  # polar day, and polar night
)
def test_growth_is_the_smaller_response_times_the_day_length(latitude, expected):
    assert FUNCTION(make_values((10, 20), (0.4, 0.15), latitude)).item() == pytest.approx(expected)


def test_relative_growth_is_bounded_where_a_normal_year_has_none():
    function = replace(FUNCTION, is_relative=True, intercept=1.0)
    assert function(make_values((10, 10), (1, 1), 0, (2.5, 2.5, 0, 0))).item() == pytest.approx(2)
    assert function(make_values((0, 6), (1, 1), 0, (0, 3, 0, 0))).item() == pytest.approx(1.4)


@pytest.mark.parametrize(
    ("temperatures", "moistures", "expected"),
    [
        ((8, 12), (0.4, 0.4), "temperature"),
        ((-10, 20), (0.4, 0.25), "moisture"),  # the dormant month does not count
        ((20, 20), (0.0, 0.0), "moisture"),
        ((0, 0), (0.2, 0.2), "temperature"),
        ((20, 20), (0.4, 0.4), "neither"),
    ],
)
def test_limiting_factor(temperatures, moistures, expected):
    code = FUNCTION.compute_limiting_factor(make_values(temperatures, moistures)).item()
    assert LIMITING_FACTORS[int(code)] == expected


@pytest.mark.parametrize(
    "changes",
    [{"latitude_index": 9}, {"declinations": np.zeros(3)}, {"thresholds": np.array([5, 5, 0, 1])}],
)
def test_inconsistent_fields_are_rejected(changes):
    FUNCTION.validate(9)
    with pytest.raises(ValueError, match="vslite"):
        replace(FUNCTION, **changes).validate(9)
