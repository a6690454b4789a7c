# %% [markdown]
# # 1. A line, one point at a time
#
# We fit a straight line, *y* = intercept + slope · *t* + noise, where the size of the noise
# is known. The prior on the two coefficients θ is Gaussian, and so is the likelihood. Their
# product is Gaussian again, which is what *conjugate* means: learning changes only a mean and
# a covariance. An observation at the row *h* = (1, *t*) adds to the precision, which is the inverse
# of the covariance:
#
#     P⁻¹   ←  P⁻¹   + hᵀ h / σ²
#     P⁻¹ m ←  P⁻¹ m + hᵀ y / σ²
#
# So each posterior can be the prior for the next point.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import truepost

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
    figure, (left, right) = plt.subplots(1, 2, figsize=(4.5, 2.4), num=f"{n} seen")
    figure.suptitle(f"Points seen: {n}")
    sds_away = np.linalg.norm(posterior.whiten(np.dstack([intercepts, slopes])), axis=-1)
    left.contour(intercepts, slopes, sds_away, [1, 2, 3], colors="C0", linewidths=0.8)
    left.set(xlabel="intercept", ylabel="slope")
    if n > 1:
        left.set(xlim=(-1.2, 0.2), ylim=(-0.45, 0.95))

    new = posterior.predict(rows)
    half_width = 2 * np.sqrt(new.observation_var)
    right.fill_between(times, new.mean - half_width, new.mean + half_width, alpha=0.2, lw=0)
    right.plot(times, rows @ posterior.sample(8, seed=n)["theta"].T, color="C0", lw=0.5)
    right.plot(t[:n], y[:n], "k.", ms=4)
    right.set(xlabel="t", ylabel="y", ylim=(-2, 1.5))
plt.show()

# %% [markdown]
# One point fixes one combination of intercept and slope, and leaves a ridge: every line through
# that point is still in play. While the points all lie to one side, the two coefficients can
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
# two coincide. The prior pulls θ from the MLE towards zero, less and less as data come in.

# %%
estimates = {}
for n in (2, 6, 16):
    estimates[f"MLE, {n} seen"] = posteriors[n].mle
    estimates[f"MAP, {n} seen"] = posteriors[n].map
    estimates[f"mean, {n} seen"] = posteriors[n].mean["theta"]
pd.DataFrame(estimates, index=["intercept", "slope"]).T.map("{:z.3f}".format)

# %% [markdown]
# ## Exercises
#
# 1. Feed the points in a shuffled order. Which of the figures change, and which cannot? Which two
#    points would you take first, to learn the slope fastest?
# 2. Solve `truepost.load("line-conjugate")`, in which the noise is unknown too. Its `predict` gives
#    a Student-t distribution. Compare its `interval()` with the band above after a few points and
#    after all of them, and explain the difference.
