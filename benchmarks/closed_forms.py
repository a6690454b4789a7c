"""Times the closed forms beside their peers: float64, warm, one thread. Prints a Markdown table.

    python benchmarks/closed_forms.py [WORD ...]      only the cases whose names hold one of the words

Each case runs at its usual size and at ten times that. Our time is from the model statement to the result;
a peer's is the best of the peers named. Where both give an answer, the answers are compared first.
Smoothing gives the means, each step's covariance and the log evidence, on both sides.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass, field
from functools import partial

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import jax
import numpy as np
from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params
from filterpy.kalman import ExtendedKalmanFilter, JulierSigmaPoints, KalmanFilter, UnscentedKalmanFilter
from statsmodels.tsa.statespace.simulation_smoother import SIMULATION_STATE, SimulationSmoother
from threadpoolctl import threadpool_limits

import truepost

jax.config.update("jax_enable_x64", True)


@dataclass
class Case:
    ours: object
    peers: dict = field(default_factory=dict)


def trajectory_arguments(steps, n, varying=False, correlated=False):
    """Half as many sensors as states, and 10% of the rows (if correlated, of the entries) missing."""
    rng, m = np.random.default_rng(n), max(n // 2, 1)
    motion, sensor = ((steps - 1,), (steps,)) if varying else ((), ())
    noise = rng.normal(size=(*motion, n, n))
    y = rng.normal(size=(steps, m))
    y[rng.random((steps, m) if correlated else steps) < 0.1] = np.nan
    return {
        "y": y,
        "transition": 0.95 * np.linalg.qr(rng.normal(size=(*motion, n, n)))[0],
        "process_cov": 0.1 * (noise @ noise.mT / n + np.eye(n)),
        "observation": rng.normal(size=(*sensor, m, n)),
        "observation_cov": np.eye(m) + 0.5 * correlated,
        "initial_mean": np.zeros(n),
        "initial_cov": 10 * np.eye(n),
    }


def padded(stack, at=-1):
    """The peers want one more entry on the motion side: statsmodels at the end, dynamax at the start."""
    return np.insert(stack, at % (len(stack) + 1), stack[0], axis=0) if stack.ndim == 3 else stack


def statsmodels_model(y, transition, process_cov, observation, observation_cov, initial_mean, initial_cov):
    n = len(initial_mean)
    model = SimulationSmoother(y.shape[1], n, n, tolerance=0)
    model.bind(np.ascontiguousarray(y))
    matrices = {"transition": padded(transition), "state_cov": padded(process_cov), "design": observation}
    for name, matrix in (matrices | {"obs_cov": observation_cov, "selection": np.eye(n)}).items():
        model[name] = np.moveaxis(matrix, 0, -1) if matrix.ndim == 3 else matrix
    model.initialize_known(initial_mean, initial_cov)
    return model


def statsmodels_smoother(arguments):
    model = statsmodels_model(**arguments)
    model.set_smoother_output(0, smoother_state=True, smoother_state_cov=True)
    result = model.smooth()
    return result.smoothed_state.T, np.moveaxis(result.smoothed_state_cov, -1, 0), result.llf


@jax.jit
def _dynamax_smoother(y, transition, process_cov, observation, observation_cov, initial_mean, initial_cov):
    # It has no gaps, so a missing row is read through a matrix of zeros, and its density is taken off.
    seen = ~jax.numpy.isnan(y[:, :1])
    matrices = transition, process_cov, seen[..., None] * observation, observation_cov
    result = lgssm_smoother(make_lgssm_params(initial_mean, initial_cov, *matrices), jax.numpy.nan_to_num(y))
    of_gaps = (
        -(~seen).sum() * (y.shape[1] * np.log(2 * np.pi) + jax.numpy.linalg.slogdet(observation_cov)[1]) / 2
    )
    return result.smoothed_means, result.smoothed_covariances, result.marginal_loglik - of_gaps


def dynamax_smoother(arguments):
    motion = {name: padded(arguments[name], at=0) for name in ("transition", "process_cov")}
    return jax.block_until_ready(_dynamax_smoother(**arguments | motion))


def smoothing(steps, n, with_dynamax=True, changes=None, **options):
    arguments = trajectory_arguments(steps, n, **options) | (changes or {})

    def ours():
        exact = truepost.solve(truepost.Trajectory(**arguments))
        return exact.mean["x"], exact.step_cov, exact.log_evidence

    peers = {"statsmodels": statsmodels_smoother} | ({"dynamax": dynamax_smoother} if with_dynamax else {})
    return Case(ours, {name: partial(peer, arguments) for name, peer in peers.items()})


def seasonal(steps, period):
    """A level, a slope and a season, read by one sensor. Only those three states have noise."""
    n = period + 1
    A, C = np.eye(n, k=-1), np.zeros((1, n))
    A[:3], A[0, :2], A[1, 1], A[2, 2:], C[0, [0, 2]] = 0, 1, 1, -1, 1
    y, Q = np.random.default_rng(n).normal(size=(steps, 1)), np.diag([0.1, 0.01, 0.1] + [0] * (n - 3))
    changes = {"y": y, "transition": A, "process_cov": Q, "observation": C, "observation_cov": np.eye(1)}
    return smoothing(steps, n, changes=changes)


def joint_draws(draws):
    arguments = trajectory_arguments(500, 4)

    def ours():
        truepost.solve(truepost.Trajectory(**arguments)).sample(draws, seed=1)

    def peer():
        simulator = statsmodels_model(**arguments).simulation_smoother(SIMULATION_STATE)
        for _ in range(draws):
            simulator.simulate()

    return Case(ours, {"statsmodels": peer})


def regression_data(rows, d, shift=0.0):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(rows, d)) + shift
    return X, X @ rng.normal(size=d) + rng.normal(size=rows)


def regression(rows, d, shift=0.0):
    X, y = regression_data(rows, d, shift)

    def ours():
        exact = truepost.solve(truepost.Regression(X, y, noise_sd=1.0, prior_cov=1e12))
        exact.cov()
        return (exact.mean["theta"],)

    return Case(ours, {"lstsq": lambda: np.linalg.lstsq(X, y)[:1]})


def updates(rows, one_at_a_time):
    X, y = regression_data(rows, 10)

    def recursive():
        return (truepost.solve(truepost.Regression(X, y, noise_sd=1.0), method="recursive").history.mean,)

    def updating():
        exact, means = truepost.solve(truepost.Regression(X[:0], y[:0], noise_sd=1.0)), []
        for row, value in zip(X, y, strict=True):
            exact = exact.update(row, value)
            means.append(exact.mean["theta"])
        return (means,)

    def peer():
        kalman, means = KalmanFilter(10, 1), []
        for row, value in zip(X, y, strict=True):
            kalman.update(value, H=row[None])
            means.append(kalman.x[:, 0])
        return (means,)

    return Case(updating if one_at_a_time else recursive, {"FilterPy": peer})


def nonlinear_filter(steps, moments):
    """Constant velocity in the plane, read as the ranges to two beacons."""
    A, beacons = np.eye(4) + 0.1 * np.eye(4, k=2), np.array([[0.0, 0.0], [30.0, 0.0]])
    Q, R, start = 0.01 * np.eye(4), 0.25 * np.eye(2), np.array([15.0, 20.0, 0.0, 0.0])

    def move(x, dt=None):
        return x @ A.T

    def ranges(x):
        return np.hypot(x[..., :1] - beacons[:, 0], x[..., 1:2] - beacons[:, 1])

    def slopes(x):
        out = np.zeros((2, 4))
        out[:, :2] = (x[:2] - beacons) / ranges(x)[:, None]
        return out

    y = ranges(start) + 0.5 * np.random.default_rng(0).normal(size=(steps, 2))
    jacobians = {"transition_jacobian": lambda x: A, "observation_jacobian": slopes}

    def ours():
        filtered = truepost.gaussian_filter(y, move, ranges, Q, R, start, 1.0, moments=moments, **jacobians)
        # FilterPy's unscented filter does not redraw its points after adding Q, so its answers differ.
        return (filtered.mean,) if moments == "linearized" else None

    def peer():
        if moments == "linearized":
            kalman, extra = ExtendedKalmanFilter(4, 2), (slopes, ranges)
        else:
            kalman, extra = UnscentedKalmanFilter(4, 2, 0.1, ranges, move, JulierSigmaPoints(4)), ()
            kalman.sigmas_f = kalman.points_fn.sigma_points(start, np.eye(4))
        kalman.x, kalman.F, kalman.Q, kalman.R, means = start, A, Q, R, []
        for k, observed in enumerate(y):
            if k > 0:
                kalman.predict()
            kalman.update(observed, *extra)
            means.append(kalman.x)
        return (means,)

    return Case(ours, {"FilterPy": peer})


# Each has its unit, its usual size, and what builds the case at a size.
CASES = {
    "smooth, state 1": ("steps", 10_000, partial(smoothing, n=1)),
    "smooth, state 2": ("steps", 10_000, partial(smoothing, n=2)),
    "smooth, state 4": ("steps", 10_000, partial(smoothing, n=4)),
    "smooth, state 12": ("steps", 2000, partial(smoothing, n=12)),
    "smooth, state 20": ("steps", 1000, partial(smoothing, n=20)),
    "smooth, state 32": ("steps", 500, partial(smoothing, n=32)),
    "smooth, state 50": ("steps", 200, partial(smoothing, n=50)),
    "smooth, state 64": ("steps", 100, partial(smoothing, n=64)),
    "smooth, state 100": ("steps", 40, partial(smoothing, n=100)),
    "smooth, short, state 2": ("steps", 100, partial(smoothing, n=2)),
    "smooth, short, state 4": ("steps", 100, partial(smoothing, n=4)),
    "smooth, short, state 12": ("steps", 100, partial(smoothing, n=12)),
    "smooth, monthly season, state 13": ("steps", 300, partial(seasonal, period=12)),
    "smooth, weekly season, state 53": ("steps", 300, partial(seasonal, period=52)),
    "smooth, long, state 4": ("steps", 100_000, lambda steps: Case(smoothing(steps, 4).ours)),
    "smooth, time-varying, state 6": ("steps", 2000, partial(smoothing, n=6, varying=True)),
    "smooth, correlated sensors with gaps, state 8": (
        "steps",
        2000,
        partial(smoothing, n=8, correlated=True, with_dynamax=False),
    ),
    "smooth, noise-free sensors, state 4": (
        "steps",
        10_000,
        partial(smoothing, n=4, with_dynamax=False, changes={"observation_cov": np.zeros((2, 2))}),
    ),
    "joint draws, 500 steps, state 4": ("draws", 100, joint_draws),
    "regression, 20 coefficients": ("rows", 50_000, partial(regression, d=20)),
    "regression, 20 collinear coefficients": ("rows", 50_000, partial(regression, d=20, shift=100.0)),
    "regression, 2 coefficients": ("rows", 16, partial(regression, d=2)),
    "regression, 3,000 rows": ("coefficients", 100, partial(regression, 3000)),
    "recursive regression with history, 10 coefficients": (
        "rows",
        1000,
        partial(updates, one_at_a_time=False),
    ),
    "`update` row by row, 10 coefficients": ("rows", 1000, partial(updates, one_at_a_time=True)),
    "linearized filter, state 4": ("steps", 500, partial(nonlinear_filter, moments="linearized")),
    "unscented filter, state 4": ("steps", 500, partial(nonlinear_filter, moments="unscented")),
}


def best_time(job):
    """The least of two runs or more. Those after the first take a fifth of a second together."""
    times = []
    while sum(times[1:]) < 0.2:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_memory(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def row(name, size, case):
    answer, peers = case.ours(), {}
    for peer, job in case.peers.items():
        for ours, theirs in zip(answer or (), job() or (), strict=answer is not None):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=f"{name}: {peer} disagrees")
        peers[peer] = best_time(job)
    seconds, peer = best_time(case.ours), min(peers, key=peers.get, default=None)
    versus = f"{duration(peers[peer])} ({peer}) | {peers[peer] / seconds:.1f}x" if peer else " | "
    return f"| {name} | {size} | {duration(seconds)} | {versus} | {peak_memory(case.ours) / 1e6:.1f} MB |"


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def start_up_rows():
    """Whole processes, with nothing compiled and then with what the first left behind."""
    solve = (
        "import numpy, truepost; truepost.solve(truepost.Trajectory(numpy.zeros(({}, 2)), 1, 1, 1, 1, 0, 1))"
    )
    with tempfile.TemporaryDirectory() as cache:

        def seconds(code):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache}
            )
            return time.perf_counter() - start

        peer = min(seconds("import statsmodels.api") for _ in range(2))
        for steps in (100, 100_000):
            for state in ("cold", "warm"):
                ours = seconds(solve.format(steps))
                versus = f"{duration(peer)} (`import statsmodels.api`) | {peer / ours:.1f}x"
                yield f"| new process, {state} cache | {steps:,} steps | {duration(ours)} | {versus} | |"


def main(words):
    def is_chosen(name):
        return not words or any(word in name for word in words)

    print("| case | size | time | best peer | speed-up | peak memory |\n|---|---|---|---|---|---|")
    for name, (unit, usual, build) in CASES.items():
        for size in (usual, 10 * usual) if is_chosen(name) else ():
            with threadpool_limits(1):
                print(row(name, f"{size:,} {unit}", build(size)), flush=True)
    if is_chosen("new process"):
        print(*start_up_rows(), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
