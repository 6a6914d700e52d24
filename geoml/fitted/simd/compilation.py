"""The Numba decorators of the prediction kernels, which compile and load quickly."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Without `_nrt=False`, every call would atomically update the reference counts of its arrays. Such
# a function cannot allocate, so the caller passes the work arrays.
_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}

jit_internal = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
"""Compile a function that only kernels call."""
jit_inline = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
"""Compile a function that LLVM expands in the kernels that call it."""


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile and cache a function that Python calls. It releases the GIL, and cannot allocate."""
    kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    kernel._cache = _KernelCache(function)
    return kernel


def has_cache_file(kernel: Any) -> bool:
    """Return whether a `jit_kernel` has been compiled before, in any process."""
    return any(Path(kernel.stats.cache_path).glob(f"*.{kernel.__name__}-*.nbi"))


class _KernelCache(FunctionCache):
    """Loads machine code without importing Numba's compiler tables, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return super().load_overload(sig, _UnrefreshedContext(target_context))


class _UnrefreshedContext:
    """A target context whose `refresh` does nothing. A compilation refreshes the real one."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        """Do nothing."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)
