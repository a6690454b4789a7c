"""The priors on a noise sd, as Stan statements. The braces take the names of the sd and of its numbers."""

SD_PRIORS = {
    "half-normal": "{sd} ~ normal(0, {scale});",
    "half-cauchy": "{sd} ~ cauchy(0, {scale});",
    "half-student-t": "{sd} ~ student_t({nu}, 0, {scale});",
    "exponential": "{sd} ~ exponential(1 / {scale});",
    "gamma": "{sd} ~ gamma({shape}, 1 / {scale});",
    "inverse-gamma": "{sd} ~ inv_gamma({shape}, {scale});",
    "log-normal": "{sd} ~ lognormal({mu}, {sigma});",
    "uniform": "{sd} ~ uniform({lower}, {upper});",
    "flat": "// {sd} has a flat prior.",
    "conjugate": """\
// The prior is on the variance, and d(variance) = 2 sd d(sd).
target += inv_gamma_lpdf(square({sd}) | {shape}, {scale}) + log(2 * {sd});""",
}
