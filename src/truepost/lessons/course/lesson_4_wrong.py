# %% [markdown]
# # 4. When R-hat looks fine and the answer is wrong
#
# R-hat compares the variance $V$ of all the draws with the variance $W$ within a chain:
#
# $$
# \hat{R} \approx \sqrt{V / W}.
# $$
#
# It is near one when the chains agree with each other, and the usual advice is to trust a run where it is
# below 1.01. But the posterior appears nowhere in that formula, and chains that share a fault agree very
# well. Here are three such faults, each held against the exact posterior. Then comes a fourth, of which
# the diagnostics do warn.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost.report import plots

seed = 1
results: dict[str, truepost.Result] = {}


def judge(name, draws, exact):
    result = results[name] = truepost.check(draws, exact)
    r_hat = result.diagnostics.r_hat
    print(f'{name}: R-hat is {r_hat:.3f}, and the verdict is "{result.verdict}".')
    if result.findings:
        print(f"The first finding: {result.findings[0]}.")
    return result


# A line through points that all lie to one side, so its coefficients are correlated.
t = np.linspace(0, 2, 10)
y = np.random.default_rng(seed).normal(0.5 + t, 1)
line = truepost.Regression(np.column_stack([np.ones(10), t]), y, 1.0, coefficients=["intercept", "slope"])
exact = truepost.solve(line)

# %% [markdown]
# ## ADVI: the wrong family
#
# Mean-field ADVI fits a Gaussian $q$ with independent coordinates, and then draws from the fit. The draws
# are independent, so the diagnostics have nothing to object to. The fit minimises the Kullback-Leibler
# divergence from $q$ to the posterior. For a Gaussian posterior of precision $\Lambda$, the sds $s_i$ of $q$
# enter that as
#
# $$
# \sum_i \left( \frac{1}{2} \Lambda_{ii} s_i^2 - \log s_i \right),
# $$
#
# which is least at $s_i^2 = 1 / \Lambda_{ii}$. That is the variance of each coefficient *with the other held
# fixed*, which is too small whenever they are correlated.

# %%
draws = truepost.sample(line, sampler="advi", parameterisation="centred", seed=seed)
result = judge("ADVI", draws, exact)

held_fixed = np.diag(np.linalg.inv(exact.cov())) ** -0.5
print(
    f"The slope's sd is {exact.sd['theta'][1]:.3f}. With the intercept held fixed it is "
    f"{held_fixed[1]:.3f}, and ADVI gives {result.evidence.moments.sd[1]:.3f}."
)
plots.plot_pair(result, plt.subplots(num="ADVI against the exact posterior")[1])
plt.show()

# %% [markdown]
# ## Langevin without the accept step: the wrong target
#
# Langevin's method steps up the gradient and adds standard normal noise $z$:
#
# $$
# x' = x + h \nabla \log p(x) + \sqrt{2 h} z.
# $$
#
# In the limit of small steps $h$ it samples the posterior. With a finite step it converges just as happily,
# to something else. Along a direction of precision $\lambda$ it multiplies $x$ by $1 - h \lambda$ and adds a
# variance of $2 h$. So the variance settles where $v = (1 - h \lambda)^2 v + 2 h$:
#
# $$
# v = \frac{1}{\lambda} \cdot \frac{1}{1 - h \lambda / 2}.
# $$
#
# The second factor is the error. A Metropolis accept step would mend it, and we leave that out.

# %%
target, step = truepost.target(line), 0.05  # its logp and grad take a row for each chain


def langevin(x, rng):
    return x + step * target.grad(x) + np.sqrt(2 * step) * rng.standard_normal(x.shape)


def run_chains(move, draws=10_000, warm_up=500):
    rng = np.random.default_rng(seed)
    positions = [rng.uniform(-2, 2, (4, 2))]
    for _ in range(warm_up + draws):
        positions.append(move(positions[-1], rng))
    return {"theta": np.stack(positions[-draws:], axis=1)}  # chain, draw, coefficient


draws = run_chains(langevin)
result = judge("Langevin", draws, exact)

precisions, directions = np.linalg.eigh(np.linalg.inv(exact.cov()))
narrow = draws["theta"] @ directions[:, -1]
print(
    f"Across the ridge, the variance should be {1 / (1 - step * precisions[-1] / 2):.2f} "
    f"times too large. In the draws the factor is {narrow.var() * precisions[-1]:.2f}."
)
plots.plot_pair(result, plt.subplots(num="Langevin against the exact posterior")[1])
plt.show()

# %% [markdown]
# ## NUTS with two peaks: the wrong start
#
# A beacon hangs above a rail, and measures its distance to a cart at $x$. The data cannot tell $x$ from
# $-x$, so the posterior has two peaks, and only the prior favours one. Chains start near the middle of the
# prior, as is PyMC's default. They all climb the same peak, and explore it perfectly.

# %%
with pm.Model() as beacon:
    x = pm.Normal("x", 3, 5)
    pm.Normal("distance", (x**2 + 2**2) ** 0.5, 0.2, observed=[4.3, 4.6, 4.4, 4.7])

two_peaks = truepost.solve(beacon)
one_peak = truepost.sample(beacon, draws=4000, seed=seed)
judge("NUTS, two peaks", one_peak, two_peaks)

rail = np.linspace(-5, 5, 501)
_, ax = plt.subplots(num="NUTS on one of two peaks")
positions = one_peak["posterior"]["x"].values.ravel()
ax.hist(positions, list(rail[::4]), density=True, color="C1", alpha=0.5, label="sampled")
ax.plot(rail, np.exp(two_peaks.logpdf({"x": rail})), label="exact")
ax.set(xlabel="x", ylabel="density")
ax.legend(loc="upper left")
plt.show()

# %% [markdown]
# R-hat was designed for chains that start farther apart than the posterior is wide. These did not.
#
# ## The funnel: a fault that gives warning
#
# Eight schools each measured the effect of coaching (Rubin, 1981). Their true effects $\theta_j$ scatter
# about $\mu$ with an unknown sd $\tau$. Where $\tau$ is small, the effects are squeezed into a narrow neck,
# and a step size that suits the rest of the posterior is too long to enter it. The non-centred form samples
# $\eta_j = (\theta_j - \mu) / \tau$, which has no neck. Given $\tau$ the model is Gaussian, so truepost can
# solve it exactly.
#
# The centred form behaves differently from run to run, so we make several runs of four chains.

# %%
effects = [28, 8, -3, 7, -1, 1, 18, 12]
errors = np.array([15, 10, 16, 11, 9, 11, 10, 18])


def schools(errors, centred):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            eta = pm.Normal("eta", shape=8)
            theta = mu + tau * eta
        pm.Normal("y", theta, errors, observed=effects)
    return model


centred, non_centred = schools(errors, centred=True), schools(errors, centred=False)
funnel = truepost.solve(centred)
chains = truepost.sample(centred, chains=24, draws=2000, seed=seed)
cured = truepost.sample(non_centred, draws=2000, seed=seed)

runs = {f"centred {i + 1}": chains.isel(chain=slice(4 * i, 4 * i + 4)) for i in range(6)}
neck = funnel.quantile(0.05)["tau"]
rows = {}
for name, run in (runs | {"non-centred": cured}).items():
    checked = truepost.check(run, funnel if name in runs else truepost.solve(non_centred))
    rows[name] = {
        "R-hat": f"{checked.diagnostics.r_hat:.3f}",
        "divergences": checked.diagnostics.divergences,
        "in the neck": f"{(run['posterior']['tau'].values < neck).mean():.1%}",
        "verdict": checked.verdict,
    }

print(f"Call τ < {neck:.2f} the neck. It holds 5% of the posterior.")
pd.DataFrame(rows).transpose()

# %%
log_tau = np.linspace(-5, 4, 46)
density = np.exp(funnel.marginal(["tau"]).logpdf(np.exp(log_tau)) + log_tau)
for name, run in {"Centred, all runs": chains, "Non-centred": cured}.items():
    _, ax = plt.subplots(num=f"{name}: draws of tau")
    logs = np.log(run["posterior"]["tau"].values.ravel())
    ax.hist(logs, list(log_tau), density=True, color="C1", alpha=0.5, label="sampled")
    ax.plot(log_tau, density, label="exact")
    ax.set(title=name, xlabel="log τ", ylabel="density", ylim=(0, 0.65))
    ax.legend(loc="upper left")
plt.show()

# %% [markdown]
# Most centred chains never enter the neck. R-hat rises when a chain sticks at its mouth, and such a run may
# also say too little for a verdict. But R-hat cannot notice a place where no chain has been, so a lower
# value does not mark a better run, and running again until it looks fine mends nothing. The steadier warning
# is the *divergences*: paths of NUTS whose energy blew up, as it does where the step is too long. Heed them,
# though they do not say how wrong the answer is. The non-centred form reaches the neck, and may have some.
#
# ## Side by side
#
# The first three faults gave no such warning.

# %%
pd.DataFrame(
    {
        name: {
            "R-hat": f"{result.diagnostics.r_hat:.3f}",
            "ESS": f"{result.diagnostics.ess_bulk:,.0f}",
            "divergences": "–" if result.diagnostics.divergences is None else result.diagnostics.divergences,
            "verdict": result.verdict,
        }
        for name, result in results.items()
    }
).transpose()

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Add the accept step to `langevin`, using `target.logp`, and check it again. Then leave out the ratio
# of the two proposal densities, a common slip. Does R-hat notice? Does `check`?

# %% [markdown] tags=["solution"]
# The proposal $q(x' \mid x)$ is Gaussian, with the mean $x + h \nabla \log p(x)$ and the variance $2 h$. It
# is not symmetric, so the move must be accepted with the probability
#
# $$
# \min \left( 1, \frac{p(x') q(x \mid x')}{p(x) q(x' \mid x)} \right).
# $$
#
# Without the $q$, the pull towards the peak is counted twice, and the draws are too narrow. Every chain is
# too narrow alike, so R-hat does not notice. `check` does.


# %% tags=["solution"]
def log_q(to, start):
    return -((to - start - step * target.grad(start)) ** 2).sum(axis=1) / (4 * step)


def adjusted(x, rng, with_q=True):
    proposal = langevin(x, rng)
    log_ratio = target.logp(proposal) - target.logp(x)
    if with_q:
        log_ratio += log_q(x, proposal) - log_q(proposal, x)
    accept = np.log(rng.random(len(x))) < log_ratio
    return np.where(accept[:, None], proposal, x)


judge("With the accept step", run_chains(adjusted), exact)
slipped = judge("Without the ratio", run_chains(lambda x, rng: adjusted(x, rng, with_q=False)), exact)
print(f"Its sd of the slope is {slipped.evidence.moments.sd[1]:.3f}, for {exact.sd['theta'][1]:.3f}.")

# %% [markdown]
# ### Exercise 2
#
# Divide the schools' `errors` by ten, as if each had tested far more pupils. Take exact draws, and
# plot the first school's $\theta$ against $\log \tau$, and then its $\eta$. Which form should NUTS prefer
# now?

# %% [markdown] tags=["solution"]
# The centred one. The data now rule out a small $\tau$ and hold each $\theta_j$ in place, so there is no
# neck. But with $\theta_j$ held, $\eta_j = (\theta_j - \mu) / \tau$ must follow $\tau$ along a curved
# ridge. As in the last lesson, strong data favour the centred form, and weak data the non-centred.

# %% tags=["solution"]
sharp = truepost.solve(schools(errors / 10, centred=True)).sample(2000, seed)
first = {"theta": sharp["theta"][:, 0], "eta": (sharp["theta"][:, 0] - sharp["mu"]) / sharp["tau"]}
for name, values in first.items():
    _, ax = plt.subplots(num=f"With sharp data: {name}")
    ax.plot(np.log(sharp["tau"]), values, ".", ms=2)
    ax.set(xlabel="log τ", ylabel=f"{name} of the first school")
plt.show()
