"""Exact posteriors of models that are Gaussian given a few hyperparameters, such as unknown noise scales.

From first to last: `density` states the problem, `modes` finds its mass, `quadrature` integrates it,
`cdf` and `entrywise` give normal scores, and `mixture` is the posterior. `regression`, `trajectory` and
`sparse` solve the Gaussian part of each kind of model, and `conjugate` needs no quadrature.
"""
