# %% [markdown]
# # 5. When conjugacy ends
#
# The cart is back on its rail, but the sensor is now a beacon that hangs above the rail and
# measures the *distance* to the cart:
#
#     x[k+1] = x[k] + push + slip
#     y[k]   = √(x[k]² + height²) + noise
#
# The observation is not linear in *x*, so the posterior is not Gaussian. One observation cannot
# even tell on which side of the beacon the cart stands.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import norm

import truepost

height, push, slip_sd, noise_sd = 2.0, 0.5, 0.3, 0.5
start_mean, start_sd = 1.0, 3.0


def distance(x):
    return (x**2 + height**2) ** 0.5


rng = np.random.default_rng(1)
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
# makes the Kalman filter's correction. The filters differ only in how they find the moments of that
# Gaussian:
#
# - **linearized**, the extended Kalman filter, replaces the sensor by its tangent at the mean.
# - **unscented** passes a few chosen points through the sensor.
# - **gauss-hermite** passes many, and here gets the moments all but exactly.
#
# The *grid filter* pretends nothing. It applies Bayes' rule at every point of a fine grid, and is our
# reference. The size of such a grid grows exponentially with the size of the state.

# %%
grid = truepost.grid_filter(y, **model)
filters = {
    rule: truepost.gaussian_filter(y, **model, moments=rule, order=40)
    for rule in ("linearized", "unscented", "gauss-hermite")
}

for k in (0, 3, 7, 15):
    _, ax = plt.subplots(num=f"Filtering distributions at step {k}", figsize=(4.5, 2.6))
    ax.fill_between(grid.grid, grid.density[k], color="0.8", label="grid")
    for (rule, filtered), dashes in zip(filters.items(), ("-", "--", ":"), strict=True):
        gaussian = norm(filtered.mean[k, 0], filtered.cov[k, 0, 0] ** 0.5)
        ax.plot(grid.grid, gaussian.pdf(grid.grid), dashes, label=rule)
    ax.plot(path[k], 0, "k^", clip_on=False, label="true position")
    ax.set(title=f"Step {k}", xlabel="position", ylabel="density", xlim=(-8, 8))
    ax.set_ylim(0, 1.2)
    if k == 0:
        ax.legend(loc="upper left")
plt.show()

left = grid.density[:, grid.grid < 0].sum(axis=1) / grid.density.sum(axis=1)
print(
    f"The cart starts at {path[0]:g}. After one observation the grid gives the left side a "
    f"probability of {left[0]:.2f}, and three steps later {left[3]:.2f}."
)

# %% [markdown]
# The first filtering distribution has two peaks, and no Gaussian can follow it. The tangent commits
# to the side that the prior favours. The other two rules stay wide, but put their peak where the
# cart is unlikely to be. A few steps on, the motion has shown the grid which side is right, while
# all three are sure of the wrong one. Better moments do not help: the error is the Gaussian itself.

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
# A sampler takes the model as it is, and draws whole paths given all the observations. At the last
# step that is the filter's question too, so there the two must agree. NUTS has its own weakness: a
# chain can settle on the wrong side and stay. So we look at R-hat, and remember from the last
# lesson what it cannot see.

# %%
with pm.Model() as cart:
    start = pm.Normal.dist(start_mean, start_sd)
    x = pm.GaussianRandomWalk("x", push, slip_sd, init_dist=start, shape=len(y))
    pm.Normal("y", distance(x), noise_sd, observed=y)

try:
    truepost.solve(cart)
except truepost.NotExactError as refusal:
    print(f"truepost.solve declines: {refusal}.")

draws = truepost.sample(cart, draws=4000, seed=1)
last, r_hat = draws["posterior"]["x"].values[..., -1], az.rhat(draws)["x"].max()
miss, mcse = last.mean() - true_mean[-1], az.mcse(last)
print(
    f"At the last step NUTS is {abs(miss):.4f} from the grid's mean, with a Monte Carlo "
    f"error of {mcse:.4f}. The worst R-hat is {r_hat:.3f}."
)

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
# 1. Set `push` to zero, so that nothing tells the sides apart. What do the grid, the Gaussian filters and
#    the chains of NUTS each report? Which of them show that they are in trouble?
# 2. Move the cart and its prior far to one side of the beacon. Why do all the filters now agree? Write the
#    linear `truepost.Trajectory` that they have become, and compare its `filtered` distributions.
