# %% [markdown]
# # 3. What sampling costs
#
# A sampler needs no conjugacy, only the log density and its gradient. The price is that its answer
# is an average of random draws. Here we pay that price on a model that does not need it, the yearly
# flow of the Nile as a noisy random walk, because then we can see the true error.

# %%
import dataclasses

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost.report import plots

seed = 1
model = truepost.load("nile")
exact = truepost.solve(model)
draws = truepost.sample(model, sampler="nutpie", chains=4, draws=4000, seed=seed)
result = truepost.check(draws, exact)

count = result.evidence.chains * result.evidence.draws
print(f"The verdict on {count:,} draws of {exact.layout.size} levels: {result.verdict}.")

# %%
plots.plot_fit(result, plt.subplots(num="The exact and the sampled level")[1])
plots.plot_convergence(result, plt.subplots(num="Error against draws")[1])
plt.show()

# %% [markdown]
# ## Closing in at 1/√N
#
# In the first figure the two answers can hardly be told apart. The second shows how they meet. The mean of
# $N$ independent draws has the variance $\sigma^2 / N$, for a posterior sd $\sigma$. The draws of a chain
# are correlated, by $\rho_k$ at a lag of $k$, and their covariances add to that variance. In a long run,
#
# $$
# \text{Var}(\bar{x}) = \frac{\sigma^2}{N} \left( 1 + 2 \sum_{k \ge 1} \rho_k \right)
# = \frac{\sigma^2}{\text{ESS}}.
# $$
#
# This defines the *effective sample size* (ESS): the number of independent draws that would be as good. The
# error falls as $1 / \sqrt{N}$, a straight line on log axes. A better chain lowers that line, but does not
# tilt it. Any one run wanders about the line, and the band shows how far.

# %%
curve = result.evidence.mean_convergence
expected = curve.expected[-1]
print(
    f"With all the draws, a run like this one is expected to miss the means by {expected:.4f} "
    f"posterior sds, within a band from {curve.low[-1]:.4f} to {curve.high[-1]:.4f}. This run missed "
    f"by {curve.error[-1]:.4f}. Independent draws would be expected to miss by {count**-0.5:.4f}."
)

# %% [markdown]
# ## The price of one more digit
#
# A tenth of the error takes a hundred times the draws. To plan a longer run we carry the *expected* error
# forward by that rule. The error that this run happened to make would not do: its luck does not last, and
# the rule would square it.
#
# The work of NUTS is in the gradients of the log density, so we count those. For a sense of scale, the
# table supposes that each takes ten microseconds.

# %%
gradients_a_draw = draws["sample_stats"]["n_steps"].values.mean()
units = {"years": 365 * 86_400, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
prices = {}
for wanted in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
    needed = count * (expected / wanted) ** 2
    wait = 10e-6 * gradients_a_draw * needed
    unit = next((name for name in units if wait > units[name]), "seconds")
    prices[f"error of {wanted:.0e} sd"] = {
        "draws": f"{needed:.1e}",
        "gradients": f"{gradients_a_draw * needed:.1e}",
        "time": f"{wait / units[unit]:.1f} {unit}",
    }
pd.DataFrame(prices).transpose()

# %% [markdown]
# The closed form of the last lesson goes through the data once forward and once back, and is exact but for
# rounding.
#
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
# We can predict which is harder. NUTS rescales each coordinate, so it faces the posterior's *correlation*
# matrix. Its step must fit the narrowest direction of that, and its path must cross the widest. So the
# gradients of a draw grow with the ratio of those two sds, which we call the *elongation*.


# %%
def elongations(trajectory):
    P = truepost.solve(trajectory).cov()
    difference = np.eye(len(P)) - np.eye(len(P), k=-1)
    ratios = {}
    for form, cov in {"centred": P, "non-centred": difference @ P @ difference.T}.items():
        scales = np.sqrt(np.diag(cov))
        ratios[form] = np.sqrt(np.linalg.cond(cov / np.outer(scales, scales)))
    return ratios


for form, ratio in elongations(model).items():
    print(f"The {form} posterior is {ratio:.0f} times as long as it is wide.")

# %% [markdown]
# Now we measure. The ESS is that of the worst level.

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

runs = {
    "centred": truepost.sample(centred, seed=seed),
    "non-centred": truepost.sample(non_centred, seed=seed),
    "auto": draws.isel(draw=slice(1000)),
}
costs = {}
for form, run in runs.items():
    checked = truepost.check(run, exact)
    gradients, ess = run["sample_stats"]["n_steps"].values, checked.diagnostics.ess_bulk
    costs[form] = {
        "verdict": checked.verdict,
        "gradients a draw": round(gradients.mean()),
        "ESS": round(ess),
        "gradients for each ESS": round(gradients.sum() / ess),
    }

price = pd.Series({form: cost["gradients for each ESS"] for form, cost in costs.items()})
best, worst, ratio = price.idxmin(), price.idxmax(), price.max() / price.min()
print(f"For the same error, {worst} costs {ratio:.0f} times as much as {best}.")
pd.DataFrame(costs).transpose()

# %% [markdown]
# A verdict is a statistical test. With one run to go on, `check` fails a right sampler up to once in a
# hundred times. `truepost.validate` runs the sampler again before it believes a failure, which makes that
# once in ten thousand. So we hand it any form that did not pass.

# %%
doubted = [form for form in costs if costs[form]["verdict"] != "pass"]
print(f"Forms in doubt: {', '.join(doubted) or 'none'}.")
written = {"centred": centred, "non-centred": non_centred, "auto": model}
for form in doubted:
    settled = truepost.validate(written[form], seed=seed + 1)
    print(f"With fresh draws, the verdict on the {form} form is: {settled.verdict}.")

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Make the gauge far noisier, with `dataclasses.replace(model, observation_cov=...)`, and then far
# sharper. By their `elongations`, when does the non-centred form beat the centred one, and why?

# %% [markdown] tags=["solution"]
# With a noisy gauge the posterior is close to the prior, under which the changes are independent: the
# non-centred form wins. With a sharp gauge each level is held by its own observation, so the levels are
# nearly independent: the centred form wins. Sample what the stronger source of information makes independent.

# %% tags=["solution"]
by_noise = {
    factor: elongations(dataclasses.replace(model, observation_cov=factor**2 * model.observation_cov))
    for factor in np.geomspace(0.01, 100, 17)
}
_, ax = plt.subplots(num="Elongation against the noise")
pd.DataFrame(by_noise).T.plot(ax=ax, loglog=True, style=["-", "--"])
ax.set(xlabel="the gauge's sd, as a multiple of the real one", ylabel="elongation")
plt.show()

# %% [markdown]
# ### Exercise 2
#
# NUTS can estimate a mean better than independent draws do. Find the ESS of each level in `draws`,
# with `az.ess(..., method="mean")`, and then that of their squared distances from the exact mean. Does the
# gain hold for a variance? Think of a draw that lands opposite the last.

# %% [markdown] tags=["solution"]
# It does not. A draw tends to land on the other side of the mean, so $\rho_1$ is negative and the errors of
# the mean cancel. But a draw that lands opposite the last has the same squared distance, so the squares are
# positively correlated. An ESS belongs to a quantity, and not to a run.

# %% tags=["solution"]
z = ((draws["posterior"]["x"].values - exact.mean["x"]) / exact.sd["x"])[..., 0]  # chain, draw, year
efficiency = {}
for name, values in {"mean": z, "variance": z**2}.items():
    sizes = [az.ess(values[..., k], method="mean") for k in range(years)]
    efficiency[name] = {
        "correlation at lag 1": np.corrcoef(values[:, 1:].ravel(), values[:, :-1].ravel())[0, 1],
        "median ESS for each draw": np.median(sizes) / count,
    }
pd.DataFrame(efficiency).T.map("{:.2f}".format)
