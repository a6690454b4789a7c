"""The exact posterior of a sparse quadratic log density, as read from a `pm.Model`."""
