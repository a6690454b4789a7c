"""All code that Numba compiles, or that is vectorised by hand. `compilation` says how it is built."""

from truepost.kernels.compilation import Tiered, kernel, part

__all__ = ["Tiered", "kernel", "part"]
