# %% [markdown]
# # 5. When conjugacy ends
#
# The cart is back on its rail, but the sensor is now a beacon that hangs above the rail and
# measures the *distance* to the cart:
#
# $$
# \begin{aligned}
# x_k &= x_{k-1} + \text{push} + \text{slip} \\
# y_k &= \sqrt{x_k^2 + \text{height}^2} + \text{noise}
# \end{aligned}
# $$
#
# The observation is not linear in $x$, so the posterior is not Gaussian. One observation cannot
# even tell on which side of the beacon the cart stands. To make it hard, the cart starts on the left,
# and our prior leans to the right.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from scipy.stats import norm

import truepost

seed = 1
height, push, slip_sd, noise_sd = 2.0, 0.5, 0.3, 0.5
start_mean, start_sd = 1.0, 3.0


def distance(x):
    return (x**2 + height**2) ** 0.5


rng = np.random.default_rng(seed)
path = np.cumsum([-4, *rng.normal(push, slip_sd, 15)])
y = rng.normal(distance(path), noise_sd)

model = {
    "transition": lambda x: x + push,
    "observation": distance,
    "process_cov": slip_sd**2,
    "observation_cov": noise_sd**2,
    "initial_mean": start_mean,
    "initial_cov": start_sd**2,
}

# %% [markdown]
# ## Keep the Gaussian, or keep the truth
#
# A *Gaussian filter* pretends at every step that state and observation are jointly Gaussian, and
# makes the Kalman filter's correction to the mean $m$ and the variance $P$:
#
# $$
# \begin{aligned}
# K &= \text{Cov}(x, y) / \text{Var}(y) \\
# m &\leftarrow m + K (y - \text{E}[y]) \\
# P &\leftarrow P - K^2 \text{Var}(y)
# \end{aligned}
# $$
#
# The filters differ only in how they find those three moments:
#
# - **linearized**, the extended Kalman filter, replaces the sensor by its tangent at the mean.
# - **unscented** passes a few chosen points through the sensor.
# - **gauss-hermite** passes many, and so comes closest to the true moments.
#
# The *grid filter* pretends nothing. It applies Bayes' rule at every point of a fine grid, and is our
# reference. The size of such a grid grows exponentially with the size of the state.

# %%
grid = truepost.grid_filter(y, **model)
filters = {
    rule: truepost.gaussian_filter(y, **model, moments=rule, order=40)
    for rule in ("linearized", "unscented", "gauss-hermite")
}

for k in (0, 4, 8, 15):
    _, ax = plt.subplots(num=f"Filtering distributions at step {k}", figsize=(4.5, 2.6))
    ax.fill_between(grid.grid, grid.density[k], color="0.8", label="grid")
    for (rule, filtered), dashes in zip(filters.items(), ("-", "--", ":"), strict=True):
        gaussian = norm(filtered.mean[k, 0], filtered.cov[k, 0, 0] ** 0.5)
        ax.plot(grid.grid, gaussian.pdf(grid.grid), dashes, label=rule)
    ax.plot(path[k], 0, "k^", clip_on=False, label="true position")
    ax.set(title=f"Step {k}", xlabel="position", ylabel="density", xlim=(-9, 9))
    ax.set_ylim(0, 1.3)
    if k == 0:
        ax.legend(loc="upper left")
plt.show()

left = {"grid": grid.density[:, grid.grid < 0].sum(axis=1) / grid.density.sum(axis=1)}
for rule, filtered in filters.items():
    left[rule] = norm(filtered.mean[:, 0], filtered.cov[:, 0, 0] ** 0.5).cdf(0)
print("The probability that the cart is left of the beacon:")
pd.DataFrame(left)[:5].T.add_prefix("step ").map("{:.2f}".format)

# %% [markdown]
# The first filtering distribution has two peaks, and no Gaussian can follow it. The tangent commits
# to the side that the prior favours. The other two rules stay wide, and so put much of their mass between
# the peaks, where the cart is unlikely to be. A few steps on, the shrinking distances have shown the grid
# that the cart is on the left, while all three favour the right. Better moments do not mend that: the
# error is the Gaussian itself. With other seeds, this happens in at least nine data sets of ten.

# %%
true_mean, true_sd = grid.mean[:, 0], grid.cov[:, 0, 0] ** 0.5
_, ax = plt.subplots(num="The filters' means")
low, high = true_mean - 2 * true_sd, true_mean + 2 * true_sd
ax.fill_between(range(len(y)), low, high, color="0.85", label="grid, ± 2 sd")
for (rule, filtered), dashes in zip(filters.items(), ("-", "--", ":"), strict=True):
    ax.plot(filtered.mean[:, 0], dashes, label=rule)
ax.plot(path, "k^", ms=3, label="true position")
ax.set(xlabel="step", ylabel="position")
ax.legend(loc="lower right")
plt.show()

# %% [markdown]
# ## NUTS needs no Gaussian
#
# A sampler takes the model as it is, and draws whole paths given all the observations. But the posterior of
# the path can have several peaks too, and we know from the last lesson that chains which start together can
# share the wrong one. So we start many chains, each from its own draw of the prior.


# %%
def cart(push, y):
    with pm.Model() as pymc_model:
        start = pm.Normal.dist(start_mean, start_sd)
        x = pm.GaussianRandomWalk("x", push, slip_sd, init_dist=start, shape=len(y))
        pm.Normal("y", distance(x), noise_sd, observed=y)
    return pymc_model


def nuts_from_the_prior(pymc_model, draws):
    compiled = nutpie.compile_pymc_model(pymc_model, default_initialization_strategy="prior")
    return nutpie.sample(compiled, chains=32, draws=draws, seed=seed, progress_bar=False)


try:
    truepost.solve(cart(push, y))
except truepost.NotExactError:
    print("truepost.solve finds no exact posterior for this model, and declines.")

draws = nuts_from_the_prior(cart(push, y), draws=1000)
paths = draws["posterior"]["x"].values  # chain, draw, step
log_density = draws["sample_stats"]["logp"].values.mean(axis=1)
highest = log_density > log_density.max() - 1
print(
    f"The worst R-hat is {az.rhat(draws)['x'].max():.2f}. Of {len(paths)} chains, {highest.sum()} stay on "
    f"the highest peak. The log density of the lowest chain is {np.ptp(log_density):.0f} below theirs."
)

_, ax = plt.subplots(num="The first path that each chain draws")
for chosen, colour, label in ((~highest, "C1", "the other chains"), (highest, "C0", "on the highest peak")):
    ax.plot(paths[chosen, 0].T, color=colour, lw=0.6)
    ax.plot([], color=colour, label=label)
ax.plot(path, "k^", ms=3, label="true position")
ax.set(title="The first path that each chain draws", xlabel="step", ylabel="position", ylim=(-6, 9))
ax.legend(loc="upper left")
plt.show()

# %% [markdown]
# A chain can spend part or all of its time on a false peak, where the cart is on the wrong side of the beacon
# for some of the way, and slips backwards against the pushes. How many do so depends on the data and on luck.
# When chains part ways like this, R-hat can do its work. The number of chains on a peak says how easy it is
# to find, and not how probable it is. So we go by the log density, and keep only the chains that stay on the
# highest peak.
#
# At the last step, the whole path's posterior answers the filter's question too. So there the chains that
# we keep must agree with the grid.

# %%
last = paths[highest, :, -1]
miss, mcse = last.mean() - true_mean[-1], az.mcse(last)
print(f"NUTS is {abs(miss):.4f} from the grid's mean, with a Monte Carlo error of {mcse:.4f}.")

answers = {
    name: [filtered.mean[-1, 0], filtered.cov[-1, 0, 0] ** 0.5, filtered.log_evidence]
    for name, filtered in {"grid": grid, **filters}.items()
}
answers["NUTS"] = [last.mean(), last.std(), np.nan]
table = pd.DataFrame(answers, index=["last mean", "last sd", "log evidence"]).T
table.map("{:.3f}".format, na_action="ignore").fillna("–")

# %% [markdown]
# A filter can forget a bad start once the observations leave no doubt. Its log evidence does not
# forget, since it sums how well each observation was predicted.
#
# ## Exercises
#
# ### Exercise 1
#
# Let the cart stand with no push, so that nothing tells the sides apart. What do the grid, the
# Gaussian filters and the chains of NUTS each report? Which of them show that they are in trouble?

# %% [markdown] tags=["solution"]
# A path and its mirror image now explain the data equally well, so the grid keeps both peaks, weighted by
# the prior. A Gaussian filter ends on one side, with a small sd and no sign of trouble. The chains of NUTS
# split, and R-hat says so. Their split is set by where they started, and is no estimate of the probability.

# %% tags=["solution"]
standing = rng.normal(distance(np.cumsum([-4, *rng.normal(0, slip_sd, 15)])), noise_sd)
unpushed = model | {"transition": lambda x: x}

both = truepost.grid_filter(standing, **unpushed)
ends_left = {"grid": both.density[-1, both.grid < 0].sum() / both.density[-1].sum()}
for rule in filters:
    one = truepost.gaussian_filter(standing, **unpushed, moments=rule, order=40)
    ends_left[rule] = norm(one.mean[-1, 0], one.cov[-1, 0, 0] ** 0.5).cdf(0)

split = nuts_from_the_prior(cart(0, standing), draws=200)
ends_left["NUTS"] = (split["posterior"]["x"].values[..., -1] < 0).mean()
print(f"The worst R-hat is {az.rhat(split)['x'].max():.2f}.")
pd.DataFrame({"probability of ending on the left": ends_left}).map("{:.2f}".format)

# %% [markdown]
# ### Exercise 2
#
# Move the cart and its prior far to one side of the beacon. Why do all the filters now agree? Write
# the linear `truepost.Trajectory` that they have become, and compare its `filtered` distributions.

# %% [markdown] tags=["solution"]
# Far to the right, the distance is close to $x + \text{height}^2 / (2 x)$, and the second term hardly changes
# over the positions that are plausible. So the sensor reads the position plus a small constant. The model is
# linear and Gaussian again, and every filter is the Kalman filter.

# %% tags=["solution"]
shift = 100
far_y = rng.normal(distance(path + shift), noise_sd)
far = model | {"initial_mean": start_mean + shift}

linear = far | {"transition": 1, "observation": 1, "inputs": np.full((len(y) - 1, 1), push)}
kalman = truepost.solve(truepost.Trajectory(far_y - height**2 / (2 * shift), **linear)).filtered

far_filters = {rule: truepost.gaussian_filter(far_y, **far, moments=rule, order=40) for rule in filters}
far_filters["grid"] = truepost.grid_filter(far_y, **far)
gaps = {
    name: np.max(np.abs(filtered.mean - kalman.mean) / np.sqrt(kalman.cov[:, 0]))
    for name, filtered in far_filters.items()
}
pd.DataFrame({"largest gap to the Kalman mean, in sds": gaps}).map("{:.4f}".format)
