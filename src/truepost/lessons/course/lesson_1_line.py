# %% [markdown]
# # 1. A line, one point at a time
#
# We fit a straight line to points whose noise has a known sd $\sigma$. With the row $h = (1, t)$ and the
# coefficients $\theta$, an intercept and a slope,
#
# $$
# y \sim \mathcal{N}(h \theta, \sigma^2), \qquad \theta \sim \mathcal{N}(m, P).
# $$
#
# By Bayes' rule the log posterior is the log prior plus the log likelihood, up to a constant:
#
# $$
# -\frac{1}{2} (\theta - m)^T P^{-1} (\theta - m) - \frac{(y - h \theta)^2}{2 \sigma^2}.
# $$
#
# That is a quadratic in $\theta$, so the posterior is Gaussian like the prior, which is what *conjugate*
# means. Collect the quadratic and the linear terms, and you have the update. It is simplest in the
# *precision* $P^{-1}$, the inverse of the covariance:
#
# $$
# \begin{aligned}
# P^{-1} &\leftarrow P^{-1} + h^T h / \sigma^2 \\
# P^{-1} m &\leftarrow P^{-1} m + h^T y / \sigma^2
# \end{aligned}
# $$
#
# So each posterior can be the prior for the next point. We start from $m = 0$ and $P = I$.

# %%
import dataclasses
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import truepost

seed = 1
model = truepost.load("line")
X, y, t = model.X, model.y, model.X[:, 1]

# With no rows, the posterior is the prior.
posteriors = [truepost.solve(truepost.Regression(X[:0], y[:0], model.noise_sd))]
for row, observation in zip(X, y, strict=True):
    posteriors.append(posteriors[-1].update(row, observation))

print(f"There are {len(y)} points, and the noise has an sd of {model.noise_sd:g}.")

# %% [markdown]
# ## From prior to posterior
#
# On the left of each pair is the posterior of θ, with contours at one, two and three sds. On the
# right is what it means for the data: lines drawn from it, and the band in which the next
# observation should fall, two sds each way. From the third pair on, the left side zooms in.

# %%
intercepts, slopes = np.meshgrid(*[np.linspace(-3.2, 3.2, 800)] * 2)
times = np.linspace(-2.5, 2.5, 50)
rows = np.column_stack([np.ones_like(times), times])

for n in (0, 1, 6, 11, 16):
    posterior = posteriors[n]
    figure, (left, right) = plt.subplots(1, 2, figsize=(4.5, 2.4), layout="constrained", num=f"{n} seen")
    figure.suptitle(f"Points seen: {n}")
    sds_away = np.linalg.norm(posterior.whiten(np.dstack([intercepts, slopes])), axis=-1)
    left.contour(intercepts, slopes, sds_away, [1, 2, 3], colors="C0", linewidths=0.8)
    left.set(xlabel="intercept", ylabel="slope")
    if n > 1:
        left.set(xlim=(-1.2, 0.2), ylim=(-0.45, 0.95))

    new = posterior.predict(rows)
    half_width = 2 * np.sqrt(new.observation_var)
    right.fill_between(times, new.mean - half_width, new.mean + half_width, alpha=0.2, lw=0)
    right.plot(times, rows @ posterior.sample(8, seed)["theta"].T, color="C0", lw=0.5)
    right.plot(t[:n], y[:n], "k.", ms=4)
    right.set(xlabel="t", ylabel="y", ylim=(-2, 1.5))
plt.show()

# %% [markdown]
# One point fixes one combination of intercept and slope, and leaves a ridge: lines that pass near that
# point are told apart by the prior alone. While the points all lie to one side, the two coefficients can
# make up for each other, and the band fans out where there are no data.

# %%
pd.DataFrame(
    {
        f"{n} seen": {
            "sd of intercept": posteriors[n].sd["theta"][0],
            "sd of slope": posteriors[n].sd["theta"][1],
            "correlation": posteriors[n].cov()[0, 1] / posteriors[n].sd["theta"].prod(),
        }
        for n in (0, 1, 6, 11, 16)
    }
).map("{:z.3f}".format)

# %% [markdown]
# ## Recursive equals batch
#
# The updates are sums, so it cannot matter whether they are made one by one or all at once.

# %%
last, batch = posteriors[-1], truepost.solve(model, method="batch")
mean_gap = np.abs(last.mean["theta"] - batch.mean["theta"]).max()
cov_gap = np.abs(last.cov() - batch.cov()).max()
print(
    f"The means differ by {mean_gap:.0e} and the covariances by {cov_gap:.0e}, "
    f"which is rounding. The log evidence is {last.log_evidence:.6f} point by point, "
    f"and {batch.log_evidence:.6f} at once."
)

# %% [markdown]
# ## Three estimates
#
# The maximum-likelihood estimate (MLE) ignores the prior. The maximum a posteriori estimate (MAP)
# is the posterior's peak, and the mean is its centre of mass. A Gaussian is symmetric, so the last
# two coincide.
#
# What does the prior do to the estimate? Stack the rows into $X$. The MLE $\hat\theta$ solves
# $X^T X \hat\theta = X^T y$, so with our prior the updates add up to
#
# $$
# m = (X^T X + \sigma^2 I)^{-1} X^T X \hat\theta.
# $$
#
# Along an eigenvector of $X^T X$ with the eigenvalue $\lambda$, this multiplies the MLE by
# $\lambda / (\lambda + \sigma^2)$. That is below one, and nears one as data come in. So the prior always
# shortens the *vector* $\theta$. It need not shrink each coefficient, since the eigenvectors need not lie
# along the axes: one coefficient can grow, or change its sign, while the estimate slides along the ridge.

# %%
estimates = {}
for n in (2, 6, 16):
    estimates[f"MLE, {n} seen"] = posteriors[n].mle
    estimates[f"mean and MAP, {n} seen"] = posteriors[n].mean["theta"]
    eigenvalues = np.linalg.eigvalsh(X[:n].T @ X[:n])
    factors = eigenvalues / (eigenvalues + model.noise_sd**2)
    print(f"With {n} points the factors are {factors[0]:.4f} and {factors[1]:.4f}.")

table = pd.DataFrame(estimates, index=["intercept", "slope"]).T
table.assign(length=np.hypot(table.intercept, table.slope)).map("{:z.4f}".format)

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Feed the points in a shuffled order. Which of the posteriors change, and which cannot? Which two
# points would you take first, to learn the slope fastest?

# %% [markdown] tags=["solution"]
# The first and the last cannot change: one is the prior, and the other a sum over all the points. Those
# between depend on which points have been seen. The update of the precision holds $t$ but not $y$, so the
# best pair can be chosen before anything is measured. It is the two ends, which have the longest lever.

# %% tags=["solution"]
shuffled = posteriors[0]
for i in np.random.default_rng(seed).permutation(len(y)):
    shuffled = shuffled.update(X[i], y[i])
shuffled_gap = np.abs(shuffled.mean["theta"] - last.mean["theta"]).max()
print(f"After all the points, the shuffled mean differs by {shuffled_gap:.0e}.")

slope_sd = {
    (i, j): posteriors[0].update(X[[i, j]], y[[i, j]]).sd["theta"][1]
    for i, j in itertools.combinations(range(len(y)), 2)
}
best = min(slope_sd, key=lambda pair: slope_sd[pair])
print(
    f"The best pair is at t = {t[best[0]]:g} and {t[best[1]]:g}. It leaves the slope an sd of "
    f"{slope_sd[best]:.3f}, where the first two points leave {slope_sd[0, 1]:.3f}."
)

# %% [markdown]
# ### Exercise 2
#
# Solve `truepost.load("line-conjugate")`, in which the noise is unknown too. Its `predict` gives a
# Student-t distribution. How many sds each way does its `interval(0.99)` reach, after a few points and
# after all of them? Why is that more than for a Gaussian?

# %% [markdown] tags=["solution"]
# The prediction is an average of Gaussians over every $\sigma$ that is still plausible. The wide ones among
# them give it heavy tails. Each point adds a degree of freedom and narrows down $\sigma$, so the reach
# falls towards the Gaussian's. Lesson 6 derives this posterior.

# %% tags=["solution"]
unknown = truepost.load("line-conjugate")
reach = {}
for n in (2, 6, 16):
    student = truepost.solve(dataclasses.replace(unknown, X=X[:n], y=y[:n])).predict([[1, 0]])
    low, high = student.interval(0.99)
    sds = (high - low) / 2 / np.sqrt(student.observation_var)
    reach[f"{n} seen"] = {"degrees of freedom": f"{student.df:g}", "sds each way": f"{sds.item():.3f}"}
reach["Gaussian"] = {"degrees of freedom": "∞", "sds each way": f"{stats.norm.ppf(0.995):.3f}"}
pd.DataFrame(reach).transpose()
