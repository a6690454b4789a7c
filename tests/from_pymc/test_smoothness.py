import numpy as np
import pymc as pm
import pytensor.tensor as pt
from hypothesis import given, settings
from hypothesis import strategies as st

import truepost
from truepost.from_pymc.parse import parse_model

STEPS = {
    "shift": lambda xp, a, s: a - 1.3,
    "flip": lambda xp, a, s: 2 - a,
    "square": lambda xp, a, s: a**2,
    "cube": lambda xp, a, s: a**3,
    "times": lambda xp, a, s: a * s,
    "minus": lambda xp, a, s: a - s,
    "tanh": lambda xp, a, s: xp.tanh(a),
    "decay": lambda xp, a, s: xp.exp(-a),
}


@settings(max_examples=100)
@given(st.lists(st.sampled_from(list(STEPS)), max_size=4), st.sampled_from([(-1, 2), (0, 3), (-3, -1)]))
def test_no_pole_inside_the_support_is_accepted(steps, support):
    def chain(xp, s):
        a = s
        for step in steps:
            a = STEPS[step](xp, a, s)
        return a

    # Whatever value the chain takes inside the support, subtracting it makes a pole.
    values = chain(np, np.linspace(*support, 101))
    inner = values[37]
    if not (np.isfinite(inner) and values.min() + 1e-6 < inner < values.max() - 1e-6):
        return
    with pm.Model() as model:
        pm.Normal("y", 1 / (chain(pt, pm.Uniform("s", *support)) - inner), observed=1.0)
    with np.testing.assert_raises_regex(truepost.NotExactError, "may hide"):
        parse_model(model)
