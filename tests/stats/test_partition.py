import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from geoml.stats.partition import (
    factorize,
    factorize_with_levels,
    find_unique_rows,
    group_indices_by_label,
)


@pytest.mark.parametrize("dtype", [int, "f4", str, object])
def test_factorize_orders_levels_by_first_appearance(dtype):
    values = np.array([7, 2, 7, 5, 2]).astype(dtype)
    levels, codes = factorize_with_levels(values)
    assert codes.tolist() == factorize(values).tolist() == [0, 1, 0, 2, 1]
    assert levels.dtype == values.dtype
    assert (levels[codes] == values).all()


def test_factorize_treats_nan_as_a_level():
    assert factorize([np.nan, 1, np.nan]).tolist() == [0, 1, 0]


def test_indices_are_grouped_in_ascending_label_order():
    groups = group_indices_by_label(np.array([3, -1, 3, 0]))
    assert [indices.tolist() for indices in groups] == [[1], [3], [0, 2]]
    assert group_indices_by_label(np.array([], int)) == []


def test_partition_and_correlation_import_neither_pandas_nor_scipy():
    code = (
        "import sys, geoml.stats.partition, geoml.stats.correlation\n"
        "assert not {'pandas', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-2, 2)))
def test_unique_rows_match_numpy(rows):
    expected, expected_labels = np.unique(rows, axis=0, return_inverse=True)
    distinct, labels = find_unique_rows(rows)
    np.testing.assert_array_equal(distinct, expected)
    np.testing.assert_array_equal(labels, expected_labels.ravel())
