# %% [markdown]
# # 2. A whole trajectory at once
#
# A cart is pushed along a rail. We know the pushes, but it slips, and the sensor that observes its
# position is noisy and drops out for a while:
#
#     x[k+1] = x[k] + push[k] + slip
#     y[k]   = x[k] + noise
#
# This looks like a problem to be solved step by step. Yet stack the positions into one vector,
# and it is a regression like that of the first lesson. We follow Barfoot, *State Estimation for
# Robotics*, chapter 3.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import truepost

rng = np.random.default_rng(1)
steps, slip_sd, noise_sd = np.arange(30), 0.3, 0.5
pushes = 0.6 * np.cos(steps[:-1] / 4)
path = np.cumsum([rng.normal(), *rng.normal(pushes, slip_sd)])
y = rng.normal(path, noise_sd)
y[12:20] = np.nan

model = truepost.Trajectory(
    y,
    transition=1,
    process_cov=slip_sd**2,
    observation=1,
    observation_cov=noise_sd**2,
    initial_mean=0,
    initial_cov=1,
    inputs=pushes[:, None],
)
exact = truepost.solve(model)

# %% [markdown]
# ## The lifted prior
#
# Each position is the start plus all the pushes *v* and slips *w* so far: *x* = *A* (*v* + *w*),
# with a lower-triangular *A*. So before any observation, the whole path is one Gaussian, with mean
# *A v* and covariance *A Q Aᵀ*. Its draws follow the pushes and drift apart.

# %%
prior = exact.lifted_prior

_, ax = plt.subplots(num="Paths drawn from the prior")
ax.plot(rng.multivariate_normal(prior.mean, prior.cov, 15).T, color="C0", lw=0.5)
ax.plot(prior.mean, "k", lw=2)
ax.set(title="Paths drawn from the prior, and its mean", xlabel="step", ylabel="position")

_, ax = plt.subplots(num="The prior covariance")
plt.colorbar(ax.imshow(prior.cov, cmap="Blues", vmin=0))
ax.set(title="The prior covariance", xlabel="step", ylabel="step")
plt.show()

# %% [markdown]
# ## A dense covariance, a banded precision
#
# Every position is correlated with every other. But *given its two neighbours*, a position learns
# nothing from the rest, and zeros in the precision say just that. *A*⁻¹ takes differences of
# neighbours, and each observation touches one step, so the posterior's precision is tridiagonal:
#
#     A⁻ᵀ Q⁻¹ A⁻¹ + Cᵀ R⁻¹ C
#
# In the figures, white is an exact zero.

# %%
from_motion = prior.A_inverse.T @ np.linalg.solve(prior.Q, prior.A_inverse)
precision = from_motion + prior.C.T @ np.linalg.solve(prior.R, prior.C)
cov = exact.cov()

for name, matrix in {"covariance": cov, "precision": precision}.items():
    _, ax = plt.subplots(num=f"The posterior {name}")
    sizes = np.abs(matrix) / np.abs(matrix).max()
    plt.colorbar(ax.imshow(sizes, norm="log", vmin=1e-8), label="relative size")
    ax.set(title=f"The posterior {name}", xlabel="step", ylabel="step")
plt.show()

miss = np.abs(precision @ cov - np.eye(len(y))).max()
print(
    f"Of {cov.size} entries, {np.count_nonzero(cov)} are non-zero in the covariance "
    f"and {np.count_nonzero(precision)} in the precision. "
    f"Their product is the identity to within {miss:.0e}."
)

# %% [markdown]
# ## Five methods, one answer
#
# - **covariance** conditions the joint Gaussian of the path and the observations.
# - **information** adds up the precision above, and inverts it.
# - **map** seeks the most probable path, by least squares. For a Gaussian, that is the mean.
# - **textbook** is the Kalman filter and the Rauch-Tung-Striebel smoother, as the books print them.
# - **kalman** is the same recursion, arranged to lose fewer digits.
#
# The last two sweep forward and back. They make use of the band, so their cost grows in step with the
# length of the path, where that of dense matrices grows with the cube.

# %%
answers = {}
for method in ("covariance", "information", "map", "textbook", "kalman"):
    answer = truepost.solve(model, method=method)
    answers[method] = {
        "last mean": answer.mean["x"][-1, 0],
        "last sd": answer.sd["x"][-1, 0],
        "log evidence": answer.log_evidence,
    }
pd.DataFrame(answers).T.map("{:.7f}".format)

# %% [markdown]
# ## Filter against smoother
#
# The forward sweep alone is the Kalman *filter*: what can be known at each step from the observations
# so far. The posterior of the whole path is the *smoother*, which has hindsight. The bands are two
# sds each way.

# %%
filtered = exact.filtered.mean[:, 0], np.sqrt(exact.filtered.cov[:, 0, 0])
smoothed = exact.mean["x"][:, 0], exact.sd["x"][:, 0]

for name, (mean, sd) in {"Filter": filtered, "Smoother": smoothed}.items():
    _, ax = plt.subplots(num=name)
    ax.fill_between(steps, mean - 2 * sd, mean + 2 * sd, alpha=0.2, lw=0)
    ax.plot(mean, label="estimate")
    ax.plot(path, "--", label="true path")
    ax.plot(y, "k.", label="observations")
    ax.set(title=name, xlabel="step", ylabel="position")
    ax.set_ylim(path.min() - 3, path.max() + 2)
    ax.legend(loc="lower left")
plt.show()

k = filtered[1].argmax()
print(
    f"At step {k}, the last without an observation, the filter's sd is {filtered[1][k]:.2f} "
    f"and the smoother's {smoothed[1][k]:.2f}. At the last step there is no hindsight "
    f"to be had: they are {filtered[1][-1]:.4f} and {smoothed[1][-1]:.4f}."
)

# %% [markdown]
# ## Exercises
#
# 1. Add a constant to every observation, and then shuffle the observations that are there. What happens to
#    the posterior covariance? Find the reason in the formula for the precision.
# 2. Give the cart a velocity, with `transition=[[1, 1], [0, 1]]` and `observation=[1, 0]`, and let the
#    pushes act on it. Predict the width of the precision's band, and then draw it.
