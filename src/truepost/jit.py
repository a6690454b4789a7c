"""The one way that kernels are compiled: cached on disk, and free of the GIL."""

import numba

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
