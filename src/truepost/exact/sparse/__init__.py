"""The exact posterior of a sparse quadratic log density, as a `pm.Model` gives it.

`solver` factors the density in the order that `elimination` picks, and measures the rounding error.
`gaussian` is the posterior, built on `factor`, `covariances` and, for marginals, `projection`.
"""
