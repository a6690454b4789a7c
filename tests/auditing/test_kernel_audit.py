import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from zoo import BUGS, RIGHT, Specimen

import truepost

MALA, METROPOLIS = Specimen("MALA"), Specimen("Metropolis")
EASY = {"targets": ["correlated", "skew"], "transitions": 40_000}
# These take most of the budget, and so only the study runs them.
SLOW = ("stale edge", "boundary is the point", "0.5% too wide", "tempered", "tried again")


def messages(result):
    return " ".join(finding.message for finding in result.findings)


@pytest.mark.parametrize(
    "bug", [bug for bug in BUGS if not bug.held_out and not any(word in bug.bug for word in SLOW)], ids=str
)
def test_a_planted_bug_is_caught_early(bug):
    result = truepost.audit(kernel=bug)
    assert result.verdict == "fail"
    assert sum(cell.transitions for cell in result.cells) < 500_000


def test_a_small_error_in_many_dimensions_is_caught():
    result = truepost.audit(kernel=Specimen("HMC", "the momentum is 0.5% too wide"), targets="normal-200")
    assert result.verdict == "fail"


def test_a_small_error_on_every_target_is_caught_by_the_common_bet():
    def tempered(target, x, step, rng):
        y = x + step * rng.standard_normal(x.shape)
        take = np.log(rng.random(len(x))) < 0.95 * (target.logp(y) - target.logp(x))
        return np.where(take[:, None], y, x)

    result = truepost.audit(kernel=tempered, targets=truepost.targets()[:9])
    assert result.verdict == "fail"
    assert "lower density" in messages(result) or "outwards" in messages(result)


@pytest.mark.parametrize("kernel", RIGHT, ids=str)
def test_a_right_kernel_passes_and_says_what_that_covers(kernel):
    names = [name for name in truepost.targets() if name not in ("normal-200", "nile", "tracking")]
    result = truepost.audit(kernel=kernel, targets=names, transitions=60_000)
    assert result.verdict == "pass"
    assert {"normal", "funnel", "bounded-nan"} <= set(result.coverage.variables)
    assert "would have seen" in str(result) and "warm-up" in str(result)
    assert 50_000 < sum(cell.transitions for cell in result.cells) <= 60_000


def rotation(target, x, step, rng):
    """Not reversible, and not even random."""
    turn = [[np.cos(step), np.sin(step)], [-np.sin(step), np.cos(step)]]
    return target.exact.unwhiten(target.exact.whiten(x) @ turn)


def test_false_alarms_keep_to_their_rate():
    options = {"targets": "funnel", "step_sizes": 1, "transitions": 1000, "alpha": 0.2}
    fails = sum(
        truepost.audit(kernel=rotation, seed=seed, **options).verdict == "fail" for seed in range(100)
    )
    assert fails <= stats.binom.isf(1e-4, 100, 0.2)


def test_the_drift_that_a_pass_would_have_seen_is_seen():
    options = {"targets": ["correlated", "banana"], "transitions": 40_000}
    cell = truepost.audit(kernel=rotation, **options).cells[-1]

    def drifting(target, x, step, rng):
        white = target.exact.whiten(rotation(target, x, step, rng))
        white[:, 1] += cell.detectable_drift * ((target.name, step) == (cell.target, cell.step_size))
        return target.exact.unwhiten(white)

    caught = sum(
        truepost.audit(kernel=drifting, seed=seed, **options).verdict == "fail" for seed in range(10)
    )
    assert caught >= stats.binom.ppf(1e-4, 10, 0.9)


def test_a_finding_says_where_and_how_and_its_call_repeats_it():
    def kernel(target, x, step, rng):
        is_wrong = target.name == "funnel" and step == 1.6
        return Specimen("HMC", "the energy error has the wrong sign" if is_wrong else None)(
            target, x, step, rng
        )

    (finding,) = truepost.audit(kernel=kernel).findings
    assert finding.message.startswith("funnel, step size 1.6: ")
    assert finding.reproduce == "truepost.audit(kernel=kernel, targets=['funnel'], step_sizes=[1.6], seed=1)"
    assert eval(finding.reproduce).verdict == "fail"


def test_a_drift_is_put_in_words_beside_the_step_sizes_that_lack_it():
    def kernel(target, x, step, rng):
        return MALA(target, x, step, rng) + np.array([0, 0.5]) * (step > 1)

    result = truepost.audit(kernel=kernel, targets="banana", step_sizes=[0.5, 1.5])
    assert "step size 1.5: each step moves whitened coordinate 1 up" in messages(result)
    assert "at 0.5 no such drift shows" in messages(result)


@pytest.mark.parametrize(
    ("value", "kind"), [(np.nan, "not finite"), (np.inf, "not finite"), (-1.0, "support"), (40.0, "outlier")]
)
def test_one_impossible_point_is_proof(value, kind):
    def kernel(target, x, step, rng):
        x[7, 0] = value
        return x

    result = truepost.audit(kernel=kernel, targets="bounded-nan")
    assert (result.verdict, result.findings[0].kind, result.run.rounds) == ("fail", kind, 1)


def test_clipping_to_the_boundary_fails():
    def kernel(target, x, step, rng):
        y = (x + step * rng.standard_normal(x.shape)).clip(-0.5, 2)
        return np.where((np.log(rng.random(len(x))) < target.logp(y) - target.logp(x))[:, None], y, x)

    assert truepost.audit(kernel=kernel, targets="bounded").verdict == "fail"


def masked(mask):
    def kernel(target, x, step, rng):
        y = x + step * rng.standard_normal(x.shape) @ mask(target.dim)
        return np.where((np.log(rng.random(len(x))) < target.logp(y) - target.logp(x))[:, None], y, x)

    return kernel


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda target, x, step, rng: x, "never moves"),
        (lambda target, x, step, rng: x.astype(np.float32), "never moves"),
        (
            lambda target, x, step, rng: MALA(target, x, step, rng) if target.dim == 2 else x,
            "never moves on skew",
        ),
        (lambda target, x, step, rng: MALA(target, x, step / 1000, rng), "moved too little"),
        (lambda target, x, step, rng: np.r_[MALA(target, x[:-1], step, rng), x[-1:]], "1 of "),
        (masked(lambda dim: np.diag(np.arange(dim) < dim - 1)), "x[1] never changes"),
        (masked(lambda dim: np.ones((dim, dim))), "only 1 of 2 directions"),
    ],
)
def test_a_kernel_that_does_not_move_everything_does_not_pass(kernel, words):
    result = truepost.audit(kernel=kernel, **EASY)
    assert result.verdict == "inconclusive"
    assert words in messages(result)


def test_a_kernel_may_pick_one_coordinate_for_a_whole_call():
    def kernel(target, x, step, rng):
        return masked(lambda dim: np.diag(np.arange(dim) == rng.integers(dim)))(target, x, step, rng)

    assert truepost.audit(kernel=kernel, **EASY).verdict == "pass"


@pytest.mark.parametrize(("bug", "verdict"), [(None, "pass"), ("no proposal correction", "fail")])
def test_a_kernel_may_write_into_its_input(bug, verdict):
    def kernel(target, x, step, rng):
        x[:] = Specimen("MALA", bug)(target, x, step, rng)
        return x

    assert truepost.audit(kernel=kernel, **EASY).verdict == verdict


@pytest.mark.parametrize("mean", [0, 1e5, 1e7])
def test_single_precision_fails_no_right_kernel(mean):
    """At the largest mean, a float32 can only move by whole sds."""
    model = truepost.Regression([1.0], [mean], 1, prior_cov=None)

    def kernel(target, x, step, rng):
        return METROPOLIS(target, x, step, rng).astype(np.float32)

    assert truepost.audit(kernel=kernel, targets=model, transitions=200_000).verdict != "fail"


def test_each_target_is_called_with_one_shape_and_a_seed_fixes_the_audit():
    seen = set()

    def kernel(target, x, step, rng):
        seen.add((target, x.shape))
        return MALA(target, x, step, rng)

    first, second = (truepost.audit(kernel=kernel, transitions=20_000, seed=3) for _ in range(2))
    assert len(seen) == len(truepost.targets())
    assert first.cells == second.cells


@pytest.mark.parametrize("transitions", [1, 50, 500])
def test_a_tiny_budget_is_kept_and_earns_no_pass(transitions):
    result = truepost.audit(kernel=MALA, transitions=transitions)
    assert result.verdict == "inconclusive"
    assert sum(cell.transitions for cell in result.cells) <= transitions


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "one of the two"),
        ({"kernel": MALA, "sampler": "pymc"}, "one of the two"),
        ({"kernel": "mala"}, "must be a function"),
        ({"kernel": MALA, "alpha": 1}, "alpha"),
        ({"kernel": MALA, "seed": -1}, "seed"),
        ({"kernel": MALA, "transitions": 0}, "transitions"),
        ({"kernel": MALA, "targets": []}, "empty"),
        ({"kernel": MALA, "targets": ["funel"]}, "'funnel'"),
        ({"kernel": MALA, "step_sizes": [1, 0]}, "positive"),
        ({"kernel": MALA, "draws": 10}, "for a sampler"),
        ({"sampler": "pymc", "transitions": 10}, "for a kernel"),
        ({"kernel": lambda *_: None}, "returned a NoneType"),
        ({"kernel": MALA.transition}, "only its new positions"),
        ({"kernel": lambda target, x, *_: x[:, 0]}, "returned the shape"),
    ],
)
def test_bad_input_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        truepost.audit(**options)


@pytest.mark.parametrize("kernel", [lambda *_: sys.exit(0), lambda *_: int("x")])
def test_a_crash_names_its_cell(kernel):
    with pytest.raises(RuntimeError, match=r"on normal, step size 0\.2, the kernel"):
        truepost.audit(kernel=kernel)


def test_the_names_are_functions_and_neither_audit_loads_pymc_or_arviz():
    program = """
import sys, truepost.auditing.target, truepost.api.audit, truepost.api.targets, truepost
print(truepost.audit(kernel=lambda target, x, step, rng: x, transitions=2000))
noise = lambda logp, grad, start, draws, rng: rng.standard_normal((draws, 1))
print(truepost.audit(sampler=noise))
assert truepost.target(truepost.targets()[0]).dim == 1
assert not {name.split(".")[0].split("_")[0] for name in sys.modules} & {"pymc", "arviz", "pytensor", "jax"}
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_a_drift_that_the_budget_left_unproved_is_no_pass():
    calls = []

    def wrong_at_the_last_call(target, x, step, rng):
        calls.append(len(x))
        return MALA(target, x, step, rng) + 1.0 * (sum(calls) == 10_000)

    result = truepost.audit(kernel=wrong_at_the_last_call, targets="normal", step_sizes=1, transitions=10_000)
    assert (result.verdict, result.findings[0].kind) == ("inconclusive", "unproved")
