# %% [markdown]
# # 4. When R-hat looks fine and the answer is wrong
#
# R-hat asks whether the chains agree with each other. Chains that share a fault agree very well.
# Here are three such faults, each held against the exact posterior.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import truepost
from truepost.report import plots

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
y = np.random.default_rng(1).normal(0.5 + t, 1)
line = truepost.Regression(np.column_stack([np.ones(10), t]), y, 1.0, coefficients=["intercept", "slope"])
exact = truepost.solve(line)

# %% [markdown]
# ## ADVI: the wrong family
#
# Mean-field ADVI fits a Gaussian with independent coordinates, and then draws from the fit. The draws
# are independent, so the diagnostics have nothing to object to. But the best such fit has the sd of
# each coefficient *with the other held fixed*, which is too small whenever they are correlated.

# %%
draws = truepost.sample(line, sampler="advi", parameterisation="centred", seed=1)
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
# Langevin's method steps up the gradient and adds noise. In the limit of small steps it samples the
# posterior. With a finite step it converges just as happily, to something else. A Metropolis accept
# step would mend that, and we leave it out. Along a direction of precision λ, a step *h* makes the
# variance too large by the factor 1 / (1 − *h* λ / 2).

# %%
step = 0.05


def langevin(logp, grad, start, draws, rng):
    position, chain = start, []
    for _ in range(500 + draws):
        kick = np.sqrt(2 * step) * rng.standard_normal(len(start))
        position = position + step * grad(position) + kick
        chain.append(position)
    return chain[500:]


draws = truepost.sample(line, langevin, draws=5000, parameterisation="centred", seed=1)
result = judge("Langevin", draws, exact)

precisions, directions = np.linalg.eigh(np.linalg.inv(exact.cov()))
narrow = draws["posterior"]["theta"].values @ directions[:, -1]
print(
    f"Across the ridge, the variance should be {1 / (1 - step * precisions[-1] / 2):.2f} "
    f"times too large. In the draws the factor is {narrow.var() * precisions[-1]:.2f}."
)
plots.plot_pair(result, plt.subplots(num="Langevin against the exact posterior")[1])
plt.show()

# %% [markdown]
# ## The funnel: the right method, in the wrong coordinates
#
# Eight schools each measured the effect of coaching (Rubin, 1981). Their true effects θ scatter about
# μ with an unknown sd τ. Where τ is small, the effects are squeezed into a narrow neck, and a step size
# that suits the rest of the posterior is too long to enter it. The non-centred form samples
# (θ − μ) / τ, which has no neck. Given τ the model is Gaussian, so truepost can solve it exactly.
#
# The centred form behaves differently from run to run, so we make several runs.

# %%
effects = [28, 8, -3, 7, -1, 1, 18, 12]
errors = [15, 10, 16, 11, 9, 11, 10, 18]


def schools(centred):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            eta = pm.Normal("eta", shape=8)
            theta = mu + tau * eta
        pm.Normal("y", theta, errors, observed=effects)
    return model


centred = schools(centred=True)
exact = truepost.solve(centred)
chains = truepost.sample(centred, chains=32, draws=5000, seed=1)
runs = [chains.isel(chain=slice(first, first + 4)) for first in range(0, 32, 4)]
checked = [truepost.check(run, exact) for run in runs]

pd.DataFrame(
    {
        "R-hat": [f"{result.diagnostics.r_hat:.3f}" for result in checked],
        "smallest τ": [f"{run['posterior']['tau'].min():.2f}" for run in runs],
        "verdict": [result.verdict for result in checked],
    },
    index=[f"run {number + 1}" for number in range(len(runs))],
)

# %% [markdown]
# R-hat does notice when one chain sticks at the mouth of the neck, and such a run may also say too little
# for a verdict. It cannot notice a place where no chain has been. Someone who reran until the diagnostics
# looked best would keep this run:

# %%
best = runs[np.argmin([result.diagnostics.r_hat for result in checked])]
judge("Centred NUTS", best, exact)

non_centred = schools(centred=False)
cured = truepost.sample(non_centred, draws=5000, seed=1)
judge("Non-centred NUTS", cured, truepost.solve(non_centred))

log_tau = np.linspace(-5, 4, 46)
density = np.exp(exact.marginal(["tau"]).logpdf(np.exp(log_tau)) + log_tau)
for name, draws in {"Centred": best, "Non-centred": cured}.items():
    _, ax = plt.subplots(num=f"{name} draws of tau")
    logs = np.log(draws["posterior"]["tau"].values.ravel())
    ax.hist(logs, list(log_tau), density=True, color="C1", alpha=0.5, label="sampled")
    ax.plot(log_tau, density, label="exact")
    ax.set(title=name, xlabel="log τ", ylabel="density", ylim=(0, 0.6))
    ax.legend(loc="upper left")
plt.show()

# %% [markdown]
# ## Side by side
#
# Divergences are NUTS's own warning of a neck, and are worth heeding. But they do not say how wrong
# the answer is, and the other two methods have no such alarm.

# %%
pd.DataFrame(
    {
        name: {
            "R-hat": f"{result.diagnostics.r_hat:.3f}",
            "ESS": f"{result.diagnostics.ess_bulk:,.0f}",
            "divergences": result.diagnostics.divergences or "–",
            "verdict": result.verdict,
        }
        for name, result in results.items()
    }
).transpose()

# %% [markdown]
# ## Exercises
#
# 1. Add the accept step to `langevin`, using `logp`, and check it again. Then leave out the ratio of
#    the two proposal densities, a common slip. Does R-hat notice? Does `check`?
# 2. Divide the schools' `errors` by ten, as if each had tested far more pupils. Which form does NUTS
#    prefer now? Draw θ for one school against log τ to see why.
