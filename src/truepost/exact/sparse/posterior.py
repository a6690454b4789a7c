"""The former name of `gaussian`."""

from truepost.exact.sparse.gaussian import SparseGaussian as SparseGaussian
