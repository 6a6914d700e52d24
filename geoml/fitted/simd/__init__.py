"""Explicit SIMD vectors for Numba kernels."""
