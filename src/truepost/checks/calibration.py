"""The check's constants that were set by simulation, and not derived. docs/methods.md has the formulas.

Each was taken out in turn, and the same simulated runs were judged with and without it, at alpha = 0.01. The
comments give the counts as "without (with) of so many runs". "Slow" runs have a direction or two at
autocorrelation 0.995. They have 1,000 draws a chain unless stated.
"""

# The split of alpha, which moves power between faults and cannot raise the false-alarm rate.
CHERNOFF_SHARE = 0.05
CHAIN_MEANS_SHARE = 0.02
ENTRY_WEIGHTS = {"mean": 18, "sd": 34, "pair": 10, "screened pair": 5, "tails": 2, "skew": 2}
WHITENED_WEIGHTS = {"mean": 6, "sd": 6, "pair": 2, "tails": 0.5, "skew": 0.5}
HYPERPARAMETER_WEIGHT = 32
NORMAL_SCORE_FACTOR = 1 / 3
POOLED_WEIGHT = 24
# Pooling gains little over few coordinates. One sd 8% low in 3-D is caught in 136 (139) of 150.
POOLED_HALF_RANK = 10

# The shapes of a spectrum: white noise, a slow mode, and their sums, with these prior masses. The sums
# guard against faint slow modes: false alarms on one slow 3-D chain are 8 (5) of 1,000.
PRIOR_MASSES = (0.75, 0.15, 0.1)
SLOW_MODE_DECAYS = 11
SLOW_MODE_POWERS = (1, 4, 20, 200)  # at frequency zero, over the white noise's
# Learning the prior tightens the bound: its median in 300-D at autocorrelation 0.6 is 0.22 (0.19).
LEARNING_STEPS = 12
# The broad prior is worth 3 series and a tenth of the examples. The case for these is slight: false
# alarms on independent 1-D draws are 6 (5) of 1,000, and on one slow 100-D chain 8 (6) of 1,250.
PRIOR_SERIES = 3
PRIOR_SHRINKAGE = 0.1

# A slow mode is suspected where the lowest bands have more power than white noise has at this level. At a
# level of 0.5, one sd 8% low in one 3-D chain of 4,000 is caught in 29 (106) of 120.
LOW_BANDS = 4
EXCESS_LEVEL = 0.03
# It then lowers the degrees of freedom: false alarms on one slow 3-D chain are 34 (5) of 1,000.
UNSEEN_GAIN = 8
# It also raises the variance: false alarms on four slow 3-D chains are 5 (2) of 1,000.
UNSEEN_INFLATION = 1.5

# The variance that the draws lack counts toward 1/ESS up to this power of their dependence. With no cap, one
# sd 8% low in 3-D is caught in 84 (139) of 150. If it never counts, false alarms on one slow 3-D chain are
# 16 (5) of 1,000.
SHORTFALL_CAP = 2
# The floor of a mean square that is low. With the factor at 1, and INDEPENDENT_RELIEF out too, one sd 8% low
# in 3-D is caught in 133 (139) of 150. With the power at 0, false alarms on one slow 3-D chain are 8 (5).
LOW_SQUARE_FLOOR = 0.8
LOW_SQUARE_POWER = 0.4
# Floors, as shares of the coordinate's own 1/ESS, and the false alarms without them.
SKEW_FLOOR = 1 / 3  # 9 (5) of 1,000, on one slow 3-D chain
PAIR_FLOOR = 1 / 2  # 12 (2) of 1,000, on four slow 3-D chains
TAIL_SHARE_FLOOR = 1 / 2  # 10 (0) of 500, with unknown noise at autocorrelation 0.96
# A narrow series has its variance inflated, down to this spread. With no inflation, false alarms on chains
# that are fast in x and slow in x² are 9 (2) of 500.
LEAST_SPREAD = 0.3
# Independent batches need less of that. One sd 8% low in 3-D is caught in 137 (139) of 150.
INDEPENDENT_RELIEF = 0.6

# Chains that move together count as one draw each where their dependence exceeds this. It was lowered from
# 8, at which 32 shuffled chains of 100 draws at autocorrelation 0.8 failed in 3 of 150 runs.
SHORT_ENSEMBLE = 5
# The widening for holding times that vary too much. False alarms on independence Metropolis in 6-D and 12-D
# are 12 (3) of 400.
STICKY_POWER = 0.75
# The limit of that, and the widening for shuffled copies. Chosen, and not fitted.
MOST_WIDENING = 2
# An exponential distribution, with a kurtosis of 9, is about the heaviest that is regular. Also chosen.
MOST_KURTOSIS = 10

# Weighted draws are credited with Kish's ESS times (1 - k) to this power, for an upper limit of Pareto k.
# With the estimate of k in place of that limit, false alarms on a proposal 30% too narrow are 11 of 300.
PARETO_POWER = 3
# The bias of a ratio, in units of 1/ESS of one chain. Chosen.
RATIO_BIAS = 2
# Nested sampling's volumes are uncertain, which gives all mean squares one error, of variance 1/ESS in a
# Gaussian. This is that variance, with a margin.
SHARED_VARIANCE = 1.5
# Under a strong prior the same uncertainty reaches the means, whose z then has an sd of 1.3.
WEIGHTED_WIDENING = 1.3
# The log evidence's share of alpha, where the sampler estimates it. Chosen.
LOG_EVIDENCE_SHARE = 0.1
# The degrees of freedom of a sampler's own standard error for it. If that is taken as exact, nested sampling
# under a strong prior fails on its evidence in 2 of 300 runs, at a level of 0.001.
STATED_ERROR_DF = 10
