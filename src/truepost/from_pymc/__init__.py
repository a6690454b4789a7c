"""From a `pm.Model` to its statement: a quadratic log density, perhaps given hyperparameters.

`parse` is the entry, and `choice` picks the hyperparameters for it. It takes the model's `graphs`, runs them
through the rules of `interpret`, whose values are `forms`, and has `assemble` collect the result. `verify`
then holds the posterior against the graphs. Coefficients that depend on hyperparameters are `parametric`, and
`smoothness` says whether quadrature may be trusted with them. `expansion` and `reduction` do the work on the
data once, for all their values.
"""
