"""Summation of packed values over time, without decoding each step to an array."""

import numba
from numpy.typing import NDArray


@numba.njit(cache=True, nogil=True)
def add_decoded_codes(totals: NDArray, codes: NDArray, table: NDArray) -> None:
    """Add `table` at the (n_steps, height, width) uint16 `codes` to `totals`, in step order."""
    for row in range(codes.shape[1]):
        row_totals = totals[row]
        for step in range(codes.shape[0]):
            row_codes = codes[step, row]
            for column in range(len(row_totals)):
                row_totals[column] += table[row_codes[column]]
