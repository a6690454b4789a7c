"""The closed forms of a linear-Gaussian trajectory.

`recursion` has the default method's equations, and `refinement` says how their error is held down.
`diffuse` takes a flat start back to a proper one.
"""
