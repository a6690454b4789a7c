# %% [markdown]
# # 2. A whole trajectory at once
#
# A cart is pushed along a rail. We know each push $v_k$, but the cart slips by a Gaussian $w_k$. The
# sensor that observes its position has Gaussian noise $n_k$, and drops out for a while:
#
# $$
# \begin{aligned}
# x_k &= x_{k-1} + v_k + w_k \\
# y_k &= x_k + n_k
# \end{aligned}
# $$
#
# This looks like a problem to be solved step by step. Yet stack the positions into one vector,
# and it is a regression like that of the first lesson. We follow Barfoot, *State Estimation for
# Robotics*, chapter 3.

# %%
import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import truepost

seed = 1
rng = np.random.default_rng(seed)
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
# Let $v_0$ be the prior mean of the start, and $w_0$ its error. Then each position is the sum of all the
# pushes and slips so far: $x = A (v + w)$, where $A$ is a lower triangle of ones. So before any observation,
# the whole path is one Gaussian. With $Q$ for the diagonal covariance of $w$,
#
# $$
# x \sim \mathcal{N}(A v, A Q A^T).
# $$
#
# Its draws follow the pushes and drift apart.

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
# nothing from the rest, and zeros in the precision say just that. Write the observations as $y = C x + n$,
# where $C$ picks the observed steps and $n$ has the covariance $R$. As in the first lesson, precisions add:
#
# $$
# P^{-1} = A^{-T} Q^{-1} A^{-1} + C^T R^{-1} C.
# $$
#
# $A^{-1}$ takes differences of neighbours, and each observation touches one step, so this is tridiagonal.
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
# The last two sweep forward and back. They make use of the band, so their cost grows in proportion to the
# length of the path, where that of dense matrices grows with its cube.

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
    ax.set_ylim(path.min() - 4, path.max() + 3)
    ax.legend(loc="lower center", ncols=3)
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
# ### Exercise 1
#
# Add a constant to every observation, and then shuffle the observations that are there. What happens
# to the posterior covariance? Find the reason in the formula for the precision.

# %% [markdown] tags=["solution"]
# Nothing happens to it. The precision holds $C$, which says *when* the cart was observed, but not $y$. So
# the bands are as narrow for nonsense as for good data, and cannot warn that a model is wrong. The evidence
# $p(y)$ can: it is the density that the model gave the data before it saw them.

# %% tags=["solution"]
seen = np.isfinite(y)
shuffled = y.copy()
shuffled[seen] = rng.permutation(y[seen])

altered = {
    name: truepost.solve(dataclasses.replace(model, y=data))
    for name, data in {"as observed": y, "plus ten": y + 10, "shuffled": shuffled}.items()
}
pd.DataFrame(
    {
        "largest change of the covariance": [f"{np.abs(a.cov() - cov).max():.0e}" for a in altered.values()],
        "log evidence": [f"{a.log_evidence:.1f}" for a in altered.values()],
    },
    index=list(altered),
)

# %% [markdown]
# ### Exercise 2
#
# Give the cart a velocity, with `transition=[[1, 1], [0, 1]]` and `observation=[1, 0]`, and let the
# pushes act on it. Predict the width of the precision's band, and then draw it.

# %% [markdown] tags=["solution"]
# The state now has two entries, so the precision is tridiagonal in blocks of two by two. That allows three
# diagonals on each side of the main one. The block below the diagonal is $-Q_k^{-1} F$, for the transition
# $F$. With independent slips its lower left corner is zero, because the new velocity does not depend on the
# old position. So only two diagonals on each side are filled.

# %% tags=["solution"]
moving = truepost.Trajectory(
    y,
    transition=[[1, 1], [0, 1]],
    process_cov=np.diag([slip_sd**2, 0.1**2]),
    observation=[1, 0],
    observation_cov=noise_sd**2,
    initial_mean=[0, 0],
    initial_cov=np.eye(2),
    inputs=np.outer(pushes, [0, 1]),
)
banded = np.linalg.inv(truepost.solve(moving).cov())
filled = np.abs(banded) > 1e-8 * np.abs(banded).max()  # the rest is rounding
width = np.subtract(*np.nonzero(filled)).max()
print(f"The band reaches {width} diagonals to each side.")

_, ax = plt.subplots(num="The precision with a velocity")
ax.imshow(filled[:16, :16], cmap="Blues")
ax.set(title="Non-zero entries, in the first eight steps", xlabel="entry", ylabel="entry")
ax.set(xticks=range(0, 16, 2), yticks=range(0, 16, 2))
plt.show()
