# %% [markdown]
# # 6. Conjugate pairs, and the evidence
#
# Bayes' rule has one hard part, the integral below the line:
#
# $$
# \begin{aligned}
# p(\theta \mid y) &= \frac{p(y \mid \theta) p(\theta)}{p(y)} \\
# p(y) &= \int p(y \mid \theta) p(\theta) d\theta
# \end{aligned}
# $$
#
# A prior is *conjugate* to a likelihood when their product has the prior's own form. Then we know the
# integral already. It is called the *evidence*, and it lets us compare models. We meet three such pairs.
#
# ## A proportion: beta and binomial
#
# Of $n$ births, $k$ are girls. As a function of the proportion $\theta$, the likelihood has the form of a
# beta density, whose integral is the beta function $B$:
#
# $$
# \begin{aligned}
# p(k \mid \theta) &= \binom{n}{k} \theta^k (1 - \theta)^{n - k} \\
# p(\theta) &= \theta^{a - 1} (1 - \theta)^{b - 1} / B(a, b)
# \end{aligned}
# $$
#
# Multiply them, and the exponents add. So the posterior is $\text{Beta}(a + k, b + n - k)$: the prior counts
# as $a$ girls and $b$ boys seen before. The constants that are left over are the evidence:
#
# $$
# p(k) = \binom{n}{k} \frac{B(a + k, b + n - k)}{B(a, b)}.
# $$
#
# The data are German births with the condition placenta previa, from Gelman and others, *Bayesian Data
# Analysis*, chapter 2. We compute by hand, and then let truepost recognise the pair in a PyMC model.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import betaln, gammaln

import truepost

seed = 1
births, girls = 980, 437
usual = 0.485  # the proportion of girls among all births


def beta_evidence(a, b):
    """The log evidence of the births under the prior Beta(a, b)."""
    boys = births - girls
    log_choose = gammaln(births + 1) - gammaln(girls + 1) - gammaln(boys + 1)
    return log_choose + betaln(a + girls, b + boys) - betaln(a, b)


with pm.Model() as births_model:
    pm.Binomial("girls", n=births, p=pm.Beta("theta", 1, 1), observed=girls)

proportion = stats.beta(1 + girls, 1 + births - girls)
exact_births = truepost.solve(births_model)
print(f"By hand: Beta{proportion.args}, with a log evidence of {beta_evidence(1, 1):.6f}.")
print(f"By truepost: {exact_births}, with {exact_births.log_evidence:.6f}.")

thetas = np.linspace(0.38, 0.52, 300)
_, ax = plt.subplots(num="The proportion of girls")
ax.plot(thetas, stats.beta(1, 1).pdf(thetas), "--", color="C1", label="prior")
ax.plot(thetas, proportion.pdf(thetas), label="posterior")
ax.axvline(usual, color="k", lw=0.8, label="all births")
ax.set(xlabel="proportion of girls, θ", ylabel="density")
ax.legend(loc="upper left")
plt.show()

# %% [markdown]
# ## Comparing two models
#
# Is the proportion different with this condition? One model says that it is the usual one. It has no
# unknown, so its evidence is its likelihood. The other is ours, in which it could be anything. Bayes' rule
# holds for models too: the data multiply the odds between them by the ratio of their evidences, which is
# the *Bayes factor*.

# %%
evidence_usual = stats.binom.logpmf(girls, births, usual)
bayes_factor = np.exp(beta_evidence(1, 1) - evidence_usual)
print(
    f"In our model, θ is below {usual} with a probability of {proportion.cdf(usual):.3f}. "
    f"Yet the Bayes factor for our model, against the usual proportion, is {bayes_factor:.2f}."
)

# %% [markdown]
# The posterior all but rules out the usual proportion, and the evidence does not. They answer different
# questions. The evidence is the probability that a model gave these data *before* it saw them. Our uniform
# prior spread its bet evenly over every count from none to all, and it pays for the ones that did not come.
#
# ## A rate: gamma and Poisson
#
# The same steps work for $n$ counts $y_i$ with the rate $\lambda$ and the sum $s$:
#
# $$
# \begin{aligned}
# p(y \mid \lambda) &= \lambda^s e^{-n \lambda} / \prod_i y_i! \\
# p(\lambda) &= \lambda^{a - 1} e^{-b \lambda} b^a / \Gamma(a)
# \end{aligned}
# $$
#
# The posterior is $\text{Gamma}(a + s, b + n)$, and the evidence is again a ratio of the two normalising
# constants:
#
# $$
# p(y) = \frac{1}{\prod_i y_i!} \cdot \frac{b^a}{\Gamma(a)} \cdot \frac{\Gamma(a + s)}{(b + n)^{a + s}}.
# $$
#
# Bortkiewicz (1898) counted the deaths by horse kick in ten Prussian army corps, in each of twenty years.

# %%
frequencies = [109, 65, 22, 3, 1]  # of no death, one death, and so on
deaths = np.repeat(range(5), frequencies)

a, b = 1, 1
a_n, b_n = a + deaths.sum(), b + len(deaths)
evidence_poisson = a * np.log(b) - gammaln(a) + gammaln(a_n) - a_n * np.log(b_n) - gammaln(deaths + 1).sum()

with pm.Model() as kicks_model:
    pm.Poisson("deaths", pm.Gamma("rate", a, b), observed=deaths)

exact_kicks = truepost.solve(kicks_model)
print(f"By hand: Gamma({a_n}, {b_n}), with a log evidence of {evidence_poisson:.6f}.")
print(f"By truepost: {exact_kicks}, with {exact_kicks.log_evidence:.6f}.")

# %% [markdown]
# ## An unknown variance: normal and inverse gamma
#
# Back to the line of the first lesson, $y \sim \mathcal{N}(X \theta, \sigma^2 I)$, but now we do not know
# $\sigma$. As a function of $v = \sigma^2$, a Gaussian likelihood is a power of $v$ times $e^{-c / v}$. That
# is the form of an inverse gamma density, $v^{-a - 1} e^{-b / v}$. The pair stays conjugate if the prior of
# $\theta$ scales with $v$ too:
#
# $$
# v \sim \text{InvGamma}(a, b), \quad \theta \mid v \sim \mathcal{N}(0, v P_0).
# $$
#
# With the residuals $r = y - X \theta$, the product's exponent is
# $-(2 b + r^T r + \theta^T P_0^{-1} \theta) / (2 v)$. Complete the square in $\theta$, as in lesson 1.
# What is left over joins $b$, and each point adds a half to $a$:
#
# $$
# \begin{aligned}
# P^{-1} &= P_0^{-1} + X^T X \\
# m &= P X^T y \\
# a_n &= a + n / 2 \\
# b_n &= b + (y^T y - m^T P^{-1} m) / 2
# \end{aligned}
# $$
#
# So $v \sim \text{InvGamma}(a_n, b_n)$ and $\theta \mid v \sim \mathcal{N}(m, v P)$. The constants give
#
# $$
# p(y) = \frac{1}{(2 \pi)^{n / 2}} \sqrt{\frac{\det P}{\det P_0}} \frac{b^a}{\Gamma(a)}
# \frac{\Gamma(a_n)}{b_n^{a_n}}.
# $$

# %%
line = truepost.load("line")
t, y = line.X[:, 1], line.y


def normal_inverse_gamma(X, a=3, b=0.08, prior_cov=25):
    """m, P, a_n, b_n and the log evidence, for P_0 = prior_cov I."""
    n, d = X.shape
    P = np.linalg.inv(np.eye(d) / prior_cov + X.T @ X)
    m = P @ X.T @ y
    a_n, b_n = a + n / 2, b + (y @ y - m @ X.T @ y) / 2
    gaussian = (np.linalg.slogdet(P)[1] - d * np.log(prior_cov) - n * np.log(2 * np.pi)) / 2
    return m, P, a_n, b_n, gaussian + a * np.log(b) - gammaln(a) + gammaln(a_n) - a_n * np.log(b_n)


m, P, a_n, b_n, evidence_line = normal_inverse_gamma(line.X)
noise = {"prior": "conjugate", "shape": 3, "scale": 0.08}
exact_line = truepost.solve(truepost.Regression(line.X, y, noise_sd=noise, prior_cov=25))
compared = {
    "by hand": [m[1], np.sqrt(b_n / (a_n - 1) * P[1, 1]), evidence_line],
    "by truepost": [exact_line.mean["theta"][1], exact_line.sd["theta"][1], exact_line.log_evidence],
}
pd.DataFrame(compared, index=["mean of the slope", "sd of the slope", "log evidence"]).map("{:.6f}".format)

# %% [markdown]
# The slope and the noise are not independent: the larger $\sigma$, the less the data say of the slope.
# Averaged over $\sigma$, the slope follows Student's t with $2 a_n$ degrees of freedom. On a log scale we
# see that its tails are far heavier than those of a Gaussian with the same sd.

# %%
draws = exact_line.sample(3000, seed)
_, ax = plt.subplots(num="The slope and the noise")
ax.plot(draws["theta"][:, 1], draws["noise_sd"], ".", ms=2)
sigmas = np.array([0.05, 0.25])
for side in (-2, 2):
    ax.plot(m[1] + side * sigmas * np.sqrt(P[1, 1]), sigmas, "k", lw=0.8)
ax.set(title="Exact draws, and ± 2 sd given σ", xlabel="slope", ylabel="σ")

student = stats.t(2 * a_n, m[1], np.sqrt(b_n / a_n * P[1, 1]))
slopes = m[1] + student.std() * np.linspace(-5, 5, 200)
_, ax = plt.subplots(num="The tails of the slope")
ax.semilogy(slopes, student.pdf(slopes), label="exact: Student's t")
ax.semilogy(slopes, stats.norm(m[1], student.std()).pdf(slopes), "--", label="Gaussian")
ax.set(title="The slope alone", xlabel="slope", ylabel="density")
ax.legend(loc="lower center")
plt.show()

# %% [markdown]
# ## How many coefficients?
#
# These points were made from a straight line. Could we have told? A polynomial of higher degree always fits
# at least as well, so the best fit cannot choose. The evidence averages the fit over the prior. Through the
# factor $\sqrt{\det P / \det P_0}$, it charges for each coefficient that the data had to pin down.

# %%
degrees = pd.DataFrame(index=pd.RangeIndex(7), columns=["residual sd", "log evidence"], dtype=float)
for degree in degrees.index:
    powers = np.vander(t, degree + 1)
    residuals = y - powers @ np.linalg.lstsq(powers, y)[0]
    degrees.loc[degree] = residuals.std(), normal_inverse_gamma(powers)[-1]

odds = np.exp(degrees["log evidence"] - degrees["log evidence"].max())
degrees["probability"] = odds / odds.sum()  # if all were equally likely beforehand
degrees.rename(index="degree {}".format).map("{:.3f}".format)

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Nobody believes that the proportion of girls could be anything. Centre the beta prior on the usual
# proportion, and vary its weight $a + b$ from two births to a million. Plot the Bayes factor. Over which
# weights does the posterior mean hardly move, and does the Bayes factor stay still there?

# %% [markdown] tags=["solution"]
# While the prior weighs far less than the data, the posterior ignores it. The Bayes factor does not: it grows
# about as the square root of the weight, as the prior wastes less of its bet. It peaks where the prior is
# about as wide as the effect, and then falls to one, as the two models become the same. So a vague prior is
# harmless for estimating, but not for comparing. This is Lindley's paradox.

# %% tags=["solution"]
weights = np.geomspace(2, 1e6, 200)
factors = np.exp(beta_evidence(usual * weights, (1 - usual) * weights) - evidence_usual)
means = (usual * weights + girls) / (weights + births)
print(f"The Bayes factor is at most {factors.max():.1f}, at a weight of {weights[factors.argmax()]:.0f}.")

for name, values in {"Bayes factor": factors, "posterior mean": means}.items():
    _, ax = plt.subplots(num=f"The {name} against the weight of the prior")
    ax.semilogx(weights, values)
    ax.set(xlabel="the prior's weight, a + b", ylabel=name)
plt.show()

# %% [markdown]
# ### Exercise 2
#
# Perhaps some corps were more dangerous than others. A model with more spread is the geometric,
# $p(y_i \mid q) = q (1 - q)^{y_i}$. Find its conjugate prior and its evidence. Which model do the horse
# kicks favour?

# %% [markdown] tags=["solution"]
# The likelihood is $q^n (1 - q)^s$, so the beta is conjugate again, and the evidence is
# $B(a + n, b + s) / B(a, b)$. With a uniform prior on $q$, the data favour the Poisson model. The table shows
# why: the geometric expects too many years with no death, and too few with one.

# %% tags=["solution"]
evidence_geometric = betaln(1 + len(deaths), 1 + deaths.sum()) - betaln(1, 1)
with pm.Model() as geometric_model:
    pm.Geometric("deaths", pm.Beta("q", 1, 1), observed=deaths + 1)  # PyMC counts from one

exact_geometric = truepost.solve(geometric_model)
print(f"The log evidence is {evidence_geometric:.6f}, and by truepost {exact_geometric.log_evidence:.6f}.")
print(f"The Bayes factor for the Poisson model is {np.exp(evidence_poisson - evidence_geometric):.0f}.")

counts = np.arange(5)
fitted = {
    "observed": frequencies,
    "Poisson": len(deaths) * stats.poisson.pmf(counts, exact_kicks.mean["rate"]),
    "geometric": len(deaths) * stats.geom.pmf(counts + 1, exact_geometric.mean["q"]),
}
pd.DataFrame(fitted).rename(index="years with {}".format).map("{:.0f}".format)
