"""The sentence on the whole area."""

from types import SimpleNamespace

import pandas as pd
import pytest

from geoml.report.text.totals import describe_whole_area
from geoml.results import TableKind


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((15_817_037, 15_558_114, 16_075_959), "15,820,000 t (15,560,000 to 16,080,000)"),
        ((99.9712, 99.7714, 100.171), "99.97 t (99.77 to 100.17)"),
        ((5, 5, 5), "5.000 t (5.000 to 5.000)"),
    ],
)
def test_estimates_have_the_precision_of_their_interval(values, expected):
    row = dict(zip(("estimate", "lower", "upper"), values, strict=True))
    row |= {"target": "biomass", "quantity": "total", "units": "t", "level": 0.9}
    row |= {"area_ha": 82_803.7, "estimator": "model-based"}
    result = SimpleNamespace(tables_by_kind={TableKind.TOTALS: pd.DataFrame([row])})
    assert describe_whole_area(result) == [
        "Estimates for the whole mapped area of 82,800 ha, with 90% intervals: "
        f"total biomass {expected}."
    ]
