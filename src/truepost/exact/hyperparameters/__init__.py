"""Exact posteriors of models that are Gaussian given a few hyperparameters, such as unknown noise scales.

From first to last: `density` states the problem, `modes` finds its mass, a `quadrature` rule integrates it,
and `mixture` is the posterior, with `entrywise` and `quantiles` for its marginals.

    hyperparameters   the rule      its normal scores
    one or two        `trapezoid`   `cdf`
    three to six      `transport`   `train`, which `cross` fits in a `frame`

`regression`, `chains` and `sparse` solve the Gaussian part of each kind of model, and `conjugate` needs
no quadrature. `prediction` mixes other quantities over the same nodes.
A new kind needs only a `ConditionalGaussian` and a log prior, for `Mixture.of`.
"""
