# %% [markdown]
# # 8. Find the bug
#
# A sampler with a bug seldom crashes. It returns draws that look like draws. Here is one transition of
# Hamiltonian Monte Carlo (HMC), as someone might write it from memory. It draws a momentum $r$, follows the
# energy $H = r^T r / 2 - \log p(x)$ for a few leapfrog steps, and accepts the end with the probability
# $\min(1, e^{H - H'})$. It has one bug. Read it, and make your guess.

# %%
import matplotlib.pyplot as plt
import numpy as np

import truepost

seed = 1


def energy(target, x, r):
    return (r**2).sum(axis=1) / 2 - target.logp(x)


def leapfrog(target, x, r, step_size):
    r = r + step_size / 2 * target.grad(x)
    for _ in range(3):
        x = x + step_size * r
        r = r + step_size * target.grad(x)
    return x, r


def hmc(target, x, step_size, rng, integrator=leapfrog):
    """One transition for each row of x."""
    r = rng.standard_normal(x.shape)
    new_x, new_r = integrator(target, x, r, step_size)
    log_ratio = energy(target, x, r) - energy(target, new_x, new_r)
    accept = np.log(rng.random(len(x))) < log_ratio
    return np.where(accept[:, None], new_x, x)


# %% [markdown]
# ## The usual test
#
# Run a few chains on a normal distribution, and look at the histogram and the moments.

# %%
normal, rng = truepost.target("normal"), np.random.default_rng(seed)
positions = [rng.uniform(-2, 2, (4, 1))]
while len(positions) < 1200:
    positions.append(hmc(normal, positions[-1], 0.1, rng))
chains = np.stack(positions[-1000:], axis=1)  # chain, draw, coordinate

mean, sd = normal.exact.mean["x"].item(), normal.exact.sd["x"].item()
print(
    f"The draws have a mean of {chains.mean():.2f} and an sd of {chains.std():.2f}, for {mean:g} and {sd:g}."
)

grid = np.linspace(-3.5, 4.5, 41)
_, ax = plt.subplots(num="Draws of the sampler with a bug")
ax.hist(chains.ravel(), list(grid), density=True, color="C1", alpha=0.5, label="sampled")
ax.plot(grid, np.exp(normal.exact.logpdf(grid[:, None])), label="exact")
ax.set(xlabel="x", ylabel="density")
ax.legend()
plt.show()

# %% [markdown]
# The moments are off, as those of any run are. Is that a bug, or Monte Carlo error? The draws are strongly
# correlated, so their error is large, and must itself be estimated from the draws that we doubt.
#
# ## A sharper test
#
# A transition, or *kernel*, is right if it leaves the target *invariant*: when $x$ is a draw from $p$, so is
# the next position $x'$. Then for any function $g$,
#
# $$
# \text{E}[g(x') - g(x)] = 0.
# $$
#
# On a target that we can draw from exactly, this needs no chain. Start many rows at exact draws, and move
# each once. The differences are independent, so their mean has the plain standard error. Nothing has to mix,
# and the equation holds at *every* step size, so we are free to try reckless ones. We take for $g$ the
# squared distance from the mean.


# %%
def drifts(kernel, step_sizes, rows=100_000):
    """The mean change of g in one transition, and its standard error, at each step size."""
    rng = np.random.default_rng(seed)
    x = rng.normal(mean, sd, (len(step_sizes), rows, 1))
    moved = np.array([kernel(normal, *start, rng) for start in zip(x, step_sizes, strict=True)])
    change = ((moved - mean) ** 2 - (x - mean) ** 2)[..., 0]
    return change.mean(axis=1), change.std(axis=1) / np.sqrt(rows)


def plot_drifts(kernel, name):
    drift, error = drifts(kernel, step_sizes)
    _, ax = plt.subplots(num=name)
    ax.axhline(0, color="C0", label="a right kernel")
    ax.errorbar(step_sizes, drift, 2 * error, fmt="o", ms=3, color="C1", label="measured ± 2 errors")
    ax.set(title=name, xlabel="step size", ylabel="mean change of g", ylim=(-0.3, 0.2))
    ax.legend(loc="lower left")
    plt.show()


step_sizes = np.linspace(0.1, 1.5, 15)
plot_drifts(hmc, "The drift with the bug")

# %% [markdown]
# Now there is no doubt. But the drift changes its sign, so at an unlucky step size this $g$ would have shown
# nothing. `truepost.audit` therefore tries many functions $g$, on many targets and at several step sizes. It
# allows for having looked so often: a right kernel fails at most once in ten thousand audits. To save time,
# we give it a fifth of its usual budget.

# %%
audits: dict[str, truepost.Result] = {}


def audit(kernel, targets=None):
    result = truepost.audit(kernel=kernel, targets=targets, transitions=200_000, seed=seed)
    audits[kernel.__name__] = result
    print(f'{kernel.__name__}: the verdict is "{result.verdict}".')
    for finding in result.findings:
        print(f"The finding: {finding.message}")


audit(hmc)

# %% [markdown]
# ## From the finding to the line
#
# The audit proves that there is a bug, and does not say where. So go through what the proof of HMC needs.
# The accept step is right if the integrator keeps volume and is *reversible*: flip the momentum at the end,
# integrate again, and you are back at the start. Each line of `leapfrog` shifts one variable by a function of
# the other, which keeps volume. Reversibility we can test.


# %%
def round_trip(integrator):
    x, r = np.array([[1.5]]), np.array([[0.7]])
    there, momentum = integrator(normal, x, r, 0.5)
    back, _ = integrator(normal, there, -momentum, 0.5)
    return abs(back - x).item()


print(f"The round trip misses its start by {round_trip(leapfrog):.2f}.")

# %% [markdown]
# To be reversible, the updates must read the same backwards. Ours open with half a step of the momentum, and
# close with a whole one. That is the bug.


# %%
def symmetric_leapfrog(target, x, r, step_size):
    for _ in range(3):
        r = r + step_size / 2 * target.grad(x)
        x = x + step_size * r
        r = r + step_size / 2 * target.grad(x)
    return x, r


def mended_hmc(target, x, step_size, rng):
    return hmc(target, x, step_size, rng, symmetric_leapfrog)


print(f"The round trip now misses by {round_trip(symmetric_leapfrog):.0e}.")
audit(mended_hmc)
plot_drifts(mended_hmc, "The drift once it is mended")

# %% [markdown]
# A pass is no proof. It says that on these targets, any drift was too small to see with this budget. Nor does
# it say that a chain mixes well, or finds every peak: for those, see lesson 4.
#
# ## Exercises
#
# Each of these kernels has one bug. Audit it, use the finding to locate the bug, mend it, and audit again.
# The *target* on which a kernel fails is the best clue. `truepost.targets()` lists them.
#
# ### Exercise 1
#
# A random-walk Metropolis kernel.


# %%
def metropolis(target, x, step_size, rng):
    proposal = x + step_size * rng.standard_normal(x.shape)
    reject = np.log(rng.random(len(x))) > target.logp(proposal) - target.logp(x)
    return np.where(reject[:, None], x, proposal)


# %% [markdown] tags=["solution"]
# It fails on `bounded-nan`, whose log density is NaN outside its support, as the logarithm of a negative
# number is. Every comparison with NaN is false, so such a proposal is *not rejected*. Ask whether to accept,
# and the same rule works for you. No test on a Gaussian could have found this.


# %% tags=["solution"]
def mended_metropolis(target, x, step_size, rng):
    proposal = x + step_size * rng.standard_normal(x.shape)
    accept = np.log(rng.random(len(x))) < target.logp(proposal) - target.logp(x)
    return np.where(accept[:, None], proposal, x)


audit(metropolis)
audit(mended_metropolis)

# %% [markdown]
# ### Exercise 2
#
# Metropolis within Gibbs, which updates one coordinate at a time. It is slow in many dimensions, so
# audit it on `few`.

# %%
few = ["normal", "correlated", "funnel", "banana"]


def sweep(target, x, step_size, rng):
    new = x.copy()
    for i in range(target.dim):
        proposal = x.copy()
        proposal[:, i] += step_size * rng.standard_normal(len(x))
        accept = np.log(rng.random(len(x))) < target.logp(proposal) - target.logp(x)
        new[accept, i] = proposal[accept, i]
    return new


# %% [markdown] tags=["solution"]
# It passes on `normal`, which has one coordinate, and fails where coordinates depend on each other. Each
# coordinate is judged against the *old* values of the others, though some have moved since. An update leaves
# the target invariant only if it conditions on the current values, as the Gibbs sampler of the last lesson
# did.


# %% tags=["solution"]
def mended_sweep(target, x, step_size, rng):
    for i in range(target.dim):
        proposal = x.copy()
        proposal[:, i] += step_size * rng.standard_normal(len(x))
        accept = np.log(rng.random(len(x))) < target.logp(proposal) - target.logp(x)
        x = np.where(accept[:, None], proposal, x)
    return x


alone = truepost.audit(kernel=sweep, targets="normal", transitions=200_000, seed=seed)
print(f'On "normal" alone, the verdict on sweep is "{alone.verdict}".')
audit(sweep, few)
audit(mended_sweep, few)

# %% [markdown]
# ### Exercise 3
#
# A kernel that wastes no proposal outside the support, since it draws those again.


# %%
def thrifty(target, x, step_size, rng):
    proposal, outside = x.copy(), np.ones(len(x), dtype=bool)
    while outside.any():
        proposal[outside] = x[outside] + step_size * rng.standard_normal(x[outside].shape)
        outside = ~np.isfinite(target.logp(proposal))
    accept = np.log(rng.random(len(x))) < target.logp(proposal) - target.logp(x)
    return np.where(accept[:, None], proposal, x)


# %% [markdown] tags=["solution"]
# It fails on a bounded target. Drawing again makes the proposal a Gaussian cut to the support, and divided by
# the mass $Z(x)$ that lies inside. That is no longer symmetric, since $Z$ is smaller near an edge. The chain
# samples $p(x) Z(x)$, and so avoids the edges. Either multiply the ratio by $Z(x) / Z(x')$, or simply reject
# a proposal that falls outside: staying put is how the edge gets its share.


# %% tags=["solution"]
def mended_thrifty(target, x, step_size, rng):
    proposal = x + step_size * rng.standard_normal(x.shape)
    accept = np.log(rng.random(len(x))) < target.logp(proposal) - target.logp(x)
    return np.where(accept[:, None], proposal, x)


audit(thrifty)
audit(mended_thrifty, ["bounded", "bounded-nan"])
