# %% [markdown]
# # 7. Conjugate in parts: Gibbs and shrinkage
#
# Radon was measured in the basements of homes in each county of Minnesota (Gelman and Hill, 2007). County $j$
# has $n_j$ homes, whose log radon has the mean $y_j$. Some counties have one home, and some have dozens. We
# want each county's true level $\theta_j$, and we suppose that the $J$ counties are alike:
#
# $$
# \begin{aligned}
# y_j &\sim \mathcal{N}(\theta_j, \sigma^2 / n_j) \\
# \theta_j &\sim \mathcal{N}(\mu, \tau^2) \\
# \mu &\sim \mathcal{N}(0, s^2) \\
# \tau^2 &\sim \text{InvGamma}(a, b)
# \end{aligned}
# $$
#
# We take the sd $\sigma$ between the homes of one county as known.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import truepost

seed = 1
radon = truepost.load("radon")
basement = radon.X[:, 1] == 0
y, homes = radon.y[basement], radon.weights[basement]
J, sigma, s, a, b = len(y), 0.75, 10, 1, 0.05

with pm.Model() as model:
    mu, tau2 = pm.Normal("mu", 0, s), pm.InverseGamma("tau2", a, b)
    theta = pm.Normal("theta", mu, tau2**0.5, shape=J)
    pm.Normal("y", theta, sigma / np.sqrt(homes), observed=y)

exact = truepost.solve(model)
print(f"There are {J} counties, with {homes.min():.0f} to {homes.max():.0f} homes each.")
exact.summary().loc[["mu", "tau2"]].map("{:.3f}".format)

# %% [markdown]
# This posterior is of no named family. truepost gets it by integrating the Gaussian part in closed form, and
# $\tau^2$ numerically. That gives us a truth to hold two samplers against.
#
# ## One unknown at a time
#
# Hold all the unknowns fixed but one, and keep only the factors that hold that one. Each time, what is left
# is a conjugate pair that we know. The model is *conditionally conjugate*.
#
# A county's $\theta_j$ has a Gaussian prior and one Gaussian observation. Precisions add, and the mean is a
# weighted average, in which the prior has the share $B_j$:
#
# $$
# \begin{aligned}
# B_j &= \frac{1 / \tau^2}{1 / \tau^2 + n_j / \sigma^2} \\
# \theta_j &\sim \mathcal{N}(B_j \mu + (1 - B_j) y_j, B_j \tau^2)
# \end{aligned}
# $$
#
# To $\mu$, the $\theta_j$ are $J$ observations with the variance $\tau^2$:
#
# $$
# \begin{aligned}
# V &= 1 / (1 / s^2 + J / \tau^2) \\
# \mu &\sim \mathcal{N} \left( V \sum_j \theta_j / \tau^2, V \right)
# \end{aligned}
# $$
#
# And to $\tau^2$ they are $J$ residuals, as for the unknown variance of the last lesson:
#
# $$
# \tau^2 \sim \text{InvGamma} \left( a + \frac{J}{2}, b + \frac{1}{2} \sum_j (\theta_j - \mu)^2 \right).
# $$
#
# The *Gibbs sampler* draws from these in turn. If the unknowns are a draw from the posterior, they still are
# after one of them is redrawn from its conditional. So there is no step size, and nothing is rejected.


# %%
def draw_theta(mu, tau2, noise_var, rng):
    B = noise_var / (noise_var + tau2)
    return rng.normal(B * mu + (1 - B) * y, np.sqrt(B * tau2))


def draw_mu(theta, tau2, noise_var, rng):
    V = 1 / (1 / s**2 + J / tau2)
    return rng.normal(V * theta.sum(axis=1, keepdims=True) / tau2, np.sqrt(V))


def draw_tau2(theta, mu, rng):
    squares = ((theta - mu) ** 2).sum(axis=1, keepdims=True)
    return (b + squares / 2) / rng.gamma(a + J / 2, size=squares.shape)


def gibbs(sigma, draw_mu=draw_mu, chains=4, draws=4000, warm_up=500):
    """Each array has a row for each chain."""
    rng, noise_var = np.random.default_rng(seed), sigma**2 / homes
    theta, tau2 = rng.normal(size=(chains, J)), rng.uniform(0.1, 2, (chains, 1))
    sweeps = []
    for _ in range(warm_up + draws):
        mu = draw_mu(theta, tau2, noise_var, rng)
        theta = draw_theta(mu, tau2, noise_var, rng)
        tau2 = draw_tau2(theta, mu, rng)
        sweeps.append(np.hstack([mu, tau2, theta]))
    kept = np.stack(sweeps[warm_up:], axis=1)  # chain, draw, unknown
    return {"mu": kept[..., 0], "tau2": kept[..., 1], "theta": kept[..., 2:]}


# %% [markdown]
# ## Gibbs against NUTS
#
# NUTS knows nothing of these conditionals, and moves all the unknowns at once along the gradient. A sweep of
# Gibbs and a gradient each go through the counties about once, so we count both as one *pass*. Both samplers
# find $\tau^2$ harder than $\mu$: the spread of the $\theta_j$ holds it in place, and it holds them.

# %%
by_gibbs = gibbs(sigma)
nuts = truepost.sample(model, draws=4000, seed=seed)
by_nuts = {name: nuts["posterior"][name].values for name in by_gibbs}

passes = {"Gibbs": by_gibbs["mu"].size, "NUTS": nuts["sample_stats"]["n_steps"].values.sum()}
race = {}
for name, draws in {"Gibbs": by_gibbs, "NUTS": by_nuts}.items():
    race[name] = {
        "verdict": truepost.check(draws, exact).verdict,
        "passes a draw": round(passes[name] / draws["mu"].size),
        "ESS of μ": round(float(az.ess(draws["mu"]))),
        "ESS of τ²": round(float(az.ess(draws["tau2"]))),
        "passes for each ESS of τ²": round(passes[name] / float(az.ess(draws["tau2"]))),
    }

    grid = np.linspace(0.01, 0.3, 60)
    _, ax = plt.subplots(num=f"The variance between counties, by {name}")
    ax.hist(draws["tau2"].ravel(), list(grid), density=True, color="C1", alpha=0.5, label="sampled")
    ax.plot(grid, np.exp(exact.marginal(["tau2"]).logpdf(grid)), label="exact")
    ax.set(title=name, xlabel="τ²", ylabel="density")
    ax.legend()
plt.show()
pd.DataFrame(race)

# %% [markdown]
# Here Gibbs gets more for each pass. It paid in algebra instead: give the counties a Student-t distribution,
# or $\tau$ a half-normal prior, and we must derive it anew, where NUTS needs one line changed.
#
# ## Shrinkage
#
# The first conditional says what the model does with a county. It moves the county's own mean $y_j$ towards
# $\mu$ by the share $B_j$, which is large where there are few homes. This is *shrinkage*, or partial
# pooling. How far to shrink is set by $\tau$, which the counties have taught us together.

# %%
shrunk = exact.mean["theta"]
across = homes * np.random.default_rng(seed).uniform(0.9, 1.1, J)  # to part counties of one size

_, ax = plt.subplots(num="Shrinkage of the counties")
ax.vlines(across, y, shrunk, color="0.7", lw=0.6)
ax.plot(across, y, "x", color="C1", ms=3, label="own mean")
ax.plot(across, shrunk, "o", color="C0", ms=3, label="posterior mean")
ax.axhline(exact.mean["mu"], color="k", lw=0.8, label="μ")
ax.set(xscale="log", xlabel="homes in the county", ylabel="log radon")
ax.legend(loc="upper right")
plt.show()

share = (sigma**2 / (sigma**2 + homes * by_gibbs["tau2"].reshape(-1, 1))).mean(axis=0)
chosen = {
    "highest own mean": y.argmax(),
    "highest posterior mean": shrunk.argmax(),
    "lowest own mean": y.argmin(),
    "most homes": homes.argmax(),
}
counties = pd.DataFrame({"homes": homes, "own mean": y, "B": share, "posterior mean": shrunk})
counties.iloc[list(chosen.values())].set_axis(list(chosen)).map("{:.3g}".format)

# %% [markdown]
# The most extreme means come from small counties, where luck has most room, and the model believes them
# least. So shrinkage changes the ranking too.
#
# ## Exercises
#
# ### Exercise 1
#
# Make the data weak, with a $\sigma$ five times as large. What happens to the ESS of $\mu$ under
# Gibbs, and why? Mend it: draw $\mu$ with the $\theta_j$ integrated out, from
# $y_j \sim \mathcal{N}(\mu, \tau^2 + \sigma^2 / n_j)$.

# %% [markdown] tags=["solution"]
# With weak data each $B_j$ is near one. The $\theta_j$ are drawn close to $\mu$, and $\mu$ close to their
# mean, so neither can move far. For a fixed $\tau$, the correlation of one $\mu$ with the next is about the
# mean of the $B_j$. Drawing $\mu$ without the $\theta_j$, and then the $\theta_j$ given $\mu$, draws them all
# as one *block*. That takes the correlation away. It does not free $\tau^2$, which is still tied to the
# $\theta_j$: this is the funnel of lesson 4, as Gibbs meets it.


# %% tags=["solution"]
def draw_mu_without_theta(theta, tau2, noise_var, rng):
    precisions = 1 / (tau2 + noise_var)
    V = 1 / (1 / s**2 + precisions.sum(axis=1, keepdims=True))
    return rng.normal(V * (precisions * y).sum(axis=1, keepdims=True), np.sqrt(V))


variants = {
    "the real σ": by_gibbs,
    "weak data": gibbs(5 * sigma),
    "weak data, in a block": gibbs(5 * sigma, draw_mu_without_theta),
}
blocking = {
    name: {"ESS of μ": az.ess(draws["mu"]), "ESS of τ²": az.ess(draws["tau2"])}
    for name, draws in variants.items()
}
pd.DataFrame(blocking).T.map("{:,.0f}".format)

# %% [markdown]
# ### Exercise 2
#
# Does shrinking help? Take the posterior means of $\mu$ and $\tau^2$ as the truth, and simulate many
# Minnesotas. Compare the squared errors of three estimates of $\theta_j$: the county's own mean, $\mu$ for
# every county, and the shrunken mean. Derive each error first. Is shrinking better for every county?

# %% [markdown] tags=["solution"]
# The own mean misses by the noise, of variance $\sigma^2 / n_j$, and $\mu$ misses by $\tau^2$. The shrunken
# mean misses by the conditional variance $B_j \tau^2$. Its inverse is the sum of the other two inverses, so
# it is the least of the three. But that is an average over the counties that the model expects. A county
# that is truly far from $\mu$ is pulled away from its truth, and does better on its own.

# %% tags=["solution"]
rng = np.random.default_rng(seed)
centre, between, within = exact.mean["mu"], exact.mean["tau2"], sigma**2 / homes
truth = rng.normal(centre, np.sqrt(between), (5000, J))
observed = rng.normal(truth, np.sqrt(within))
B = within / (within + between)

estimates = {
    "own mean": (observed, within),
    "μ for all": (centre, between),
    "shrunken": (B * centre + (1 - B) * observed, B * between),
}
unusual = np.abs(truth - centre) > 3 * np.sqrt(between)
squared_errors = {
    name: {
        "derived": np.mean(derived),
        "simulated": np.mean((estimate - truth) ** 2),
        "where θ is over 3τ from μ": np.mean((estimate - truth)[unusual] ** 2),
    }
    for name, (estimate, derived) in estimates.items()
}
pd.DataFrame(squared_errors).T.map("{:.3f}".format)
