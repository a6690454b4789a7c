# %% [markdown]
# # 3. What sampling costs
#
# A sampler needs no conjugacy, only the log density and its gradient. The price is that its answer
# is an average of random draws. Here we pay that price on a model that does not need it, the yearly
# flow of the Nile as a noisy random walk, because then we can see the true error.

# %%
import timeit

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost.report import plots

model = truepost.load("nile")
exact = truepost.solve(model)
result = truepost.validate(model, sampler="nutpie", chains=4, draws=4000, seed=1)

count = result.evidence.chains * result.evidence.draws
print(f"The verdict on {count:,} draws of {exact.layout.size} levels: {result.verdict}.")

# %%
plots.plot_fit(result, plt.subplots(num="The exact and the sampled level")[1])
plots.plot_convergence(result, plt.subplots(num="Error against draws")[1])
plt.show()

# %% [markdown]
# ## Closing in at 1/√N
#
# In the first figure the two answers cannot be told apart. The second shows how they meet. An average
# of *N* draws has an error in proportion to 1/√*N*, a straight line on log axes. A better sampler
# lowers that line, but does not tilt it.

# %%
errors = (result.evidence.moments.mean - exact.flat_mean) / exact.flat_sd
error = np.sqrt(np.mean(errors**2))
slope = result.evidence.mean_convergence.slope
print(
    f"The slope is {slope:.2f}. With all the draws, the means are off by {error:.4f} "
    f"posterior sds. Independent draws would be off by about {count**-0.5:.4f}."
)

# %% [markdown]
# ## The price of one more digit
#
# A tenth of the error takes a hundred times the draws. The table carries this run's error and speed
# forward by that rule.

# %%
units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
prices = {}
for wanted in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
    factor = (error / wanted) ** 2
    wait = result.run.seconds * factor
    unit = next((name for name in units if wait > units[name]), "seconds")
    prices[f"error of {wanted:.0e} sd"] = {
        "draws": f"{count * factor:.0e}",
        "time": f"{wait / units[unit]:,.1f} {unit}",
    }

closed = min(timeit.repeat(lambda: truepost.solve(model).sd, number=1, repeat=5))
print(f"The closed form takes {1000 * closed:.1f} ms, and is exact but for rounding.")
pd.DataFrame(prices).transpose()

# %% [markdown]
# ## What the parameterisation does
#
# One posterior can be written in many coordinates, and NUTS does not find them equally easy.
#
# - **centred** samples the levels themselves. Neighbours are correlated, by the prior.
# - **non-centred** samples the yearly changes. The prior makes those independent, but the data tie
#   them together, since each change moves every later level.
# - **auto**, which we used above, is truepost's own choice. It reads the model, never the answer.
#
# `truepost.sample` offers all three by `parameterisation=`. Here we write the first two out in PyMC.
#
# The cost of NUTS is its gradients. What they buy is the effective sample size (ESS): the number of
# independent draws that would be as good, here for the worst level.

# %%
years = len(model.y)
start_sd, change_sd = model.initial_cov.item() ** 0.5, model.process_cov.item() ** 0.5


def observe(level):
    x = pm.Deterministic("x", level[:, None])
    pm.Normal("flow", x, model.observation_cov.item() ** 0.5, observed=model.y)


with pm.Model() as centred:
    start = pm.Normal.dist(0, start_sd)
    observe(pm.GaussianRandomWalk("level", 0, change_sd, init_dist=start, shape=years))

with pm.Model() as non_centred:
    sds = np.append(start_sd, np.full(years - 1, change_sd))
    observe((sds * pm.Normal("changes", shape=years)).cumsum())

costs = {}
for form, written in {"centred": centred, "non-centred": non_centred, "auto": model}.items():
    draws = truepost.sample(written, seed=1)
    result = truepost.check(draws, exact)
    gradients = draws["sample_stats"]["n_steps"].values
    ess = result.diagnostics.ess_bulk
    costs[form] = {
        "verdict": result.verdict,
        "gradients a draw": round(gradients.mean()),
        "ESS": round(ess),
        "gradients for each ESS": round(gradients.sum() / ess),
    }

price = pd.Series({form: cost["gradients for each ESS"] for form, cost in costs.items()})
best, worst, ratio = price.idxmin(), price.idxmax(), price.max() / price.min()
print(f"For the same error, {worst} costs {ratio:.0f} times as much as {best}.")
pd.DataFrame(costs).transpose()

# %% [markdown]
# ## Exercises
#
# 1. Make the gauge far noisier, with `dataclasses.replace(model, observation_cov=...)`, and then far
#    sharper. When does the non-centred form beat the centred one, and why?
# 2. Draw `plot_convergence` with `moment="covariance"`. NUTS can estimate a mean better than
#    independent draws do. Does that hold for a variance? Think of a draw that lands opposite the last.
